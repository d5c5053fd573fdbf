"""Turning labels, in any of the forms users hold them, into class ids."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import dropwhile
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed, nearest
from hier_zoo.taxonomy.names import NamePath, fold_name, join_path

IdPath = tuple[int, ...]


class LabelIndex:
    """Looks up the nodes of one taxonomy by id or by name."""

    def __init__(self, leaves: list[NamePath], leaf_paths: np.ndarray, level_names: list[str]) -> None:
        self.leaves = leaves
        self.leaf_paths = leaf_paths
        self.level_names = level_names
        self.depth = len(level_names)

    def encode(self, labels: Any, paths_only: bool) -> np.ndarray:
        columns = self._split_columns(labels)
        if any(column.dtype.kind in "OUST" for column in columns):
            return self._encode_names(columns, paths_only)
        columns = [np.asarray(column) for column in columns]
        for column in columns:
            if column.dtype.kind not in "iub" and not (column.dtype.kind == "f" and np.all(column % 1 == 0)):
                raise InputError(f"Labels must be whole numbers or names, not {column.dtype} values.")
        if len(columns) == 1:
            _check_range(columns[0], len(self.leaves), "leaf id")
            paths = np.vstack([self.leaf_paths, np.full(self.depth, -1, np.int32)])
            return paths.take(columns[0].astype(np.intp, copy=False), axis=0)
        if len(columns) != self.depth:
            raise InputError(
                f"Labels have shape {(len(columns[0]), len(columns))}. Pass one leaf id per image, or "
                f"{self.depth} class ids, one per level. For one-hot rows, pass labels.argmax(axis=1)."
            )
        for level, name in enumerate(self.level_names):
            _check_range(columns[level], int(self.leaf_paths[:, level].max()) + 1, f"{name} id")
        ids = np.stack(columns, axis=1, dtype=np.int32, casting="unsafe")
        if paths_only:
            self._check_edges(ids)
        return ids

    def _split_columns(self, labels: Any) -> list[Any]:
        """Returns one column of labels, or one per level. Pandas columns stay as they are, for speed."""
        if isinstance(labels, Mapping | pd.DataFrame):
            if missing := [name for name in self.level_names if name not in labels]:
                raise InputError(f"The labels lack the levels {missing}; they have {list(labels)}.")
            by_level = [self._split_columns(labels[name]) for name in self.level_names]
            if any(len(level) != 1 or len(level[0]) != len(by_level[0][0]) for level in by_level):
                raise InputError("Labels by level need one class id or name per image at every level.")
            return [level[0] for level in by_level]
        if isinstance(labels, pd.Series) and isinstance(labels.dtype, pd.StringDtype):
            return [labels.array]
        if isinstance(labels, list | tuple) and labels:
            if isinstance(labels[0], list | tuple):
                return _transpose_rows(labels)
            if isinstance(labels[0], str):
                return [np.array(labels, dtype=object)]
        table = np.asarray(labels)
        if table.ndim not in (1, 2) or table.shape[1:] == (0,):
            raise InputError(f"Labels must hold one entry or one row per image, not shape {table.shape}.")
        if table.ndim == 1 and len(table) and isinstance(table[0], list | tuple):
            return _transpose_rows(table.tolist())
        return [table] if table.ndim == 1 else list(table.T)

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

    def _encode_names(self, columns: list[Any], paths_only: bool) -> np.ndarray:
        # Each distinct label is looked up once.
        codes = np.zeros(len(columns[0]), np.int64)
        spelled = []
        for column in columns:
            column_codes, values = pd.factorize(column)
            spelled.append((column_codes, np.array([*map(_decode_label, values), ""], dtype=object)))
            codes = pd.factorize(codes * (len(values) + 1) + column_codes + 1)[0]
        # Codes count up in order of first appearance.
        first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        distinct = zip(*(texts[column_codes[first_rows]] for column_codes, texts in spelled), strict=True)
        ids = np.full((len(first_rows), self.depth), -1, np.int32)
        problems: list[str] = []
        for code, (row, names) in enumerate(zip(first_rows, distinct, strict=True)):
            try:
                hint = len(problems) < 20
                if len(names) == 1:
                    found = self._find_text(names[0], paths_only, hint)
                else:
                    found = self._find_row(names, paths_only, hint)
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
            by_name.setdefault(fold_name(path[-1]), {})[path] = node_ids
        return by_name

    @cached_property
    def _unique_names(self) -> dict[tuple[int, str], int]:
        """The class id by path length and name, where no other class of the level has that name."""
        found: dict[tuple[int, str], set[int]] = {}
        for nodes in self._nodes_by_name.values():
            for path, ids in nodes.items():
                found.setdefault((len(path), path[-1]), set()).add(ids[-1])
        return {key: min(ids) for key, ids in found.items() if len(ids) == 1}

    def _find_endings(self, names: NamePath, length: int | None = None) -> dict[NamePath, IdPath]:
        """Finds the nodes whose path ends with `names`: exactly, or else once folded."""
        folded = tuple(map(fold_name, names))
        matches = {
            path: ids
            for path, ids in self._nodes_by_name.get(folded[-1], {}).items()
            if length in (None, len(path)) and tuple(map(fold_name, path[-len(names) :])) == folded
        }
        return {path: ids for path, ids in matches.items() if path[-len(names) :] == names} or matches

    def find(self, label: str, hint: bool = True) -> IdPath:
        """Returns the class ids of the node that a name, or the end of a path such as `a > b`, picks."""
        if not label:
            return ()
        names = tuple(name.strip() for name in label.split(">"))
        for matches in (self._find_endings((label,)), self._find_endings(names, len(names))):
            if matches:
                return self._pick_one(label, matches, hint)
        return self._pick_one(label, self._find_endings(names), hint)

    def _find_text(self, label: str, paths_only: bool, hint: bool) -> IdPath:
        try:
            return self.find(label, hint)
        except InputError:
            if paths_only or ">" not in label:
                raise
            return self._find_row(tuple(name.strip() for name in label.split(">")), paths_only, hint)

    def _find_row(self, names: NamePath, paths_only: bool, hint: bool) -> IdPath:
        while names and not names[-1]:
            names = names[:-1]
        if not names:
            return ()
        if paths_only:
            known = tuple(dropwhile(lambda name: not name, names))
            return self._pick_one(join_path(known), self._find_endings(known, len(names)), hint)
        ids = []
        for length, name in enumerate(names, start=1):
            if (length, name) in self._unique_names:
                ids.append(self._unique_names[length, name])
                continue
            # A predicted name need not lie under the name above it, which then only breaks ties.
            candidates = (self._find_endings(names[start:length], length) for start in range(length))
            ids.append(self._pick_one(name, next(filter(None, candidates), {}), hint)[-1] if name else -1)
        return tuple(ids)

    def _pick_one(self, label: str, matches: dict[NamePath, IdPath], hint: bool) -> IdPath:
        if not matches:
            known = (path[-1] for nodes in self._nodes_by_name.values() for path in nodes)
            guess = nearest(label.rpartition(">")[2].strip(), known) if hint else None
            places = [join_path(path) for path in self._find_endings((guess,))] if guess else []
            nearby = f"; the nearest is {places[0]!r}" if places else ""
            raise InputError(f"{label!r} is not in the taxonomy{nearby}")
        deepest = max(matches, key=len)
        if all(deepest[: len(path)] == path for path in matches):
            return matches[deepest]  # A node named like its parent, as in bird > bird.
        if len({(len(ids), ids[-1]) for ids in matches.values()}) == 1:
            # One class with several parents: the levels at which its paths differ are unknown.
            return tuple(ids[0] if len(set(ids)) == 1 else -1 for ids in zip(*matches.values(), strict=True))
        choices: Sequence[str] = [repr(join_path(path)) for path in matches]
        raise InputError(f"{label!r} is ambiguous; write {listed(choices, most=5, separator=' or ')}")


def _transpose_rows(rows: Sequence[Sequence[Any]]) -> list[np.ndarray]:
    """Turns rows of names or ids into columns; short rows end in unknowns."""
    if not all(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, rows))):
        raise InputError("Labels mix paths with single entries. Write every label as a path, or none.")
    width = max(1, max(map(len, rows)))
    named = any(isinstance(entry, str) for row in rows for entry in row)
    unknown, dtype = ("", object) if named else (-1, None)
    return [np.array([row[at] if at < len(row) else unknown for row in rows], dtype) for at in range(width)]


def _decode_label(value: object) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _check_range(ids: np.ndarray, count: int, kind: str) -> None:
    if len(ids) and (ids.min() < -1 or ids.max() >= count):
        row = int(((ids < -1) | (ids >= count)).argmax())
        raise InputError(
            f"Label {ids[row]} (row {row}) is out of range: a {kind} is 0 to {count - 1}, or -1 if unknown."
        )
