"""The `Taxonomy` type.

Three numberings are derived from one table, `leaf_paths`:

- A *leaf id* numbers a whole path from the top level to a leaf.
- A *class id* numbers a class within its level. -1 means none: unknown, or below a leaf.
- A *slot* numbers a model's outputs at a level: the level's classes, then one slot for each leaf
  that ended higher up. In a tree of even depth, slots and class ids are the same.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from importlib import resources
from itertools import chain
from typing import Any, Self

import numpy as np

from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike
from hier_zoo.taxonomy import display
from hier_zoo.taxonomy.labels import LabelIndex
from hier_zoo.taxonomy.names import NamePath
from hier_zoo.taxonomy.readers import read_file
from hier_zoo.taxonomy.readers.reading import MAX_DEPTH, Reading, check_size

BUILTIN = ("fashion_mnist", "cifar10", "cifar100", "cub200", "stanford_cars")


class Taxonomy:
    """An immutable tree of classes, coarsest level first. Branches may differ in length.

    Make one with `from_paths`, `from_file` or `builtin`.

    Attributes:
        level_names: One name per level.
        leaves: Name paths, in leaf-id order.
        leaf_paths: `(num_leaves, depth)` class ids, -1 below a leaf.
        classes: Each level's class names, in id order, by level name.
    """

    def __init__(self, leaves: Iterable[Sequence[str]], leaf_paths: Any, level_names: Sequence[str]) -> None:
        self.leaves = [tuple(path) for path in leaves]
        self.leaf_paths = np.array(leaf_paths, dtype=np.int32)
        self.leaf_paths.flags.writeable = False
        self.level_names = _check_level_names(level_names, self.leaf_paths.shape[1])
        self.classes: dict[str, list[str]] = {}
        for level, name in enumerate(self.level_names):
            ids, first_leaves = np.unique(self.leaf_paths[:, level], return_index=True)
            self.classes[name] = [self.leaves[leaf][level] for leaf in first_leaves[ids >= 0]]

    @classmethod
    def from_paths(
        cls,
        paths: Iterable[Sequence[str]],
        level_names: Sequence[str] | None = None,
        *,
        several_parents: bool = False,
    ) -> Self:
        """Builds a taxonomy from name paths. Leaves keep the order given.

        Repeated paths, and paths that stop at an inner node, add no leaf. A node is its whole
        path, unless `several_parents` makes one class of every name within a level.

        >>> Taxonomy.from_paths([("animal", "pet", "cat"), ("animal", "frog")]).leaf_paths.tolist()
        [[0, 0, 0], [0, 1, -1]]
        """
        unique = list(dict.fromkeys(_check_path(path) for path in paths))
        if not unique:
            raise InputError("A taxonomy needs at least one path, such as ('animal', 'pet', 'cat').")
        if several_parents:
            unique = list(dict.fromkeys(chain(unique, _follow_edges(unique))))
        inner = {path[:length] for path in unique for length in range(1, len(path))}
        leaves = [path for path in unique if path not in inner]
        check_size(leaves=len(leaves))
        depth = max(map(len, leaves))
        ids = np.full((len(leaves), depth), -1)
        for level in range(depth):
            numbers: dict[NamePath, int] = {}
            start = level if several_parents else 0
            ids[:, level] = [
                numbers.setdefault(path[start : level + 1], len(numbers)) if level < len(path) else -1
                for path in leaves
            ]
        if level_names is None:
            level_names = [f"level{number}" for number in range(1, depth + 1)]
        return cls(leaves, ids, level_names)

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        levels: Sequence[str | int] | None = None,
        on_conflict: str = "error",
        form: str | None = None,
        sheet: str | None = None,
    ) -> Self:
        """Reads a taxonomy from a spreadsheet, a text file or JSON.

        A file that leaves a doubt is refused with an `InputError` that names the option to add.
        `hier-zoo taxonomy FILE` shows how a file is understood.

        Args:
            path: A file with a column per level, a path per line, parent-child edges or nested JSON.
            levels: The level columns from coarse to fine, by heading or by number from 1. With
                `form="edges"`: the parent, the child and, if those are ids, the name.
                Default: None, which finds them by their headings and cells.
            on_conflict: What to do with a name under several parents. "majority" keeps the parent
                that most rows give, "separate" makes a class of each path, and "several_parents"
                keeps one class under all of them. Default: "error", which names the rows.
            form: "columns", "outline" (columns in which a blank repeats the cell above), "paths",
                "edges" or "json". Default: None, which lets the content decide.
            sheet: The sheet of a workbook. Default: None, the first visible one with a table.

        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "birds.csv")
        ...     _ = file.write_text("species,family\\nRook,Corvidae\\nJay,Corvidae")
        ...     Taxonomy.from_file(file).leaves
        [('Corvidae', 'Rook'), ('Corvidae', 'Jay')]
        """
        reading = Reading(levels, on_conflict, form)
        read_file(path, sheet, reading)
        reading.warn(path)
        return cls.from_reading(reading)

    @classmethod
    def from_reading(cls, reading: Reading) -> Self:
        """Builds the taxonomy of the paths that a reader found."""
        paths = dict.fromkeys(filter(None, reading.paths))
        several_parents = reading.on_conflict == "several_parents"
        return cls.from_paths(paths, reading.level_names, several_parents=several_parents)

    @classmethod
    def builtin(cls, name: str) -> Self:
        """Returns a tree of the papers, with leaf ids equal to the dataset's labels."""
        if name == "marine_tree":
            raise InputError(
                "Marine-tree's taxonomy may not be redistributed. It comes with your copy of the data: "
                "use hier_zoo.load_dataset('marine_tree', path=...).taxonomy."
            )
        require_known("built-in taxonomy", name, BUILTIN)
        text = resources.files("hier_zoo.taxonomy").joinpath("builtin", f"{name}.csv").read_text("utf-8")
        header, *rows = (line.split(",") for line in text.splitlines())
        depth = len(header) // 2
        return cls([row[:depth] for row in rows], [row[depth:] for row in rows], header[:depth])

    @property
    def depth(self) -> int:
        return len(self.level_names)

    @property
    def num_leaves(self) -> int:
        return len(self.leaves)

    @cached_property
    def class_counts(self) -> list[int]:
        return [len(names) for names in self.classes.values()]

    @cached_property
    def leaf_slots(self) -> np.ndarray:
        """`(num_leaves, depth)` slots: `leaf_paths` with every short branch carried down."""
        slots = self.leaf_paths.copy()
        for level in range(1, self.depth):
            ended = slots[:, level] < 0
            carried = np.unique(slots[ended, level - 1], return_inverse=True)[1]
            slots[ended, level] = self.class_counts[level] + carried
        slots.flags.writeable = False
        return slots

    @cached_property
    def slot_counts(self) -> list[int]:
        """The width of a model's output at each level."""
        return (self.leaf_slots.max(axis=0) + 1).tolist()

    @cached_property
    def parents(self) -> list[np.ndarray]:
        """Per level, `(slots, most parents)`: each slot's parent slots, the first repeated as padding.

        A tree has one column. The top level's parent is 0, the root.
        """
        tables = [np.zeros((self.slot_counts[0], 1), np.int32)]
        for level in range(1, self.depth):
            child, parent = np.unique(self.leaf_slots[:, [level, level - 1]], axis=0).T
            first = np.searchsorted(child, np.arange(self.slot_counts[level]))
            rank = np.arange(len(child)) - first[child]
            table = np.repeat(parent[first, None], rank.max() + 1, axis=1)
            table[child, rank] = parent
            tables.append(table)
        return tables

    @property
    def is_tree(self) -> bool:
        """False if some class has several parents."""
        return all(table.shape[1] == 1 for table in self.parents)

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.leaves, self.leaf_paths, self.level_names)

    def encode(self, labels: Any, *, paths_only: bool = True) -> np.ndarray:
        """Turns labels into `(n, depth)` class ids, with -1 where a level is unknown or absent.

        Labels are leaf ids, `(n, depth)` class ids, names (`"cat"` or `"pet > cat"`), name paths,
        or a table or dict with a column per level. Names match despite case, spaces and
        underscores. Predictions need not follow the edges: pass `paths_only=False` for those.
        """
        return self._index.encode(labels, paths_only)

    def to_slots(self, ids: np.ndarray) -> np.ndarray:
        """Turns `(n, depth)` class ids into slots. -1 then only means unknown."""
        slots = np.array(ids, dtype=np.int32)
        for level in range(1, self.depth):
            if self.slot_counts[level] > self.class_counts[level]:
                slots[:, level] = np.where(
                    slots[:, level] < 0, self.carried_slots(level)[slots[:, level - 1]], slots[:, level]
                )
        return slots

    def carried_slots(self, level: int) -> np.ndarray:
        """Maps each slot one level up, and -1 last, to the slot that carries it down, or -1."""
        table = np.full(self.slot_counts[level - 1] + 1, -1, np.int32)
        first = self.class_counts[level]
        table[self.parents[level][first:, 0]] = np.arange(first, self.slot_counts[level])
        return table

    def to_ids(self, slots: np.ndarray) -> np.ndarray:
        """Turns `(n, depth)` slots into class ids."""
        return np.where(slots < np.array(self.class_counts), slots, -1).astype(np.int32)

    def names(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Turns `(n, depth)` class ids into names by level, with "" for -1."""
        return {
            name: np.array([*classes, ""], dtype=object)[ids[:, level]]
            for level, (name, classes) in enumerate(self.classes.items())
        }

    def truncated(self, depth: int) -> "Taxonomy":
        """Returns the top `depth` levels, with their class ids unchanged."""
        if not 1 <= depth <= self.depth:
            raise InputError(f"depth must be between 1 and {self.depth}, not {depth!r}.")
        ids, first_leaves = np.unique(self.leaf_paths[:, :depth], axis=0, return_index=True)
        # Sorted by the last level's id, so that in an even tree leaf ids equal those ids.
        order = np.argsort(self.leaf_slots[first_leaves, depth - 1], kind="stable")
        leaves = [self.leaves[leaf][:depth] for leaf in first_leaves[order]]
        return Taxonomy(leaves, ids[order], self.level_names[:depth])

    def to_dict(self) -> dict[str, Any]:
        """Returns plain data for JSON; `from_dict` reverses it."""
        return {
            "level_names": list(self.level_names),
            "leaves": [list(path) for path in self.leaves],
            "leaf_paths": self.leaf_paths.tolist(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["leaves"], stored["leaf_paths"], stored["level_names"])

    def show(self, most_lines: int | None = 60) -> str:
        """Draws the tree as text, cut to about `most_lines` lines."""
        return display.draw_text(self._summarise(), self.leaves, most_lines)

    def _summarise(self) -> str:
        levels = ", ".join(f"{name} ({len(classes):,})" for name, classes in self.classes.items())
        return f"Taxonomy with {self.num_leaves:,} leaves: {levels}"

    def __repr__(self) -> str:
        return self.show()

    def _repr_html_(self) -> str:
        return display.draw_html(self._summarise(), self.leaves)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Taxonomy)
            and (self.level_names, self.leaves) == (other.level_names, other.leaves)
            and np.array_equal(self.leaf_paths, other.leaf_paths)
        )

    def __hash__(self) -> int:
        return hash((*self.level_names, self.leaf_paths.tobytes()))


def _check_path(path: Sequence[str]) -> NamePath:
    if isinstance(path, str) or not isinstance(path, Iterable):
        raise InputError(f"A path is a sequence of names, such as ('animal', 'cat'), not {path!r}.")
    names = ["" if name is None or name != name else str(name).strip() for name in path]
    while names and not names[-1]:
        names.pop()
    if not names or "" in names:
        raise InputError(f"The path {tuple(path)!r} has an empty name. Name every level above its last.")
    if len(names) > MAX_DEPTH:
        raise InputError(f"The path to {names[-1]!r} has {len(names)} levels; the limit is {MAX_DEPTH}.")
    return tuple(names)


def _check_level_names(names: Sequence[str], depth: int) -> list[str]:
    if isinstance(names, str) or len(names) != depth:
        raise InputError(f"The taxonomy has {depth} levels, so it needs {depth} level names, not {names!r}.")
    checked = [str(name) for name in names]
    if "" in checked or len(set(checked)) != depth:
        raise InputError(f"Level names must be distinct and not empty: {checked!r}.")
    return checked


def _follow_edges(paths: Sequence[NamePath]) -> list[NamePath]:
    """Returns every path that the edges allow once equal names within a level are one class."""
    children: dict[tuple[int, str], dict[str, None]] = {}
    for path in paths:
        for level in range(1, len(path)):
            children.setdefault((level, path[level - 1]), {})[path[level]] = None
    found: list[NamePath] = []
    stack: list[NamePath] = [(top,) for top in reversed(dict.fromkeys(path[0] for path in paths))]
    while stack:
        path = stack.pop()
        if below := children.get((len(path), path[-1])):
            stack.extend((*path, child) for child in reversed(below))
        else:
            found.append(path)
            check_size(leaves=len(found))
    return found
