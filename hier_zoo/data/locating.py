"""Finding the files that the cells of a table name, as people write them."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from hier_zoo.data.images import walk_images
from hier_zoo.errors import InputError, listed, option

_ADDRESS = re.compile(r"[a-zA-Z][a-zA-Z\d]+:/(/[^?#]*)")


def is_address(cell: str) -> bool:
    return bool(_ADDRESS.match(cell))


def read_path(cell: str) -> str:
    """Returns a cell as a path with slashes. An address gives its host and path, as if from the root."""
    if address := _ADDRESS.match(cell):
        return unquote(address[1])
    return cell.replace("\\", "/").removeprefix("./")


class Locator:
    """Resolves paths against `root`, despite backslashes, letter case and a missing extension."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def _join(self, cell: str) -> str:
        return os.path.join(self.root, os.path.expanduser(read_path(cell)))  # noqa: PTH111, PTH118

    def exists(self, cell: str) -> bool:
        return os.path.isfile(self._join(cell))  # noqa: PTH113

    def has_name(self, cell: str) -> bool:
        """Tells whether a photo in any folder below the root has the cell's file name."""
        return _fold_path(read_path(cell)).rpartition("/")[2] in self._by_ending

    def locate(self, cells: Iterable[str]) -> list[str]:
        """Returns a path for each cell. One that is not found stays as written, to be reported later."""
        cells = list(cells)
        files = {cell: self._join(cell) for cell in cells}
        missing = [cell for cell, file in files.items() if not os.path.isfile(file)]  # noqa: PTH113
        files |= {cell: cell for cell in missing if is_address(cell)}
        for cell, matches in self._search(missing, list(files)).items():
            if len(matches) > 1:
                raise InputError(
                    f"The image {cell!r} could be {listed(matches, most=3, separator=' or ')}. "
                    f"Name the images' folder with {option('path')}, or write its path from {self.root}."
                )
            if matches:
                files[cell] = matches[0]
        return [files[cell] for cell in cells]

    def _search(self, missing: list[str], cells: list[str]) -> dict[str, list[str]]:
        """Returns the files that each of the `missing` cells may mean."""
        paths = {cell: _fold_path(read_path(cell)) for cell in cells} if missing else {}
        found = {cell: self._by_path.get(paths[cell], []) for cell in missing}
        # Other folders are searched for a path only if none holds as it is. Otherwise a deleted
        # photo could be replaced by its namesake.
        search_all = len(missing) == len(cells) and not any(found.values())
        sharers = Counter(ending for path in set(paths.values()) for ending in _list_endings(path))
        names_repeat = any(count > 1 for ending, count in sharers.items() if "/" not in ending)
        for cell in missing:
            if is_address(cell) or (search_all and PureWindowsPath(paths[cell]).anchor):
                own_endings = [ending for ending in _list_endings(paths[cell]) if sharers[ending] == 1]
                found[cell] = self._find_by_ending(own_endings, names_repeat)
            elif search_all:
                found[cell] = self._by_ending.get(paths[cell], [])
        return found

    def _find_by_ending(self, endings: list[str], names_repeat: bool) -> list[str]:
        """Finds a path from another computer by its longest ending. If names repeat, one is not enough."""
        for ending in endings:
            if ending in self._by_path:
                return self._by_path[ending]
            if ending in self._by_ending and ("/" in ending or not names_repeat):
                return self._by_ending[ending]
        return []

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for folder, names in walk_images(self.root):
            above = "".join(f"{part}/" for part in folder.relative_to(self.root).parts)
            for name in names:
                for spelling in {name, name.rpartition(".")[0] or name}:
                    index.setdefault(_fold_path(above + spelling), []).append(f"{folder}{os.sep}{name}")
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path, files in self._by_path.items():
            for ending in _list_endings(path):
                index.setdefault(ending, []).extend(files)
        return index


def _fold_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _list_endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
