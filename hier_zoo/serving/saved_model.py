"""A SavedModel folder that appears whole or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from hier_zoo.errors import InputError, listed
from hier_zoo.files import PARTIAL_PREFIX

EXTRAS = "assets.extra"  # Where users put TensorFlow Serving's warm-up requests.
SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", EXTRAS}


@contextmanager
def replacing_saved_model(path: Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, and moves it there if the block succeeds."""
    target = path.absolute()
    _require_replaceable(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _delete_leftovers(target)
        prefix, suffix = f"{PARTIAL_PREFIX}{os.getpid()}-", f"-{target.name}"
        with tempfile.TemporaryDirectory(suffix, prefix, target.parent) as scratch:
            fresh = Path(scratch, "new")
            yield fresh
            if (target / EXTRAS).exists():
                shutil.copytree(target / EXTRAS, fresh / EXTRAS)
            if target.exists():
                shutil.move(target.resolve(), Path(scratch, "old"))
            shutil.move(fresh, target.resolve())
    except OSError as error:
        raise InputError(
            f"Could not write {path}: {error.strerror or error}. Any earlier version is intact."
        ) from error


def _require_replaceable(target: Path) -> None:
    if target.is_file():
        raise InputError(f"{target} is a file, and a SavedModel is a folder. Export to a new or empty one.")
    held = {entry.name for entry in target.glob("*")}
    foreign = held - SAVED_MODEL_ENTRIES if "saved_model.pb" in held else held
    if foreign:
        names = listed(sorted(foreign), most=3)
        raise InputError(f"{target} holds more than a SavedModel ({names}). Export to a new or empty folder.")


def _delete_leftovers(target: Path) -> None:
    """Deletes the scratch folders of exports that were killed, unless one holds the earlier version."""
    for folder in target.parent.iterdir():
        match = re.fullmatch(rf"{re.escape(PARTIAL_PREFIX)}(\d+)-\w+-{re.escape(target.name)}", folder.name)
        if match and not psutil.pid_exists(int(match[1])) and not (folder / "old").exists():
            shutil.rmtree(folder, ignore_errors=True)
