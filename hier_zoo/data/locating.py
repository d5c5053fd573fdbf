"""Finding the files that the cells of a table name, as people write them."""

import os
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath

from hier_zoo.data.images import walk_images
from hier_zoo.errors import InputError, listed


class Locator:
    """Resolves paths against `root`, despite backslashes, letter case and a missing extension."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def _as_written(self, cell: str) -> str:
        return os.path.join(self.root, os.path.expanduser(_slashed(cell)))  # noqa: PTH111, PTH118

    def exists(self, cell: str) -> bool:
        return os.path.isfile(self._as_written(cell))  # noqa: PTH113

    def locate(self, cells: Iterable[str]) -> list[str]:
        """A path per cell. One that is not found stays as written, and is later reported as unreadable."""
        cells = list(cells)
        files = [self._as_written(cell) for cell in cells]
        missing = [row for row, cell in enumerate(cells) if not self.exists(cell)]
        found = {row: self._matches(cells[row], anywhere=False) for row in missing}
        # Other folders are searched only if no path holds as it is. Otherwise a deleted photo could
        # be replaced by its namesake.
        if len(missing) == len(files) and not any(found.values()):
            found = {row: self._matches(cells[row], anywhere=True) for row in missing}
        for row, matches in found.items():
            if len(matches) > 1:
                raise InputError(
                    f"The image {cells[row]!r} could be {listed(matches, most=3, separator=' or ')}. "
                    f"Write its path from {self.root}, or name the images' folder with path= (--path)."
                )
            if matches:
                files[row] = matches[0]
        return files

    def _matches(self, cell: str, anywhere: bool) -> list[str]:
        written = _folded(_slashed(cell))
        if not anywhere:
            return self._by_path.get(written, [])
        if not PureWindowsPath(written).anchor:
            return self._by_ending.get(written, [])
        # An absolute path from another computer: its longest ending that exists here.
        return next(filter(None, map(self._by_path.get, _endings(written))), [])

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for folder, names in walk_images(self.root):
            above = "".join(f"{part}/" for part in folder.relative_to(self.root).parts)
            for name in names:
                for spelling in {name, name.rpartition(".")[0] or name}:
                    index.setdefault(_folded(above + spelling), []).append(f"{folder}{os.sep}{name}")
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path, files in self._by_path.items():
            for ending in _endings(path):
                index.setdefault(ending, []).extend(files)
        return index


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _slashed(cell: str) -> str:
    return cell.replace("\\", "/").removeprefix("./")
