"""A run and its folder. Reading one needs no Keras; docs/training.md describes the files."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np
import pandas as pd

from hier_zoo.calibration import Calibration
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PARTIAL_PREFIX, PathLike, replacing, write_text
from hier_zoo.taxonomy import Taxonomy

FORMAT_VERSION = 1
RECORD = "run.json"
HISTORY = "history.csv"
CHECKPOINT = "checkpoint.npz"
MODEL = "model.keras"
SCORES = "scores.npz"
REPORT = "report.html"
RESULT = "metrics.json"  # Written last: a run with this file is finished.


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The model's raw scores on the "test" split or, without one, on "validation"."""

    split: str
    labels: np.ndarray
    scores: dict[str, np.ndarray]


@dataclass(eq=False, repr=False)
class Run:
    """What `hier_zoo.train` returns. `metrics` are those of `held_out`; `history` has a row per epoch."""

    folder: Path | None
    taxonomy: Taxonomy
    settings: dict[str, Any]
    environment: dict[str, Any]
    history: pd.DataFrame
    metrics: dict[str, float]
    held_out: HeldOut | None
    calibration: Calibration | None

    @cached_property
    def model(self) -> Any:
        import hier_zoo

        return hier_zoo.load(self.folder)

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        """Reads a finished run. Its model is loaded on first use."""
        folder = Path(folder)
        record = read_record(folder)
        if not (folder / RESULT).exists():
            raise InputError(f"The run in {folder} is unfinished. Repeat the call that began it to resume.")
        taxonomy = Taxonomy.from_dict(record["taxonomy"])
        with reading(folder / RESULT) as path:
            result = json.loads(path.read_bytes())
        with reading(folder / HISTORY) as path:
            history = pd.read_csv(path)
        held_out = None
        if result["split"]:
            with reading(folder / SCORES) as path, np.load(path) as stored:
                scores = {name: stored[f"level{n}"] for n, name in enumerate(taxonomy.level_names, start=1)}
                held_out = HeldOut(result["split"], stored["labels"], scores)
        calibration = result["calibration"] and Calibration.from_dict(result["calibration"])
        settings, environment = record["settings"], record["environment"]
        return cls(folder, taxonomy, settings, environment, history, result["metrics"], held_out, calibration)

    def write_progress(self, folder: Path) -> None:
        if not (folder / RECORD).exists():
            record = {
                "format_version": FORMAT_VERSION,
                "settings": self.settings,
                "environment": self.environment,
                "taxonomy": self.taxonomy.to_dict(),
            }
            write_text(folder / RECORD, _json(record))
        write_text(folder / HISTORY, self.history.to_csv(index=False))

    def write_result(self, folder: Path) -> None:
        self.write_progress(folder)
        if self.held_out:
            levels = {f"level{n}": table for n, table in enumerate(self.held_out.scores.values(), start=1)}
            write_arrays(folder / SCORES, {"labels": self.held_out.labels, **levels})
        result = {
            "split": self.held_out and self.held_out.split,
            "metrics": self.metrics,
            "calibration": self.calibration and self.calibration.to_dict(),
        }
        write_text(folder / RESULT, _json(result))
        (folder / CHECKPOINT).unlink(missing_ok=True)

    def __repr__(self) -> str:
        lines = [f"{self.settings['model']} on {self.settings['data']['name']}, {len(self.history)} epochs"]
        if self.held_out:
            decoder = self.settings["recipe"]["decoder"]
            lines.append(f"Scored on {len(self.held_out.labels):,} {self.held_out.split} images ({decoder}):")
            lines.append(headline(self.taxonomy, self.metrics))
        if self.calibration is None:
            lines.append("Confidences are uncalibrated: the run had no validation split.")
        return "\n".join([*lines, *([f"Saved in {self.folder}"] if self.folder else [])])


def headline_names(taxonomy: Taxonomy) -> list[str]:
    return [*(f"accuracy_{level}" for level in taxonomy.level_names), "exact_match", "consistency", "h_f1"]


def headline(taxonomy: Taxonomy, metrics: Mapping[str, float]) -> str:
    """The main metrics, a line each."""
    names = headline_names(taxonomy)
    return "\n".join(f"  {name:<{max(map(len, names))}}  {metrics[name]:.4f}" for name in names)


@contextmanager
def reading(
    path: Path, remedy: str = "Restore it from a copy, or train into a new folder."
) -> Iterator[Path]:
    """Reports a missing or damaged file as an `InputError`."""
    try:
        yield path
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {remedy}") from error


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def read_record(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD).exists():
        raise InputError(f"{folder} is not a run folder: it has no {RECORD}.")
    with reading(folder / RECORD) as path:
        record = json.loads(path.read_bytes())
        version = record["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has format {version}, from a newer hier_zoo. Upgrade to open it.")
    return record


@contextmanager
def claimed(
    folder: Path, settings: Mapping[str, Any], taxonomy: Taxonomy, design: str | None = None
) -> Iterator[None]:
    """Locks `folder` for the run with these settings. Refuses one that holds, or is running, another.

    `design` identifies the code of a model that is not the zoo's.
    """
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}. Wait, or use another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a run folder: {error.strerror}.") from error
    try:
        _require_same_run(folder, settings, taxonomy, design)
        for leftover in filter(Path.is_file, folder.glob(f"{PARTIAL_PREFIX}*")):
            leftover.unlink()
        yield
    finally:
        lock.release()


def _require_same_run(
    folder: Path, settings: Mapping[str, Any], taxonomy: Taxonomy, design: str | None
) -> None:
    if (folder / RECORD).exists():
        record = read_record(folder)
        stored = record["settings"]
        differences = list(_differences({**stored, "data": None}, {**settings, "data": None}))
        if stored["data"] != settings["data"]:
            differences.insert(0, "the images, their labels, their splits or the dataset's name differ")
        if not differences and record["environment"].get("design", design) != design:
            differences.append("the model's layers or code have changed")
        if Taxonomy.from_dict(record["taxonomy"]) != taxonomy:
            differences.insert(0, "the taxonomy differs")
        if differences:
            raise InputError(
                f"{folder} holds a different run ({listed(differences, most=4, separator='; ')}). "
                "It is left as it is: choose another folder, or delete that one."
            )
    elif taken := [n for n in (HISTORY, CHECKPOINT, MODEL, SCORES, REPORT, RESULT) if (folder / n).exists()]:
        raise InputError(f"{folder} is no run folder but already holds {listed(taken)}. Choose another.")


def _differences(stored: Any, wanted: Any, name: str = "") -> Iterator[str]:
    if isinstance(stored, Mapping) and isinstance(wanted, Mapping):
        for key in {**stored, **wanted}:
            yield from _differences(stored.get(key), wanted.get(key), key)
    elif stored != wanted:
        yield f"{name} is {stored!r} there and {wanted!r} here"


def _json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, ensure_ascii=False, indent=1) + "\n"
