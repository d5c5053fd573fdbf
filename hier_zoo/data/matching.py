"""Finding the class that a chain of folder names, or the label cells of a row, stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from hier_zoo.errors import InputError, listed, nearest
from hier_zoo.taxonomy import Taxonomy, scientific
from hier_zoo.taxonomy.labels import PATH_SEPARATOR, NamePath, loose
from hier_zoo.taxonomy.readers.headings import holds_species

_NUMBER_PREFIX = re.compile(r"^(\d+|n\d{8})[\s._-]+(?=.)")
# What a folder name cannot hold, and what people write in its place or leave out.
_PUNCTUATION = re.compile(r"""[/\\:*?"<>|,'’-]|\.$""")
_COMPARISONS_FOR_HINTS = 200_000
_MOST_LISTED = 1000


@dataclass(frozen=True)
class Label:
    """Names from coarse to fine, with where they stand. `depth` is the last one's level from 1, if known."""

    names: NamePath
    place: str
    depth: int | None = None


class Matcher:
    """Matches names as `Taxonomy.encode` does, and also as file systems force them to be spelled."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy
        self._nodes: dict[str, list[NamePath]] = {}
        self._paths = dict.fromkeys(leaf[: end + 1] for leaf in taxonomy.leaves for end in range(len(leaf)))
        for path in self._paths:
            self._nodes.setdefault(path[-1], []).append(path)
        self._leaves = set(taxonomy.leaves)
        self._loose: dict[str, list[str]] = {}
        self._plain: dict[str, list[str]] = {}
        self._unnumbered: dict[str, list[str]] = {}
        self._unauthored: dict[str, list[str]] = {}
        self._genus_parents: dict[str, set[NamePath]] = {}
        is_biology = any(
            holds_species(pd.Series(names, name=level)) for level, names in taxonomy.classes.items()
        )
        for name, paths in self._nodes.items():
            if is_biology:
                self._unauthored.setdefault(_plain(scientific.without_authority(name)), []).append(name)
            if " " in name:
                genus = self._genus_parents.setdefault(loose(name.partition(" ")[0]), set())
                genus.update(path[:-1] for path in paths)
            self._loose.setdefault(loose(name), []).append(name)
            self._plain.setdefault(_plain(name), []).append(name)
            self._unnumbered.setdefault(_plain(_NUMBER_PREFIX.sub("", name)), []).append(name)
        self._hints_left = max(20, _COMPARISONS_FOR_HINTS // len(self._nodes))

    def spellings(self, name: str) -> list[str]:
        """The taxonomy's names that `name` may mean."""
        # A number is dropped from one side only, so that "3 Series" never matches "5 Series".
        return (
            self._loose.get(loose(name))
            or self._plain.get(_plain(name))
            or self._plain.get(_plain(_NUMBER_PREFIX.sub("", name)))
            or self._unnumbered.get(_plain(name))
            or self._unauthored.get(_plain(scientific.without_authority(name)), [])
        )

    def steps(self, name: str) -> NamePath:
        """`name`, or what a biologist means by it: a genus and an epithet, a coarser class, or nothing."""
        is_doubted = self._unauthored and name.endswith("?") and loose(name) not in self._loose
        if self.spellings(name) and not is_doubted:
            return (name,)
        if scientific.is_unidentified(name):
            return ()
        spaced = name.replace("_", " ")
        if genus := scientific.sure_genus(spaced):
            parents = self._genus_parents.get(loose(genus), set())
            if self.spellings(genus) or (len(parents) == 1 and () not in parents):
                return (genus,) if self.spellings(genus) else min(parents)[-1:]
        binomial = tuple(scientific.without_authority(spaced).split())
        children = self.nodes(binomial[-1]) if len(binomial) == 2 else []
        is_path = any(
            path[-1].islower() and _lies_under(path[-2:], [self.spellings(binomial[0])]) for path in children
        )
        return binomial if is_path else (name,)

    def nodes(self, name: str) -> list[NamePath]:
        return [path for spelling in self.spellings(name) for path in self._nodes[spelling]]

    def encode(self, labels: Sequence[Label], heading: str, advice: str, folders: bool = False) -> np.ndarray:
        """Class ids per label, or one error that lists every label that names no single class."""
        paths: list[NamePath] = []
        problems = []
        shared = {}
        for number, label in enumerate(labels):
            try:
                found = self._candidates(label, folders)
                if len(found) > 1:
                    shared[number] = self._one_class(label, found)
                paths.append(found[0])
            except InputError as error:
                problems.append(f"{label.place}: {error}")
        if problems:
            raise InputError(f"{heading}:\n  " + listed(problems, _MOST_LISTED, "\n  ") + f"\n{advice}")
        ids = self.taxonomy.encode([path + ("",) * (self.taxonomy.depth - len(path)) for path in paths])
        for number, class_ids in shared.items():
            ids[number] = class_ids
        return ids

    def _candidates(self, label: Label, folders: bool) -> list[NamePath]:
        """Folders that name no class may stand above any class (2024/robin) or below a leaf (robin/2024)."""
        if not label.names or (label.names in self._paths and label.depth == len(label.names)):
            return [label.names]
        names = tuple(name for name, _ in groupby(step for name in label.names for step in self.steps(name)))
        if any(self.steps(name) != (name,) for name in label.names) and (names or not folders):
            return self._candidates(Label(names, label.place), folders)
        known = [name for name in label.names if self.spellings(name)]
        unknown = [name for name in label.names if name not in known]
        if not known or (unknown and not folders):
            raise self._not_found(unknown[-1])
        *above, last = known
        named = self.nodes(last)
        ancestors = [self.spellings(name) for name in above]
        found = [path for path in named if _lies_under(path, ancestors)]
        if not found:
            actual = listed([repr(PATH_SEPARATOR.join(path)) for path in named], most=3)
            raise InputError(f"{last!r} is not under {PATH_SEPARATOR.join(above)!r}, but at {actual}")
        if label.names[-1] != last:
            found = [path for path in found if path in self._leaves]
            if not found:
                raise self._not_found(label.names[-1])
        found = [path for path in found if len(path) == label.depth] or found
        if above:
            found = [path for path in found if len(path) == len(known)] or found
        found = [path for path in found if path[-1] == last] or found
        return [path for path in found if set(above) <= set(path)] or found

    def _one_class(self, label: Label, found: list[NamePath]) -> np.ndarray:
        """The ids of a class with several parents, or of a node named like its parent."""
        ending = found[0]
        while any(path[-len(ending) :] != ending for path in found) and ending:
            ending = ending[1:]
        try:
            if ending:
                return self.taxonomy.encode([PATH_SEPARATOR.join(ending)])[0]
        except InputError:
            pass
        choices = listed([repr(PATH_SEPARATOR.join(path)) for path in found], most=5, separator=" or ")
        raise InputError(f"{label.names[-1]!r} is ambiguous; it could be {choices}")

    def _not_found(self, name: str) -> InputError:
        self._hints_left -= 1
        guess = nearest(_NUMBER_PREFIX.sub("", name), self._nodes) if self._hints_left >= 0 else None
        return InputError(
            f"{name!r} is not in the taxonomy" + (f"; the nearest is {guess!r}" if guess else "")
        )


def _lies_under(path: NamePath, ancestors: list[list[str]]) -> bool:
    """Whether each ancestor, in one of its spellings, is on the path in turn. Levels may be skipped."""
    steps = iter(path[:-1])
    return all(any(step in spellings for step in steps) for spellings in ancestors)


def _plain(name: str) -> str:
    return _PUNCTUATION.sub("", loose(name)) or name
