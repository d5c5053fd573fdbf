"""Finding the files that the cells of a table name, as people write them."""

import os
import re
import unicodedata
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

    def locate(self, cells: Iterable[str]) -> list[str]:
        """Returns a path for each cell. One that is not found stays as written, to be reported later."""
        cells = list(cells)
        paths = {cell: _fold_path(read_path(cell)) for cell in cells if not self.exists(cell)}
        found = {cell: self._by_path.get(path, []) for cell, path in paths.items()}
        # A relative path is looked for in other folders only if none holds as it is. Otherwise a
        # deleted photo could be replaced by its namesake.
        search_all = len(paths) == len(set(cells)) and not any(found.values())
        folders = (
            {name for cell in cells for name in _fold_path(read_path(cell)).split("/")[:-1]}
            if paths
            else set()
        )
        for cell, path in paths.items():
            if is_address(cell) or (search_all and PureWindowsPath(path).anchor):
                found[cell] = self._find_by_ending(path, folders)
            elif search_all:
                found[cell] = self._by_ending.get(path, [])
        self._refuse_doubts(found, paths)
        files = {cell: matches[0] for cell, matches in found.items() if matches}
        return [
            files.get(cell) or (cell if cell in paths and is_address(cell) else self._join(cell))
            for cell in cells
        ]

    def _find_by_ending(self, path: str, folders: set[str]) -> list[str]:
        """Finds a path from another computer by its longest ending.

        A namesake in another of the table's `folders` is another photo.
        """
        for ending in _list_endings(path):
            files = self._by_path.get(ending) or self._by_ending.get(ending, [])
            depth = ending.count("/")
            if files and ending not in self._by_path:
                files = [file for file in files if _fold_path(Path(file).parents[depth].name) not in folders]
            if files:
                return files
        return []

    def _refuse_doubts(self, found: dict[str, list[str]], paths: dict[str, str]) -> None:
        owners: dict[str, str] = {}
        for cell, matches in found.items():
            if len(matches) > 1:
                raise InputError(
                    f"The image {cell!r} could be {listed(matches, most=3, separator=' or ')}. "
                    f"Name the images' folder with {option('path')}, or write its path from {self.root}."
                )
            for file in matches:
                owner = owners.setdefault(file, cell)
                if paths[owner] != paths[cell] and "/" in paths[cell]:
                    raise InputError(
                        f"Both {owner!r} and {cell!r} could be {file}. Write their paths from {self.root}."
                    )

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
