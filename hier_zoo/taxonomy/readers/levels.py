"""Which columns of a table are the levels, and in which order."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cmp_to_key
from itertools import pairwise

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, option
from hier_zoo.taxonomy.readers import headings
from hier_zoo.taxonomy.readers.reading import unknown_form
from hier_zoo.taxonomy.tree import MAX_DEPTH, check_size


class _Nesting:
    """Measures which columns subdivide which."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.codes = {name: pd.factorize(column.where(column != ""))[0] for name, column in frame.items()}

    def within(self, fine: str, coarse: str) -> bool:
        """True if `fine` all but fixes `coarse`: it removes three quarters of the errors of a blind guess."""
        both = (self.codes[fine] >= 0) & (self.codes[coarse] >= 0)
        if not both.any():
            return True
        child, parent = self.codes[fine][both], self.codes[coarse][both]
        span = parent.max() + 1
        pairs, counts = np.unique(child * span + parent, return_counts=True)
        agreeing = np.zeros(child.max() + 1, int)
        np.maximum.at(agreeing, pairs // span, counts)
        return 4 * (len(child) - agreeing.sum()) <= len(child) - np.bincount(parent).max()

    def compare(self, first: str, second: str) -> int:
        """Negative if `first` is the coarser, 0 if the cells do not tell."""
        down, up = self.within(second, first), self.within(first, second)
        if down and up:
            both = (self.codes[first] >= 0) & (self.codes[second] >= 0)
            return len(np.unique(self.codes[first][both])) - len(np.unique(self.codes[second][both]))
        return int(up) - int(down)

    def is_chain(self, columns: Sequence[str]) -> bool:
        return all(self.within(fine, coarse) for coarse, fine in pairwise(columns))

    def distinct(self, column: str) -> int:
        return int(self.codes[column].max()) + 1

    def mirrors(self, first: str, second: str) -> bool:
        """True if two columns make the same groups, as a name and its translation do."""
        return np.array_equal(self.codes[first], self.codes[second])


def text_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that could hold class names: not empty, ids, notes or files."""
    filled = [
        heading
        for heading, column in frame.items()
        if (column != "").any() and not headings.is_remark(heading) and not headings.holds_files(column)
    ]
    worded = [
        heading
        for heading in filled
        if headings.level_number(heading) is not None or not headings.holds_numbers(frame[heading])
    ]
    if len(worded) > 1:
        return worded
    coded = [
        heading
        for heading in filled
        if heading in worded or headings.names_level(heading) or headings.says(heading, headings.NAMES)
    ]
    return coded or filled


def choose_levels(frame: pd.DataFrame, has_header: bool, row_per_photo: bool) -> list[str]:
    """The level columns, coarsest first. Raises if the table leaves a doubt."""
    candidates = text_columns(frame)
    if species := [heading for heading in candidates if headings.holds_species(frame[heading])]:
        candidates = [h for h in candidates if not headings.says(h, headings.FIELDWORK)]
        if candidates == species[:1] != text_columns(frame):
            return candidates
    if species and "species" not in frame and headings.SPECIES not in map(headings.rank, species):
        latin = species[0]
        common = [h for h in candidates if headings.says(h, headings.VERNACULAR)]
        renamed = frame.drop(columns=common if len(candidates) > len(common) + 1 else [])
        with suppress(InputError):  # A doubt is reported below, in the file's own headings.
            chosen = choose_levels(renamed.rename(columns={latin: "species"}), has_header, row_per_photo)
            return [latin if heading == "species" else heading for heading in chosen]
    row_per_photo = row_per_photo or any(headings.holds_files(column) for _, column in frame.items())
    if row_per_photo:
        shared = [heading for heading in candidates if not _is_caption(frame[heading])]
        candidates = shared if len(shared) > 1 else candidates
    if len(candidates) < 2:
        raise unknown_form("it has fewer than two columns of names, and no paths")
    named = [heading for heading in candidates if headings.names_level(heading)]
    check_size(depth=len(named) if has_header else len(candidates))
    nesting = _Nesting(frame[candidates])
    stated = _stated_order(named, nesting)
    if stated and not _encloses_a_level(stated, candidates, nesting):
        return _with_leaves(frame, stated, candidates, nesting)
    if len(named) > 1:
        fitting = [heading for heading in candidates if heading in named or _fits(heading, named, nesting)]
        if not row_per_photo:
            _check_neighbours(frame, fitting, candidates)
        side_by_side = candidates.index(fitting[-1]) - candidates.index(fitting[0]) < len(fitting)
        if fitting != named and not side_by_side:
            raise _ambiguous(frame, sorted(named, key=cmp_to_key(nesting.compare)))
        candidates = fitting
    return _in_order(frame, candidates, named, nesting, has_header)


def _in_order(
    frame: pd.DataFrame, candidates: list[str], named: Sequence[str], nesting: _Nesting, has_header: bool
) -> list[str]:
    """The candidates from coarse to fine, if all of them can be levels."""
    if len(candidates) > MAX_DEPTH:
        raise _ambiguous(frame, candidates[:3])
    ordered = sorted(candidates, key=cmp_to_key(nesting.compare))
    steps = [nesting.compare(first, second) for first, second in pairwise(candidates)]
    as_written = candidates[::-1] if min(steps) >= 0 and max(steps) > 0 else candidates
    in_line = min(steps) >= 0 or max(steps) <= 0
    if has_header and any(
        nesting.mirrors(*pair) and not set(pair) <= set(named) and len(candidates) > 2
        for pair in pairwise(ordered)
    ):
        raise _ambiguous(frame, ordered)
    if not any(steps):
        hints = [headings.fineness(heading) for heading in candidates]
        if (
            hints[0] > hints[-1]
            and hints == sorted(hints, reverse=True)
            and nesting.is_chain(candidates[::-1])
        ):
            return candidates[::-1]
        if hints[0] >= hints[-1] and _could_be_reversed(frame[candidates]):
            raise _ambiguous(frame, candidates[::-1])
    trusted = not has_header or len(candidates) == 2 or set(candidates[:-1]) <= set(named)
    if in_line and (trusted or nesting.is_chain(as_written)):
        return as_written
    if set(candidates) <= set(named) and nesting.is_chain(ordered):
        return ordered
    raise _ambiguous(frame, ordered)


def _stated_order(named: Sequence[str], nesting: _Nesting) -> list[str]:
    """The columns whose headings give their order, as `level 2` and `genus` do."""
    if numbered := _sorted_by(headings.level_number, named):
        return numbered
    ranked = _sorted_by(headings.rank, named)
    # Outside biology, a class may be finer than a family, and a group may stand above both.
    contradicted = any(
        nesting.compare(coarse, fine) > 0
        for coarse, fine in pairwise(ranked)
        if not headings.is_binomial(coarse, fine)
    )
    incomplete = any(heading not in ranked and _fits(heading, ranked, nesting) for heading in named)
    return [] if contradicted or incomplete else ranked


def _encloses_a_level(stated: list[str], candidates: list[str], nesting: _Nesting) -> bool:
    """True if an unfamiliar column lies and nests among the ranks, as in `species, life form, kingdom`."""
    places = [candidates.index(heading) for heading in stated]
    between = candidates[min(places) : max(places)]
    return any(heading not in stated and _fits(heading, stated, nesting) for heading in between)


def _sorted_by(place_of: Callable[[str], float | None], named: Sequence[str]) -> list[str]:
    places = {heading: place for heading in named if (place := place_of(heading)) is not None}
    return sorted(places, key=places.__getitem__) if len(set(places.values())) == len(places) > 1 else []


def _check_neighbours(frame: pd.DataFrame, chosen: list[str], candidates: list[str]) -> None:
    """Raises if the next column alone tells the rows apart, as in `gender, category, subcategory`."""
    first, last = candidates.index(chosen[0]), candidates.index(chosen[-1])
    for wider in (candidates[max(first - 1, 0) : last + 1], candidates[first : last + 2]):
        if frame[chosen].duplicated().any() and not frame[wider].duplicated().any():
            raise _ambiguous(frame, wider)


def _with_leaves(
    frame: pd.DataFrame, stated: list[str], candidates: Sequence[str], nesting: _Nesting
) -> list[str]:
    """Adds the column that names the leaves, as in `order, family, common name`."""
    if (headings.rank(stated[-1]) or 0) >= headings.SPECIES:
        return stated
    finer = [
        heading
        for heading in candidates
        if heading not in stated
        and nesting.compare(stated[-1], heading) < 0
        and frame[[*stated, heading]].duplicated().sum() < frame[stated].duplicated().sum()
    ]
    if not finer and (frame[stated[-1]] == "").any():
        # Where repeated cells are left blank, the leaves are on rows that name no level.
        blank = (frame[stated] == "").all(axis=1)
        finer = [h for h in candidates if h not in stated and blank.any() and (frame[h][blank] != "").all()]
    if len(finer) > 1 or any(
        not (headings.names_level(h) or headings.says(h, headings.NAMES)) for h in finer
    ):
        raise _ambiguous(frame, [*stated, finer[0]])
    return [*stated, *finer]


def _fits(heading: str, named: Sequence[str], nesting: _Nesting) -> bool:
    """True if a column with an unfamiliar heading could be a level among the familiar ones."""
    if nesting.distinct(heading) == 1 or any(nesting.mirrors(heading, level) for level in named):
        return False
    return all(nesting.within(heading, level) or nesting.within(level, heading) for level in named)


def _is_caption(column: pd.Series) -> bool:
    """True for a column that differs from photo to photo, such as a product's title."""
    return 2 * column.nunique() > len(column) and not headings.names_level(str(column.name))


def _could_be_reversed(frame: pd.DataFrame) -> bool:
    """True if the last column looks like the parents, each written once beside its first child."""
    first, last = (column[column != ""] for column in (frame.iloc[:, 0], frame.iloc[:, -1]))
    return first.is_unique and len(first) > len(last) > 1 and last.index.isin(first.index).all()


def _ambiguous(frame: pd.DataFrame, example: Sequence[str]) -> InputError:
    return InputError(
        f"It is not clear which columns are the levels. {headings.columns_text(frame)}\n"
        f"Name them from coarse to fine, as in {option('levels', example)}."
    )
