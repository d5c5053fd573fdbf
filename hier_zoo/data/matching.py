"""Finding the class that a chain of folder names, or the label cells of a row, stands for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hier_zoo.errors import InputError, listed, nearest
from hier_zoo.taxonomy import Taxonomy, scientific
from hier_zoo.taxonomy.names import NamePath, drop_leading_number, fold_name, join_path
from hier_zoo.taxonomy.readers.biology import holds_species

_COMPARISONS_FOR_HINTS = 200_000
_MOST_LISTED = 1000


@dataclass(frozen=True)
class Label:
    """Names from coarse to fine, with where they stand. `depth` is the last one's level from 1, if known."""

    names: NamePath
    place: str
    depth: int | None = None


class Matcher:
    """Matches names as `Taxonomy.encode` does, and also as file systems and biologists spell them."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy
        self.leaves = set(taxonomy.leaves)
        self._paths = dict.fromkeys(leaf[: end + 1] for leaf in taxonomy.leaves for end in range(len(leaf)))
        self._nodes: dict[str, list[NamePath]] = {}
        for path in self._paths:
            self._nodes.setdefault(path[-1], []).append(path)
        self._is_latin = scientific.are_binomials([leaf[-1] for leaf in taxonomy.leaves])
        self._is_biology = self._is_latin or any(map(holds_species, taxonomy.level_names))
        self._folded = self._index_names(fold_name)
        self._plain = self._index_names(_fold_plainly)
        self._unnumbered = self._index_names(lambda name: _fold_plainly(drop_leading_number(name)))
        self._unauthored = self._index_names(_fold_species) if self._is_biology else {}
        self._by_genus = self._index_names(lambda name: fold_name(name.split()[0]) if " " in name else "")
        self._hints_left = max(20, _COMPARISONS_FOR_HINTS // len(self._nodes))

    def _index_names(self, fold: Callable[[str], str]) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self._nodes:
            index.setdefault(fold(name), []).append(name)
        return index

    def find_spellings(self, name: str) -> list[str]:
        """Returns the taxonomy's names that `name` may mean."""
        # A number is dropped from one side only, so that "3 Series" never matches "5 Series".
        return (
            self._folded.get(fold_name(name))
            or self._plain.get(_fold_plainly(name))
            or self._plain.get(_fold_plainly(drop_leading_number(name)))
            or self._unnumbered.get(_fold_plainly(name))
            or self._unauthored.get(_fold_species(name), [])
        )

    def find_nodes(self, name: str) -> list[NamePath]:
        return [path for spelling in self.find_spellings(name) for path in self._nodes[spelling]]

    def interpret_name(self, name: str) -> NamePath:
        """Returns `name`, or what a biologist means: a genus and epithet, a coarser class, or nothing."""
        is_doubted = name.endswith("?") and fold_name(name) not in self._folded
        if not self._is_biology or (self.find_spellings(name) and not is_doubted):
            return (name,)
        if scientific.is_unidentified(name):
            return ()
        spaced = name.replace("_", " ")
        genus = scientific.find_open_genus(spaced) or (name if self._is_latin and name.isalpha() else None)
        if genus and self.find_spellings(genus):
            return (genus,)
        if genus:
            members = self._by_genus.get(fold_name(genus), [])
            parents = {path[:-1] for member in members for path in self._nodes[member]}
            if len(parents) == 1 and () not in parents:
                return parents.pop()
        words = tuple(scientific.drop_authority(spaced).split())
        if len(words) == 2:
            genera = [self.find_spellings(words[0])]
            if any(
                path[-1].islower() and _lies_under(path[-2:], genera) for path in self.find_nodes(words[1])
            ):
                return words
        return (name,)

    def encode(self, labels: Sequence[Label], heading: str, advice: str, folders: bool = False) -> np.ndarray:
        """Returns class ids per label, or raises one error that lists every label without a single class."""
        paths: list[NamePath] = []
        problems = []
        shared = {}
        for number, label in enumerate(labels):
            try:
                found = self._find_candidates(label, folders)
                if len(found) > 1:
                    shared[number] = self._encode_shared(label, found)
                paths.append(found[0])
            except InputError as error:
                problems.append(f"{label.place}: {error}")
        if problems:
            raise InputError(f"{heading}:\n  " + listed(problems, _MOST_LISTED, "\n  ") + f"\n{advice}")
        ids = self.taxonomy.encode([path + ("",) * (self.taxonomy.depth - len(path)) for path in paths])
        for number, class_ids in shared.items():
            ids[number] = class_ids
        return ids

    def _find_candidates(self, label: Label, folders: bool) -> list[NamePath]:
        """Finds the classes that a label may mean.

        Folders that name no class may stand above any class (2024/robin) or below a leaf (robin/2024).
        """
        if not label.names or (label.names in self._paths and label.depth == len(label.names)):
            return [label.names]
        meant = self._interpret_names(label.names)
        if meant != label.names and (meant or not folders):
            return self._find_candidates(Label(meant, label.place), folders)
        known = [name for name in label.names if self.find_spellings(name)]
        unknown = [name for name in label.names if name not in known]
        if not known or (unknown and not folders):
            raise self._refuse_name(unknown[-1])
        *above, last = known
        named = self.find_nodes(last)
        ancestors = [self.find_spellings(name) for name in above]
        found = [path for path in named if _lies_under(path, ancestors)]
        if not found and self._is_biology and last in above:  # The genus, written again as the species.
            return self._find_candidates(Label(tuple(above), label.place), folders)
        if not found:
            actual = listed([repr(join_path(path)) for path in named], most=3)
            raise InputError(f"{last!r} is not under {join_path(above)!r}, but at {actual}")
        if label.names[-1] != last:
            found = [path for path in found if path in self.leaves]
            if not found:
                raise self._refuse_name(label.names[-1])
        # Each of these only breaks ties.
        found = [path for path in found if len(path) == label.depth] or found
        found = [path for path in found if above and len(path) == len(known)] or found
        found = [path for path in found if path[-1] == last] or found
        return [path for path in found if set(above) <= set(path)] or found

    def _interpret_names(self, names: NamePath) -> NamePath:
        meant: NamePath = ()
        for name in names:
            steps = self.interpret_name(name)
            # `Canis, Canis sp.` names the genus twice.
            meant += steps if steps == (name,) else tuple(step for step in steps if step not in meant)
        return meant

    def _encode_shared(self, label: Label, found: list[NamePath]) -> np.ndarray:
        """Returns the ids of a class with several parents, or of a node named like its parent."""
        ending = found[0]
        while ending and any(path[-len(ending) :] != ending for path in found):
            ending = ending[1:]
        if ending:
            with suppress(InputError):
                return self.taxonomy.encode([join_path(ending)])[0]
        choices = listed([repr(join_path(path)) for path in found], most=5, separator=" or ")
        raise InputError(f"{label.names[-1]!r} is ambiguous; it could be {choices}")

    def _refuse_name(self, name: str) -> InputError:
        self._hints_left -= 1
        guess = nearest(drop_leading_number(name), self._nodes) if self._hints_left >= 0 else None
        hint = f"; the nearest is {guess!r}" if guess else ""
        return InputError(f"{name!r} is not in the taxonomy{hint}")


def _lies_under(path: NamePath, ancestors: list[list[str]]) -> bool:
    """Tells whether each ancestor, in one of its spellings, is on the path in turn. Levels may be skipped."""
    steps = iter(path[:-1])
    return all(any(step in spellings for step in steps) for spellings in ancestors)


def _fold_plainly(name: str) -> str:
    return fold_name(name, punctuation=True)


def _fold_species(name: str) -> str:
    return _fold_plainly(scientific.drop_authority(name))
