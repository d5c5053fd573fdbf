"""The taxonomy that class folders spell out."""

from collections import Counter
from collections.abc import Iterable, Sequence

from hier_zoo.data.listing import TRAIN, warn
from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import NamePath, fold_name, join_path
from hier_zoo.taxonomy.readers.conflicts import fold_spelling


def build_folder_taxonomy(
    paths: Sequence[NamePath],
    parts: Sequence[int],
    counts: Sequence[int],
    level_names: Sequence[str] | None,
    on_conflict: str,
) -> tuple[Taxonomy, list[NamePath]]:
    """Returns the tree and each folder's class, from each folder's path, split and number of photos."""
    paths = _spell_as_in_training(parts, paths)
    votes: Counter[NamePath] = Counter()
    for path, part, count in zip(paths, parts, counts, strict=True):
        if part == TRAIN:
            votes[path] += count
    namesakes = _find_namesakes(paths)
    if on_conflict == "majority":
        moves = _move_to_majority(namesakes, votes)
        warn("Folders read as another class, by majority", [_describe(move) for move in moves.items()])
        paths = [moves.get(path, path) for path in paths]
    elif on_conflict == "error":
        _warn_of_strays(namesakes, votes)
    several_parents = on_conflict == "several_parents"
    return Taxonomy.from_paths(sorted(paths), level_names, several_parents=several_parents), paths


def _spell_as_in_training(parts: Sequence[int], paths: Sequence[NamePath]) -> list[NamePath]:
    """Makes test/Red_Fox the class of train/red fox, but leaves train/A and train/a apart."""
    spellings: dict[NamePath, dict[str, list[str]]] = {}
    respelled = {}
    for part, path in sorted(zip(parts, paths, strict=True)):
        node: NamePath = ()
        for name in path:
            known = spellings.setdefault(node, {}).setdefault(fold_name(name), [])
            if name not in known and (part == TRAIN or not known):
                known.append(name)
            node = (*node, name if name in known else known[0])
        respelled[path] = node
    return [respelled[path] for path in paths]


def _find_namesakes(paths: Sequence[NamePath]) -> list[list[NamePath]]:
    """Returns the groups of leaves that share a name."""
    inner = {path[:end] for path in paths for end in range(len(path))}
    by_name: dict[str, list[NamePath]] = {}
    for leaf in sorted(set(paths) - inner):
        by_name.setdefault(fold_spelling(leaf[-1]), []).append(leaf)
    return [leaves for leaves in by_name.values() if len(leaves) > 1]


def _move_to_majority(namesakes: list[list[NamePath]], votes: Counter[NamePath]) -> dict[NamePath, NamePath]:
    """Sends each leaf to its namesake with the most training photos."""
    moves: dict[NamePath, NamePath] = {}
    for leaves in namesakes:
        winner, *others = sorted(leaves, key=votes.__getitem__, reverse=True)
        if votes[winner] == votes[others[0]]:
            raise InputError(
                f"No folder has a majority: {_describe([winner, others[0]], ' and ')} have {votes[winner]:,} "
                f"training photos each. Move the photos of one class into one folder, or pass "
                f"{option('on_conflict', 'separate')} to make a class of each path."
            )
        moves |= dict.fromkeys(others, winner)
    return moves


def _warn_of_strays(namesakes: list[list[NamePath]], votes: Counter[NamePath]) -> None:
    """Points out the held-out folders that may be a trained class, filed under another parent."""
    strays = []
    for leaves in namesakes:
        trained = [leaf for leaf in leaves if votes[leaf]]
        if len(trained) == 1:
            strays += [_describe([leaf, *trained], " beside ") for leaf in leaves if not votes[leaf]]
    warn(
        f"Pass {option('on_conflict', 'majority')} if these held-out folders are the trained class of the "
        "same name. Each is now a class of its own, so its photos will all be scored as wrong",
        strays,
    )


def _describe(paths: Iterable[NamePath], link: str = " as ") -> str:
    return link.join(repr(join_path(path)) for path in paths)
