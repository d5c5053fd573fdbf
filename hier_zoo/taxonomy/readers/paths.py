"""Whole paths, such as `3 - Animals > Pets > Birds`."""

import re
from collections.abc import Sequence

import pandas as pd

from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy.names import NamePath, clean_name
from hier_zoo.taxonomy.readers.conflicts import settle_paths
from hier_zoo.taxonomy.readers.reading import Reading

ARROWS = ("->", "=>", ">>", ">", "»", "›", "→")
# Names hold these too, so they count as separators only in most lines, after names that repeat.
_MARKS = ("::", "|", "\\", " / ", "/")
# "Bolts > >5 mm" and "Tags > <b>" keep their names, but "A>B" and "A >B" are slips of the hand.
_SPACED_ARROW = re.compile(r"\s>(?:\s|$)|(?<=[^\s>])>(?=[^\W\d])|\s>(?=[^\W\d])|(?<=\w)>\s(?!\s*>)")
# An id ends in a digit and a mark sets it off, or it stands before " : ".
_MARKED_ID = re.compile(r"(\S{0,60}\d|\S+(?= +: ))(?:\s+[-–—:]\s+|[.:)]\s+|[,;\t]\s*)(?=[^\s>])")
_LEADING_NUMBER = re.compile(r"(\d[\d.]*)\s+(?=\w)")


def find_separator(lines: Sequence[str], forced: bool = False) -> str | None:
    """Finds the mark between the names of these paths, if they are paths."""
    counts = {mark: sum(mark in line[1:-1] for line in lines) for mark in (*ARROWS, *_MARKS)}
    for mark, count in counts.items():
        if not count or (mark in ARROWS and 2 * count < counts[">"]):
            continue
        if forced or (mark in ARROWS and 4 * count >= len(lines)):
            return mark
        tops = {line.strip(mark).partition(mark)[0].strip() for line in _drop_ids(lines)}
        if 2 * count >= len(lines) > len(tops):
            return mark
    return None


def read_paths(lines: pd.Series, separator: str, reading: Reading) -> None:
    reading.layout = f"a path per row, split at {separator.strip()!r}"
    distinct = [line for line in lines.unique() if line]
    texts = _drop_ids(distinct)
    if texts != distinct:
        reading.notes.append("The id at the start of each row is not part of its names.")
    pattern = re.compile(re.escape(separator))
    if separator == ">" and 2 * sum(" > " in text for text in texts) > sum(">" in text for text in texts):
        pattern = _SPACED_ARROW
    paths: dict[str, NamePath] = {"": ()}
    for line, text in zip(distinct, texts, strict=True):
        names = [name.strip() for name in pattern.split(clean_name(text).removeprefix(separator))]
        while names and not names[-1]:
            names.pop()
        if "" in names:
            raise InputError(
                f"The path {line!r} in row {(lines == line).idxmax()} has an empty name. Write it."
            )
        paths[line] = tuple(names)
    if reading.form != "paths":
        _refuse_doubtful_paths(lines, {line: path for line, path in paths.items() if path}, separator)
    settle_paths(lines.index.tolist(), [paths[line] for line in lines], reading, stated=True)


def _drop_ids(lines: Sequence[str]) -> list[str]:
    """Removes the ids that most lines start with, or else the lines' own numbers: 1, 2, 3 and so on."""
    matches = [_MARKED_ID.match(line) for line in lines]
    ids = [match[1] for match in matches if match]
    if 2 * len(ids) <= len(lines) or len(set(ids)) < 0.9 * len(ids):
        matches = [_LEADING_NUMBER.match(line) for line in lines]
        numbers = {match[1] for match in matches if match}
        countings = [{str(first + place) for place in range(len(lines))} for first in (0, 1)]
        if numbers not in countings:
            return list(lines)
    return [line[match.end() :] if match else line for line, match in zip(lines, matches, strict=True)]


def _refuse_doubtful_paths(lines: pd.Series, paths: dict[str, NamePath], separator: str) -> None:
    """Refuses numbers that may be ids, and cells that may list several paths, as shops export them."""
    as_written = f"If the names are right as they stand, use {option('form', 'paths')}."
    tops = {path[0] for path in paths.values()}
    unnumbered = {_LEADING_NUMBER.sub("", top, count=1) for top in tops}
    if len(unnumbered) < len(tops) == len(paths) and all(map(_LEADING_NUMBER.match, tops)):
        raise InputError(
            f"The number in {next(iter(paths))!r} may be an id or part of the name. {as_written} "
            "If the numbers are ids, write ' - ' after each."
        )
    for line, path in paths.items():
        has_second_top = separator == "|" and not tops.isdisjoint(set(path) - {path[0]})
        if has_second_top or any(", " in name and name.rpartition(", ")[2] in tops for name in path[:-1]):
            raise InputError(
                f"Row {(lines == line).idxmax()} lists several paths: {line!r}. Keep one.\n{as_written}"
            )
