"""Turning labels, in any of the forms users hold them, into class ids."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed, nearest

NamePath = tuple[str, ...]
IdPath = tuple[int, ...]
PATH_SEPARATOR = " > "


def loose(name: str) -> str:
    """The form in which names are compared when they do not match exactly."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


class LabelIndex:
    """Looks up the nodes of one taxonomy by id or by name."""

    def __init__(self, leaves: list[NamePath], leaf_paths: np.ndarray, level_names: list[str]) -> None:
        self.leaves = leaves
        self.leaf_paths = leaf_paths
        self.level_names = level_names
        self.depth = len(level_names)

    def encode(self, labels: Any, paths_only: bool) -> np.ndarray:
        table = self._as_array(labels)
        if table.dtype.kind in "OUT":
            return self._encode_names(table, paths_only)
        if table.dtype.kind not in "iub" and not (table.dtype.kind == "f" and np.all(table % 1 == 0)):
            raise InputError(f"Labels must be whole numbers or names, not {table.dtype} values.")
        if table.ndim == 1:
            _check_range(table, len(self.leaves), "leaf id")
            return np.vstack([self.leaf_paths, np.full(self.depth, -1, np.int32)])[table.astype(np.intp)]
        if table.shape[1] != self.depth:
            raise InputError(
                f"Labels have shape {table.shape}. Pass one leaf id per image, or {self.depth} class ids, "
                "one per level. For one-hot rows, pass labels.argmax(axis=1)."
            )
        for level, name in enumerate(self.level_names):
            _check_range(table[:, level], int(self.leaf_paths[:, level].max()) + 1, f"{name} id")
        ids = table.astype(np.int32, copy=False)
        if paths_only:
            self._check_edges(ids)
        return ids

    def _as_array(self, labels: Any) -> np.ndarray:
        """One or two dimensions; a single column counts as one."""
        if isinstance(labels, Mapping | pd.DataFrame):
            if missing := [name for name in self.level_names if name not in labels]:
                raise InputError(f"The labels lack the levels {missing}; they have {list(labels)}.")
            columns = [np.asarray(labels[name]) for name in self.level_names]
            if any(column.size != len(columns[0]) for column in columns):
                raise InputError("Labels by level need one class id or name per image at every level.")
            labels = np.column_stack(columns)
        elif isinstance(labels, list | tuple) and labels and isinstance(labels[0], list | tuple):
            labels = pd.DataFrame(labels).to_numpy()
        table = np.asarray(labels)
        if table.ndim not in (1, 2):
            raise InputError(f"Labels must hold one entry or one row per image, not shape {table.shape}.")
        if table.ndim == 1 and len(table) and isinstance(table[0], list | tuple):
            return self._as_array(table.tolist())
        return table[:, 0] if table.shape[1:] == (1,) else table

    def _check_edges(self, ids: np.ndarray) -> None:
        for level in range(1, self.depth):
            span = np.int64(self.leaf_paths[:, level].max()) + 2
            edges = self.leaf_paths[:, level - 1] * span + self.leaf_paths[:, level]
            parent, child = ids[:, level - 1], ids[:, level]
            broken = (parent >= 0) & (child >= 0) & ~np.isin(parent * span + child, edges)
            if broken.any():
                row = int(broken.argmax())
                raise InputError(
                    f"Label {ids[row].tolist()} (row {row}) is not a path of the taxonomy: "
                    f"{self.level_names[level]} {child[row]} is not under "
                    f"{self.level_names[level - 1]} {parent[row]}. Columns go from coarse to fine."
                )

    def _encode_names(self, table: np.ndarray, paths_only: bool) -> np.ndarray:
        # Each distinct label is looked up once.
        codes = np.zeros(len(table), np.int64)
        for column in table[:, None].T if table.ndim == 1 else table.T:
            column_codes, values = pd.factorize(column, use_na_sentinel=False)
            codes = pd.factorize(codes * len(values) + column_codes)[0]
        first_rows = np.flatnonzero(~pd.Series(codes).duplicated().to_numpy())
        ids = np.full((len(first_rows), self.depth), -1, np.int32)
        problems = []
        for code, row in enumerate(first_rows):
            try:
                hint = len(problems) < 20
                if table.ndim == 1:
                    found = self.find(_text(table[row]), hint)
                else:
                    found = self._find_row(tuple(map(_text, table[row])), paths_only, hint)
                ids[code, : len(found)] = found
            except InputError as error:
                problems.append(f"{error} (row {row})")
        if problems:
            raise InputError("Labels that name no single class:\n  " + listed(problems, separator="\n  "))
        return ids[codes]

    @cached_property
    def _nodes_by_name(self) -> dict[str, dict[NamePath, IdPath]]:
        nodes: dict[NamePath, IdPath] = {}
        for path, ids in zip(self.leaves, self.leaf_paths.tolist(), strict=True):
            for length in range(len(path), 0, -1):
                if path[:length] in nodes:
                    break
                nodes[path[:length]] = tuple(ids[:length])
        by_name: dict[str, dict[NamePath, IdPath]] = {}
        for path, node_ids in nodes.items():
            by_name.setdefault(loose(path[-1]), {})[path] = node_ids
        return by_name

    def _ending_with(self, names: NamePath, length: int | None = None) -> dict[NamePath, IdPath]:
        """The nodes whose path ends with `names`: the exact matches, or else the loose ones."""
        folded = tuple(map(loose, names))
        matches = {
            path: ids
            for path, ids in self._nodes_by_name.get(folded[-1], {}).items()
            if length in (None, len(path)) and tuple(map(loose, path[-len(names) :])) == folded
        }
        return {path: ids for path, ids in matches.items() if path[-len(names) :] == names} or matches

    def find(self, label: str, hint: bool = True) -> IdPath:
        """The class ids down to the node that a name, or the end of a path such as `a > b`, picks."""
        if not label:
            return ()
        names = tuple(name.strip() for name in label.split(">"))
        for matches in (self._ending_with((label,)), self._ending_with(names, len(names))):
            if matches:
                return self._single(label, matches, hint)
        return self._single(label, self._ending_with(names), hint)

    def _find_row(self, names: NamePath, paths_only: bool, hint: bool) -> IdPath:
        while names and not names[-1]:
            names = names[:-1]
        if not names:
            return ()
        if paths_only:
            return self._single(PATH_SEPARATOR.join(names), self._ending_with(names, len(names)), hint)
        ids = []
        for length, name in enumerate(names, start=1):
            # A predicted name need not lie under the name above it, which then only breaks ties.
            candidates = (self._ending_with(names[start:length], length) for start in range(length))
            ids.append(self._single(name, next(filter(None, candidates), {}), hint)[-1] if name else -1)
        return tuple(ids)

    def _single(self, label: str, matches: dict[NamePath, IdPath], hint: bool) -> IdPath:
        if not matches:
            known = (path[-1] for nodes in self._nodes_by_name.values() for path in nodes)
            guess = nearest(label.rpartition(">")[2].strip(), known) if hint else None
            places = [PATH_SEPARATOR.join(path) for path in self._ending_with((guess,))] if guess else []
            nearby = f"; the nearest is {places[0]!r}" if places else ""
            raise InputError(f"{label!r} is not in the taxonomy{nearby}")
        deepest = max(matches, key=len)
        if all(deepest[: len(path)] == path for path in matches):
            return matches[deepest]  # A node named like its parent, as in bird > bird.
        if len({(len(ids), ids[-1]) for ids in matches.values()}) == 1:
            # One class with several parents: the levels at which its paths differ are unknown.
            return tuple(ids[0] if len(set(ids)) == 1 else -1 for ids in zip(*matches.values(), strict=True))
        choices: Sequence[str] = [repr(PATH_SEPARATOR.join(path)) for path in matches]
        raise InputError(f"{label!r} is ambiguous; write {listed(choices, most=5, separator=' or ')}")


def _text(value: object) -> str:
    return "" if pd.isna(value) else str(value).strip()


def _check_range(ids: np.ndarray, count: int, kind: str) -> None:
    if len(ids) and (ids.min() < -1 or ids.max() >= count):
        row = int(((ids < -1) | (ids >= count)).argmax())
        raise InputError(
            f"Label {ids[row]} (row {row}) is out of range: a {kind} is 0 to {count - 1}, or -1 if unknown."
        )
