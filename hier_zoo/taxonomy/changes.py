"""What became of each class between an earlier taxonomy and a new one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hier_zoo.errors import InputError, listed, option
from hier_zoo.taxonomy.names import NamePath, fold_name
from hier_zoo.taxonomy.nodes import Node, Nodes
from hier_zoo.taxonomy.renames import NONE, Rename, read_renames
from hier_zoo.taxonomy.tree import Taxonomy

MOST_NAMED = 20


@dataclass(frozen=True)
class Changes:
    """Two trees, and in `origins` the old node that each kept node of the new one continues."""

    old: Nodes
    new: Nodes
    origins: dict[Node, Node]

    @cached_property
    def old_levels(self) -> list[int | None]:
        """For each new level, the old one that it continues: the same, unless the depth has changed."""
        depth = self.new.taxonomy.depth
        if depth == self.old.taxonomy.depth:
            return list(range(depth))
        levels: list[int | None] = [None] * depth
        votes = Counter((new[0], old[0]) for new, old in self.origins.items())
        for (new_level, old_level), _ in votes.most_common():
            if levels[new_level] is None and old_level not in levels:
                levels[new_level] = old_level
        return levels

    def map_slots(self, level: int) -> np.ndarray:
        """Gives each slot of a new level its slot in the old level that it continues, or -1."""
        old_level = self.old_levels[level]
        old_nodes = [] if old_level is None else self.old.list_by_slot(old_level)
        old_slots: dict[Node | None, int] = {node: slot for slot, node in enumerate(old_nodes)}
        return np.array([old_slots.get(self.origins.get(node), -1) for node in self.new.list_by_slot(level)])

    def describe(self) -> str:
        """Counts the kept classes, and names those that are new, removed, moved or renamed."""
        old, new, continued = self.old, self.new, set(self.origins.values())
        moved, renamed = [], []
        for node, origin in sorted(self.origins.items()):
            change = f"{old.describe(origin)} -> {new.describe(node)}"
            if {self.origins.get(parent) for parent in new.parents[node]} != old.parents[origin]:
                moved.append(change)
            if fold_name(old.paths[origin][-1]) != fold_name(new.paths[node][-1]):
                renamed.append(change)
        kinds = {
            "new": [new.describe(node) for node in new.paths if node not in self.origins],
            "removed": [old.describe(node) for node in old.paths if node not in continued],
            "moved": moved,
            "renamed": renamed,
        }
        counts = ", ".join(f"{len(items):,} {kind}" for kind, items in kinds.items())
        lines = [f"Classes of all levels: {len(self.origins):,} kept, {counts}."]
        for kind, items in kinds.items():
            if items:
                lines.append(f"  {kind.title()}:\n    " + listed(items, MOST_NAMED, "\n    "))
        return "\n".join(lines)


def compare_trees(earlier: Taxonomy, taxonomy: Taxonomy, renames: Any = None) -> Changes:
    """Matches classes by `renames`, then by name, and those that share a name by their parents."""
    old, new = Nodes(earlier), Nodes(taxonomy)
    pairs = read_renames(renames, old, new)
    stated_old, stated_new = ({pair[side] for pair in pairs} for side in (0, 1))
    origins = _follow_renames(pairs, old, new)
    settled = set(origins) | {node for origin, node in pairs if origin is None}

    # A class that others were merged into keeps its own past, so these matches may replace a rename's.
    old_by_name = _group(old.paths, lambda node: _identify(old.paths[node]))
    for name, nodes in _group(new.paths, lambda node: _identify(new.paths[node])).items():
        namesakes = old_by_name.get(name, [])
        is_unique = len(nodes) == len(namesakes) == 1
        if is_unique and namesakes[0] not in stated_old and (None, nodes[0]) not in pairs:
            origins[nodes[0]] = namesakes[0]

    free_old = [node for node in old.paths if node not in stated_old]
    for spell in (str, fold_name):  # Siblings may differ in letter case alone.
        _match_by_parents(old, new, free_old, [n for n in new.paths if n not in settled], origins, spell)
    continued = set(origins.values())
    left_old = [node for node in free_old if node not in continued]
    left_new = [node for node in new.paths if node not in origins and node not in stated_new]
    _refuse_doubts(old, new, left_old, left_new)
    return Changes(old, new, origins)


def _follow_renames(pairs: Sequence[Rename], old: Nodes, new: Nodes) -> dict[Node, Node]:
    """Gives each renamed node its origin. Of several merged ones, its namesake or else the first counts."""
    origins: dict[Node, Node] = {}
    for origin, node in pairs:
        if origin and node and (node not in origins or old.paths[origin][-1] == new.paths[node][-1]):
            origins[node] = origin
    return origins


def _identify(path: NamePath) -> tuple[str, int]:
    """Returns a class's name and how often its path has it, which tells a species from its genus."""
    names = [fold_name(name) for name in path]
    return names[-1], names.count(names[-1])


def _group(nodes: Iterable[Node], key: Callable[[Node], Hashable]) -> dict[Hashable, list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[key(node)].append(node)
    return dict(groups)


def _match_by_parents(
    old: Nodes,
    new: Nodes,
    old_nodes: Sequence[Node],
    new_nodes: Sequence[Node],
    origins: dict[Node, Node],
    spell: Callable[[str], str],
) -> None:
    """Adds to `origins` the nodes that have the same name under the same parents, from the top down."""
    continued = set(origins.values())
    unmatched = [node for node in old_nodes if node not in continued]
    by_place = _group(unmatched, lambda node: (frozenset(old.parents[node]), spell(old.paths[node][-1])))
    for node in new_nodes:
        place = frozenset(map(origins.get, new.parents[node])), spell(new.paths[node][-1])
        if node not in origins and len(by_place.get(place, [])) == 1:
            [origins[node]] = by_place.pop(place)


def _refuse_doubts(old: Nodes, new: Nodes, left_old: Sequence[Node], left_new: Sequence[Node]) -> None:
    """Raises if a name is left over in both trees, which only happens where several classes have it."""
    old_by_name = _group(left_old, lambda node: _identify(old.paths[node]))
    doubts = []
    for name, nodes in _group(left_new, lambda node: _identify(new.paths[node])).items():
        if name in old_by_name:
            doubts.append((list(map(old.describe, old_by_name[name])), list(map(new.describe, nodes))))
    if doubts:
        lines = [
            f"earlier {listed(before, 5, ' or ')}; now {listed(now, 5, ' or ')}" for before, now in doubts
        ]
        before, now = doubts[0]
        raise InputError(
            "These names could mean more than one class:\n  " + listed(lines, MOST_NAMED, "\n  ") + "\n"
            f"Say which in {option('renames')}, a table with the columns old and new, in a row such as "
            f"{before[0]!r} and {now[0]!r}. For a class that is gone, write {NONE} as its new name."
        )
