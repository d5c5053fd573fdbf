"""Claiming a run folder: it holds one run, and one process works in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import filelock

from hier_zoo import runs
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PARTIAL_PREFIX
from hier_zoo.recipes import Recipe
from hier_zoo.runs import Run
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.training.identity import find_difference

_MACHINE = ("hardware", "backend", "xla", "devices", "versions")


@contextmanager
def locking(folder: Path) -> Iterator[None]:
    """Keeps other processes out of `folder`, and clears what a killed one left half written."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}. Wait, or use another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a run folder: {error.strerror}.") from error
    try:
        for leftover in filter(Path.is_file, folder.glob(f"{PARTIAL_PREFIX}*")):
            leftover.unlink()
        yield
    finally:
        lock.release()


def claim(folder: Path, run: Run, is_its_result: bool) -> None:
    """Refuses a folder that holds anything but `run`. A resumed run takes over the stored environment.

    `is_its_result` says that the model has the very weights with which the folder's run ended.
    """
    if not (folder / runs.RECORD).exists():
        names = (
            runs.HISTORY,
            runs.CHECKPOINT,
            runs.MODEL,
            runs.SCORES,
            runs.PHOTOS,
            runs.REPORT,
            runs.RESULT,
        )
        if taken := [name for name in names if (folder / name).exists()]:
            raise InputError(f"{folder} is no run folder but already holds {listed(taken)}. Choose another.")
        return
    record = runs.read_record(folder)
    differences = _compare_settings(record, run)
    if not differences and not is_its_result:
        differences = _compare_models(record["environment"], run, (folder / runs.RESULT).exists())
    if differences:
        raise InputError(
            f"{folder} holds a different run ({listed(differences, most=4, separator='; ')}). "
            "It is left as it is: choose another folder, or delete that one."
        )

    stored = record["environment"]
    here = {name: run.environment[name] for name in _MACHINE}
    latest = [stored, *stored.get("resumed", [])][-1]
    run.environment = run.environment | stored
    if any(latest[name] != here[name] for name in _MACHINE):
        run.environment["resumed"] = [*stored.get("resumed", []), here]


def _compare_settings(record: Mapping[str, Any], run: Run) -> list[str]:
    stored, differences = dict(record["settings"]), []
    # Another start brings other options and splits with it, which are not worth naming.
    if stored.get("start_from") != run.settings.get("start_from"):
        began = record["environment"].get("start_from")
        if began is None:
            return ["it did not start from an earlier run"]
        return [f"it started from {began}; to resume it, give the same start_from and renames as then"]
    # A run from before a setting existed had its default.
    defaults = {field.name: field.default for field in fields(Recipe) if field.name != "options"}
    stored["recipe"] = defaults | stored["recipe"]
    if Taxonomy.from_dict(record["taxonomy"]) != run.taxonomy:
        differences.append("the taxonomy differs")
    if stored["data"] != run.settings["data"]:
        differences.append("the images, their labels, their splits or the dataset's name differ")
    return [*differences, *_list_differences(stored | {"data": None}, run.settings | {"data": None})]


def _compare_models(environment: Mapping[str, Any], run: Run, is_finished: bool) -> list[str]:
    wanted = run.environment["identity"]
    if "identity" in environment:
        difference = find_difference(environment["identity"], wanted)
        return [difference] if difference else []
    # Earlier versions stored no identity. Their checkpoint may go on, but their result may be another's.
    if is_finished and "layers" in wanted:
        return ["an earlier version finished it, and did not record the model; Run.open still reads it"]
    return []


def _list_differences(stored: Any, wanted: Any, name: str = "") -> Iterator[str]:
    if isinstance(stored, Mapping) and isinstance(wanted, Mapping):
        for key in {**stored, **wanted}:
            yield from _list_differences(stored.get(key), wanted.get(key), key)
    elif stored != wanted:
        yield f"{name} is {stored!r} there and {wanted!r} here"
