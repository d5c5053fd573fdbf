"""Files that appear whole or not at all, and the cache's place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from hier_zoo.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"


def cache_folder() -> Path:
    """`$HIER_ZOO_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("HIER_ZOO_CACHE") or platformdirs.user_cache_dir("hier_zoo")).expanduser()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, and renames it to `path` if the block succeeds."""
    target = Path(path)
    scratch = target.with_name(f"{PARTIAL_PREFIX}{os.getpid()}-{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Could not write {target}: {error.strerror or error}. Any earlier version of it is intact."
        ) from error


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
