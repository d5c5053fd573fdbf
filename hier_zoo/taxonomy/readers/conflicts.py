"""Names that a file puts under more than one parent, or spells in more than one way."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy.names import NamePath, fold_name
from hier_zoo.taxonomy.readers.reading import (
    MAX_LEAVES,
    Reading,
    check_size,
    describe_rows,
    find_repeated_names,
)

_MOST_SPELL_CHECKED = 20_000
_EFFECTS = {
    "majority": "keep the parent that most rows give",
    "separate": "make a class of each path, as for Men > Shoes and Women > Shoes",
    "several_parents": "keep one class under all its parents",
}

# The rows that put a name under each of its parents, by name.
Claims = dict[str, dict[str, list[int]]]


def settle_claims(groups: Sequence[Claims], reading: Reading) -> None:
    """Applies `on_conflict` to every name with several parents. A majority removes the other claims."""
    unsettled = []
    has_tie = False
    for claims in groups:
        for name, parents in claims.items():
            if len(parents) < 2:
                continue
            ranked = sorted(parents, key=lambda parent: -len(parents[parent]))
            places = [f"under {parent!r} in {describe_rows(sorted(parents[parent]))}" for parent in ranked]
            conflict = f"{name!r} is {listed(places, most=8, separator=' and ')}"
            is_tied = len(parents[ranked[0]]) == len(parents[ranked[1]])
            has_tie |= is_tied
            if reading.on_conflict in ("separate", "several_parents"):
                reading.notes.append(f"{conflict}.")
            elif reading.on_conflict == "majority" and not is_tied:
                claims[name] = {ranked[0]: parents[ranked[0]]}
                moves = reading.cautions if reading.row_per_photo else reading.notes
                moves.append(f"{conflict}: put under {ranked[0]!r} by majority.")
            else:
                unsettled.append(conflict)
    if unsettled:
        problem = (
            "No parent has a majority" if reading.on_conflict == "majority" else "Names have several parents"
        )
        conflicts = listed(unsettled, most=50, separator="\n  ")
        policies = [policy for policy in _EFFECTS if policy != "majority" or not has_tie]
        choices = "".join(f"\n  {option('on_conflict', policy)}: {_EFFECTS[policy]}" for policy in policies)
        raise InputError(f"{problem}:\n  {conflicts}\nCorrect the rows, or choose:{choices}")


def settle_paths(
    rows: Sequence[int],
    paths: Sequence[NamePath],
    reading: Reading,
    epithet_level: int | None = None,
    stated: bool = False,
) -> None:
    """Sets the reading's paths, one per row, with one spelling of each name and the conflicts settled.

    Where whole paths are `stated`, a name at two of them is two classes unless `on_conflict` says otherwise.
    """
    rows_by_path: dict[NamePath, list[int]] = {}
    for row, path in zip(rows, paths, strict=True):
        rows_by_path.setdefault(path, []).append(row)
    rows_by_path.pop((), None)
    if not rows_by_path:
        raise InputError("No row names a class.")
    depth = max(map(len, rows_by_path))
    check_size(depth=depth)
    if len(rows_by_path) > MAX_LEAVES:
        inner = {path[:end] for path in rows_by_path for end in range(len(path))}
        check_size(leaves=len(rows_by_path.keys() - inner))
    settled = _unify_spellings(rows_by_path, reading)
    if stated and reading.on_conflict == "error":
        caution_repeats(list(settled.values()), reading)
    else:
        claims: list[Claims] = [{} for _ in range(depth)]
        for written, path in settled.items():
            for level in set(range(1, len(path))) - {epithet_level}:
                parents = claims[level].setdefault(path[level], {})
                parents.setdefault(path[level - 1], []).extend(rows_by_path[written])
        settle_claims(claims, reading)
        if reading.on_conflict == "majority":
            settled = {written: _climb(path, claims) for written, path in settled.items()}
    reading.paths = [settled.get(path, ()) for path in paths]
    _caution_typos(reading)


def caution_repeats(paths: Sequence[NamePath], reading: Reading) -> None:
    if repeated := find_repeated_names(paths):
        reading.cautions.append(
            "These names occur at more than one path, and each path is a class of its own: "
            f"{listed(list(repeated), most=100)}. `hier-zoo taxonomy` shows the paths; "
            f"{option('on_conflict', 'separate')} accepts them."
        )


def fold_spelling(name: str) -> str:
    """Folds the spellings of one name together. Single letters keep their case: `A` is not `a`."""
    return name if len(name) == 1 else fold_name(name).rstrip(".") or name


def _climb(path: NamePath, claims: Sequence[Claims]) -> NamePath:
    """Returns the path to the same class, by the one parent that each name has kept."""
    names = [path[-1]]
    for level in range(len(path) - 1, 0, -1):
        [parent] = claims[level].get(names[-1], [path[level - 1]])
        names.append(parent)
    return tuple(reversed(names))


def _unify_spellings(
    rows_by_path: Mapping[NamePath, list[int]], reading: Reading
) -> dict[NamePath, NamePath]:
    """Gives each path the commonest spelling, within its level, of every name."""
    # Where each class has one row, two rows are two leaves, however alike their names.
    row_per_class = not reading.row_per_photo and all(len(rows) == 1 for rows in rows_by_path.values())
    fixes: dict[tuple[int, str], str] = {}
    for level in range(max(map(len, rows_by_path))):
        counts: Counter[str] = Counter()
        for path, rows in rows_by_path.items():
            if len(path) > level:
                counts[path[level]] += len(rows)
        parents = set(map(fold_spelling, {path[level] for path in rows_by_path if len(path) > level + 1}))
        if row_per_class and not parents:
            break
        commonest: dict[str, str] = {}
        for name, _ in counts.most_common():
            key = fold_spelling(name)
            usual = commonest.setdefault(key, name)
            if usual != name and (key in parents or not row_per_class):
                fixes[level, name] = usual
                reading.cautions.append(f"{name!r} was read as {usual!r}.")
    if not fixes:
        return {path: path for path in rows_by_path}
    return {path: tuple(fixes.get(place, place[1]) for place in enumerate(path)) for path in rows_by_path}


def _caution_typos(reading: Reading) -> None:
    """Points out a rare name that is one letter away, in a long word, from a commoner sibling."""
    counts = Counter(filter(None, reading.paths))
    if len(counts) > _MOST_SPELL_CHECKED or len(set(counts.values())) == 1:
        return
    # Two names are one letter apart if they are equal with at most one letter deleted from each.
    seen: dict[NamePath, NamePath] = {}
    for path, count in counts.most_common():
        *parents, name = path
        letters = [place for word in re.finditer(r"[^\W\d_]{5,}", name) for place in range(*word.span())]
        shortened = [name[:place] + name[place + 1 :] for place in letters]
        similar = [seen.setdefault((*parents, spelling), path) for spelling in [name, *shortened]]
        usual = max(similar, key=counts.__getitem__)
        if count <= 2 and counts[usual] > count:
            reading.cautions.append(f"{name!r} is a class of its own, beside {usual[-1]!r}. Is it mistyped?")
