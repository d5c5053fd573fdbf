"""A taxonomy's classes as nodes that know their names, for comparing one tree with another."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from hier_zoo.taxonomy.names import NamePath, fold_name, join_path
from hier_zoo.taxonomy.tree import Taxonomy

Node = tuple[int, int]  # A level and a class id.


class Nodes:
    """Every class of a taxonomy, coarsest first.

    Attributes:
        paths: Each node's name path. A class with several parents has its first.
        parents: Each node's parents. The top level's have none.
    """

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy
        self.paths: dict[Node, NamePath] = {}
        self.parents: dict[Node, set[Node]] = {}
        for level in range(taxonomy.depth):
            ids, first_leaves = np.unique(taxonomy.leaf_paths[:, level], return_index=True)
            for number, leaf in zip(ids[ids >= 0].tolist(), first_leaves[ids >= 0], strict=True):
                self.paths[level, number] = taxonomy.leaves[leaf][: level + 1]
                above = taxonomy.parents[level][number].tolist() if level else []
                self.parents[level, number] = {(level - 1, parent) for parent in above}

    def describe(self, node: Node) -> str:
        return join_path(self.paths[node])

    def find(self, text: str) -> list[Node]:
        """Returns the node whose whole path `text` is, or else those whose path ends in it."""
        whole_name = self._by_name.get(fold_name(text), [])
        names = [fold_name(name.strip()) for name in text.split(">")]
        endings = [
            node
            for node in self._by_name.get(names[-1], [])
            if list(map(fold_name, self.paths[node][-len(names) :])) == names
        ]
        whole_path = [node for node in endings if len(self.paths[node]) == len(names)]
        return whole_path or whole_name or endings

    def list_by_slot(self, level: int) -> list[Node]:
        """Returns the node that each of a level's slots stands for: a class, or a leaf from higher up."""
        _, leaves = np.unique(self.taxonomy.leaf_slots[:, level], return_index=True)
        own_levels = [min(level, len(self.taxonomy.leaves[leaf]) - 1) for leaf in leaves]
        return list(zip(own_levels, self.taxonomy.leaf_paths[leaves, own_levels].tolist(), strict=True))

    @cached_property
    def _by_name(self) -> dict[str, list[Node]]:
        by_name = defaultdict(list)
        for node, path in self.paths.items():
            by_name[fold_name(path[-1])].append(node)
        return dict(by_name)
