"""Names that a file puts under more than one parent, or spells in more than one way."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy.labels import NamePath
from hier_zoo.taxonomy.readers.reading import Reading, RowPaths, check_leaves, rows_text, spelling_key
from hier_zoo.taxonomy.tree import Taxonomy

POLICIES = ("error", "majority", "separate", "several_parents")
BY_MAJORITY = " by majority."
_MOST_SPELL_CHECKED = 20_000
_OUTCOMES = {"separate": "kept as separate classes", "several_parents": "kept as one class"}

# The rows that put a name under each of its parents, by name.
Claims = Mapping[str, Mapping[str, Sequence[int]]]


def settle(claims: Sequence[Claims], on_conflict: str, notes: list[str]) -> list[dict[str, str]]:
    """Applies a policy to each group of claims. Under "majority", returns each disputed name's parent."""
    winners: list[dict[str, str]] = [{} for _ in claims]
    unsettled = []
    for group, chosen in zip(claims, winners, strict=True):
        for name, parents in group.items():
            if len(parents) < 2:
                continue
            ranked = sorted(parents.items(), key=lambda claim: -len(claim[1]))
            places = [f"under {parent!r} in {rows_text(sorted(rows))}" for parent, rows in ranked]
            text = f"{name!r} is {listed(places, most=8, separator=' and ')}"
            if on_conflict in _OUTCOMES:
                notes.append(f"{text}: {_OUTCOMES[on_conflict]}.")
            elif on_conflict == "majority" and len(ranked[0][1]) > len(ranked[1][1]):
                chosen[name] = ranked[0][0]
                notes.append(f"{text}: put under {chosen[name]!r}{BY_MAJORITY}")
            else:
                unsettled.append(text)
    if unsettled:
        raise _conflict_error(unsettled, tied=on_conflict == "majority")
    return winners


def from_row_paths(
    rows: RowPaths,
    on_conflict: str,
    form: str,
    notes: list[str],
    level_names: Sequence[str] | None = None,
    unchecked_level: int | None = None,
) -> Reading:
    """Builds the taxonomy of rows that each state a path.

    No conflicts are looked for at `unchecked_level`, or at all with `on_conflict="allow"`.
    """
    rows_by_path: dict[NamePath, list[int]] = {}
    for row, path in rows:
        rows_by_path.setdefault(path, []).append(row)
    rows_by_path.pop((), None)
    if not rows_by_path:
        raise InputError("No row names a class.")
    check_leaves(rows_by_path)
    settled = _respelled(rows_by_path, notes)
    depth = max(map(len, rows_by_path))
    if on_conflict != "allow":
        claims: list[dict[str, dict[str, list[int]]]] = [{} for _ in range(depth)]
        for written, path in settled.items():
            for level in set(range(1, len(path))) - {unchecked_level}:
                parents = claims[level].setdefault(path[level], {})
                parents.setdefault(path[level - 1], []).extend(rows_by_path[written])
        winners = settle(claims, on_conflict, notes)
        if any(winners):
            settled = {written: _moved(path, claims, winners) for written, path in settled.items()}
    taxonomy = Taxonomy.from_paths(
        settled.values(),
        None if level_names is None else level_names[:depth],
        several_parents=on_conflict == "several_parents",
    )
    paths = [settled.get(path, ()) for _, path in rows]
    return Reading(taxonomy, form, notes, paths, on_conflict == "allow", _likely_typos(paths))


def _likely_typos(paths: Sequence[NamePath]) -> list[str]:
    """Siblings one letter apart in a long word, of which one has a few rows and the other more."""
    counts, found = Counter(filter(None, paths)), {}
    seen: dict[NamePath, NamePath] = {}
    if len(counts) > _MOST_SPELL_CHECKED or min(counts.values()) == max(counts.values()):
        return []
    for path, count in counts.most_common():
        *parents, name = path
        for at in (at for word in re.finditer(r"[^\W\d_]{5,}", name) for at in range(*word.span())):
            for shorter in (name, name[:at] + name[at + 1 :]):
                usual = seen.setdefault((*parents, shorter), path)
                if count <= 2 and counts[usual] > count:
                    found[path] = f"{name!r} is a class of its own, beside {usual[-1]!r}. Is it mistyped?"
    return list(found.values())


def _moved(path: NamePath, claims: Sequence[Claims], winners: Sequence[Mapping[str, str]]) -> NamePath:
    """The path to the same class, climbing by the winning parents."""
    names = [path[-1]]
    for level in range(len(path) - 1, 0, -1):
        parents = claims[level].get(names[-1], [path[level - 1]])
        names.append(winners[level].get(names[-1]) or next(iter(parents)))
    return tuple(reversed(names))


def _respelled(rows_by_path: Mapping[NamePath, Sequence[int]], notes: list[str]) -> dict[NamePath, NamePath]:
    """Each path with the commonest spelling, within its level, of every name."""
    # Where each class has one row, two rows are two classes, however alike their names.
    row_per_class = all(len(rows) == 1 for rows in rows_by_path.values())
    fixes: list[dict[str, str]] = []
    for level in range(max(map(len, rows_by_path))):
        counts: Counter[str] = Counter()
        parents = {path[level] for path in rows_by_path if len(path) > level + 1}
        for path, rows in rows_by_path.items():
            if len(path) > level:
                counts[path[level]] += len(rows)
        usual: dict[str, str] = {}
        fixes.append({})
        mergeable = set(map(spelling_key, parents))
        for name, _ in counts.most_common():
            key = spelling_key(name)
            if usual.setdefault(key, name) != name and (key in mergeable or not row_per_class):
                fixes[level][name] = usual[key]
                notes.append(f"{name!r} was read as {usual[key]!r}.")
    if not any(fixes):
        return {path: path for path in rows_by_path}
    return {
        path: tuple(fixes[level].get(name, name) for level, name in enumerate(path)) for path in rows_by_path
    }


def _conflict_error(conflicts: Sequence[str], tied: bool) -> InputError:
    choices = {
        "majority": "keep the parent that most rows give",
        "separate": "make a class of each path, as for Men > Shoes and Women > Shoes",
        "several_parents": "keep one class under all its parents",
    }
    if tied:
        del choices["majority"]
    return InputError(
        ("No parent has a majority for these names:" if tied else "These names have more than one parent:")
        + "\n  "
        + listed(conflicts, most=50, separator="\n  ")
        + "\nCorrect the rows, or choose:"
        + "".join(f"\n  {option('on_conflict', policy)}: {effect}" for policy, effect in choices.items())
    )
