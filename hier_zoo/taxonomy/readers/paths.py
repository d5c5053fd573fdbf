"""A path per line, such as `3 - Animals > Pets > Birds`."""

import re
from collections.abc import Sequence

import pandas as pd

from hier_zoo.errors import InputError
from hier_zoo.taxonomy.labels import NamePath
from hier_zoo.taxonomy.readers.conflicts import from_row_paths
from hier_zoo.taxonomy.readers.reading import Reading, clean_name
from hier_zoo.taxonomy.tree import check_size

ARROWS = ("->", "=>", ">>", ">", "»", "›", "→")
# Names hold these too, so they count as separators only in most lines, after names that repeat.
_MARKS = ("::", "|", "\\", " / ", "/")
_ID = re.compile(
    r"(\d[\d.]*|\S{0,40}\d\S{0,40}(?= )|\S+(?= +: ))"  # 12, 1.2, A12, or any word before " : ".
    r"(?:\s+[-–—:]\s+|\s*[:,;)\t]\s*|\s+)"
    r"(?![-=]>)(?=[^\s>»›→/|\\:])"  # A name follows, not a separator.
)


def find_separator(lines: Sequence[str], forced: bool = False) -> str | None:
    """The mark between the names of these paths, if they are paths."""
    counts = {mark: sum(mark in line[1:] for line in lines) for mark in (*ARROWS, *_MARKS)}
    for mark, count in counts.items():
        if not count or (mark in ARROWS and 2 * count < counts[">"]):
            continue
        if forced or (mark in ARROWS and 4 * count >= len(lines)):
            return mark
        tops = {line.strip(mark).partition(mark)[0].strip() for line in _without_ids(lines)}
        if 2 * count >= len(lines) > len(tops):
            return mark
    return None


def split_paths(lines: pd.Series, separator: str) -> list[NamePath]:
    distinct = [line for line in lines.unique() if line]
    if separator == ">" and 2 * sum(" > " in line for line in distinct) > sum(
        ">" in line for line in distinct
    ):
        # "Bolts > >5 mm" and "Tags > <b>" keep their names, but "A>B" and "A >B" are slips of the hand.
        pattern = re.compile(r"\s>(?:\s|$)|(?<=[^\s>])>(?=[^\W\d])|\s>(?=[^\W\d])|(?<=\w)>\s(?!\s*>)")
    else:
        pattern = re.compile(re.escape(separator))
    paths: dict[str, NamePath] = {"": ()}
    for line, text in zip(distinct, _without_ids(distinct), strict=True):
        names = [name.strip() for name in pattern.split(clean_name(text).removeprefix(separator))]
        while names and not names[-1]:
            names.pop()
        check_size(depth=len(names))
        if "" in names:
            raise InputError(f"The path {line!r} in row {lines.index[lines == line][0]} has an empty name.")
        paths[line] = tuple(names)
    return [paths[line] for line in lines]


def read_paths(lines: pd.Series, separator: str, on_conflict: str, notes: list[str]) -> Reading:
    """Whole paths are stated outright, so a name at two of them is two classes rather than an error."""
    rows = list(zip(lines.index.tolist(), split_paths(lines, separator), strict=True))
    if any(
        path and not clean_name(line).startswith((path[0], separator))
        for line, (_, path) in zip(lines, rows, strict=True)
    ):
        notes.append("The id at the start of each row is not part of its names.")
    policy = "allow" if on_conflict == "error" else on_conflict
    return from_row_paths(rows, policy, f"a path per row, split at {separator.strip()!r}", notes)


def _without_ids(lines: Sequence[str]) -> list[str]:
    """Drops a leading id if most lines have one. A prefix that repeats, as in `3D Printers`, is no id."""
    matches = [_ID.match(line) for line in lines]
    ids = [match[1] for match in matches if match]
    if 2 * len(ids) <= len(lines) or len(set(ids)) < 0.9 * len(ids):
        return list(lines)
    return [line[match.end() :] if match else line for line, match in zip(lines, matches, strict=True)]
