"""Finding a dataset's files in a user's copy, packed or not."""

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from filelock import FileLock

from hier_zoo.data.images import SYSTEM_FOLDERS
from hier_zoo.data.pixels import digest
from hier_zoo.errors import InputError
from hier_zoo.files import cache_folder

SEARCH_DEPTH = 4
MAX_UNPACKED_BYTES = 200 * 10**9


class NotFound(Exception):
    """The message says what a copy lacks."""


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


class LocalCopy:
    """The files and folders in the top levels of some folders, by name in any letter case."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._found: dict[str, list[tuple[str, str]]] = {}
        folders = list(map(str, roots))
        for root in roots:
            self._found.setdefault(root.name.casefold(), []).append((str(root.parent), root.name))
        for _ in range(SEARCH_DEPTH):
            below = []
            for folder in folders:
                _, subfolders, files = next(os.walk(folder), (folder, [], []))
                for name in subfolders + files:
                    self._found.setdefault(name.casefold(), []).append((folder, name))
                below += [f"{folder}/{name}" for name in sorted(subfolders) if not is_clutter(name)]
            folders = below

    def find_all(self, *names: str) -> list[Path]:
        """Finds whatever has one of the names, the least deep first."""
        return [Path(*place) for name in names for place in self._found.get(name.casefold(), [])]

    def find_file(self, *names: str) -> Path:
        for path in self.find_all(*names):
            if path.is_file():
                return path
        raise NotFound(f"there is no {names[0]}")

    def find_folder(self, name: str) -> Path:
        """Finds the innermost folder of that name: unpacking often gives `cars_train/cars_train`."""
        for path in self.find_all(name):
            if path.is_dir() and not (path / name).is_dir():
                return path
        raise NotFound(f"there is no folder {name}")


def unpack_in_cache(archive: Path) -> Path:
    """Returns a folder in the cache with the archive's files. It is made anew when the archive changes."""
    status = archive.stat()
    home = cache_folder() / "unpacked" / f"{digest(os.fsencode(archive.resolve())):016x}"
    folder = home / f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(home.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(home, ignore_errors=True)
                scratch = home / "partial"
                try:
                    unpack(archive, scratch)
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"Cannot unpack {archive} into {home}: {cause}. If the archive is cut short, download it again; "
            "if the disk is full, set HIER_ZOO_CACHE to a folder with room."
        ) from error
    return folder


def unpack(archive: Path, folder: Path) -> None:
    """Unpacks the plain files. On Python 3.11, pooch and shutil let a tar write outside the folder."""
    folder.mkdir(parents=True)
    total = 0
    for name, size, content in _read_members(archive):
        if Path(name).anchor or ".." in Path(name).parts:
            raise InputError(f"{archive} is not the official archive: {name!r} would land outside it.")
        total += size
        if total > MAX_UNPACKED_BYTES:
            limit = f"{MAX_UNPACKED_BYTES // 10**9} GB"
            raise InputError(f"{archive} holds more than the limit of {limit}. Unpack it yourself.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with content, (folder / name).open("wb") as file:
            shutil.copyfileobj(content, file)


def _read_members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yields the name, size and content of the plain files. Links are left out."""
    if archive.suffix.casefold() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, zipped.open(entry)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.size, content
