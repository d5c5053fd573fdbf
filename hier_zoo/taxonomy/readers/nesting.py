"""Measuring which columns of a table subdivide which."""

from collections.abc import Sequence
from functools import cmp_to_key
from itertools import pairwise

import numpy as np
import pandas as pd

from hier_zoo.taxonomy.names import fold_name
from hier_zoo.taxonomy.readers import headings


class Nesting:
    """Compares two columns by the rows in which both are filled."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame
        self._codes: dict[str, np.ndarray] = {}

    def _encode(self, heading: str) -> np.ndarray:
        """Numbers the names of a column in order of appearance. An empty cell is -1."""
        if heading not in self._codes:
            codes, names = pd.factorize(self._frame[heading])
            folded = np.array([fold_name(name) or None for name in names], object)
            self._codes[heading] = pd.factorize(folded)[0][codes]
        return self._codes[heading]

    def _pair_cells(self, first: str, second: str) -> np.ndarray:
        pairs = np.stack([self._encode(first), self._encode(second)])
        return pairs[:, (pairs >= 0).all(axis=0)]

    def count_names(self, heading: str) -> int:
        return int(self._encode(heading).max()) + 1

    def lies_within(self, fine: str, coarse: str) -> bool:
        """Tells whether `fine` settles `coarse`, apart from slips that are later named as conflicts."""
        children, parents = self._pair_cells(fine, coarse)
        if not len(children):
            return True
        pair_counts = pd.DataFrame({"child": children, "parent": parents}).value_counts(sort=False)
        slips = len(children) - pair_counts.groupby("child").max().sum()
        slips_by_chance = len(children) - np.bincount(parents).max()
        return 4 * slips <= slips_by_chance

    def is_chain(self, columns: Sequence[str]) -> bool:
        return all(self.lies_within(fine, coarse) for coarse, fine in pairwise(columns))

    def mirrors(self, first: str, second: str) -> bool:
        """Tells whether two columns make the same groups, as a name and its translation do."""
        return np.array_equal(self._encode(first), self._encode(second))

    def compare(self, first: str, second: str) -> int:
        """Returns a negative number if `first` is the coarser, a positive one if `second` is, or else 0."""
        first_fineness, first_stem = headings.split_prefixes(first)
        second_fineness, second_stem = headings.split_prefixes(second)
        if first_stem == second_stem and first_fineness != second_fineness:
            return first_fineness - second_fineness
        downward, upward = self.lies_within(second, first), self.lies_within(first, second)
        if downward and upward:
            first_cells, second_cells = self._pair_cells(first, second)
            return len(np.unique(first_cells)) - len(np.unique(second_cells))
        return int(upward) - int(downward)

    def sort(self, columns: list[str], fixed: Sequence[str] = ()) -> list[str]:
        """Sorts columns from coarse to fine. Those in `fixed` keep the order that they have there."""

        def compare(first: str, second: str) -> int:
            if first in fixed and second in fixed:
                return fixed.index(first) - fixed.index(second)
            return self.compare(first, second) or headings.names_leaf(first) - headings.names_leaf(second)

        # Columns that the cells cannot tell apart follow the direction of the others.
        steps = [compare(first, second) for first, second in pairwise(columns)]
        is_reversed = any(steps) and min(steps) >= 0
        return sorted(columns[::-1] if is_reversed else columns, key=cmp_to_key(compare))
