"""A run and its folder. Reading one needs no Keras; docs/training.md describes the files."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd

from hier_zoo.calibration import Calibration
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PathLike, replacing, write_text
from hier_zoo.serving.exported import ExportedModel, is_single_file
from hier_zoo.taxonomy import Taxonomy

if TYPE_CHECKING:
    from hier_zoo.models.model import HierarchicalModel

ModelLike: TypeAlias = "HierarchicalModel | Run | PathLike"
Predictor: TypeAlias = "HierarchicalModel | ExportedModel"
PredictorLike: TypeAlias = "ModelLike | ExportedModel"

FORMAT_VERSION = 1
RECORD = "run.json"
HISTORY = "history.csv"
CHECKPOINT = "checkpoint.npz"
MODEL = "model.keras"
SCORES = "scores.npz"
PHOTOS = "photos.npz"
REPORT = "report.html"
RESULT = "metrics.json"  # Written last: a run with this file is finished.
_EXTRAS = ("probe_leaves", "unfamiliar", "files")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The model's raw scores on the "test" split or, without one, on "validation".

    Attributes:
        probe_leaves: The answers of the best linear classifier on the same frozen features, if any.
        unfamiliar: Marks the images that the model calls unfamiliar, if it can tell.
        files: The images' paths from the run's folder, if they came from files.
    """

    split: str
    labels: np.ndarray
    scores: dict[str, np.ndarray]
    probe_leaves: np.ndarray | None = None
    unfamiliar: np.ndarray | None = None
    files: np.ndarray | None = None


@dataclass(eq=False, repr=False)
class Run:
    """A training run, as `hier_zoo.train` returns it and `Run.open` reads it from its folder.

    Attributes:
        model: The trained model.
        metrics: The scores on `held_out`, the test images or else the validation images.
        history: A row per epoch.
        settings: The model, options, recipe, seed and data that tell this run from any other.
        environment: The hardware and versions that began it, and any that resumed it.
        leaves_without_images: The name paths of the leaves that had no training image.
        leaves_from_names: Those of them that the model answers from their names.
    """

    folder: Path | None
    taxonomy: Taxonomy
    settings: dict[str, Any]
    environment: dict[str, Any]
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    metrics: dict[str, float] = field(default_factory=dict)
    held_out: HeldOut | None = None
    calibration: Calibration | None = None
    leaves_without_images: list[tuple[str, ...]] = field(default_factory=list)
    leaves_from_names: list[tuple[str, ...]] = field(default_factory=list)

    @cached_property
    def model(self) -> "HierarchicalModel":
        assert self.folder is not None  # Without a folder, `train` has set the model.
        return load(self.folder)

    @property
    def machines(self) -> list[str]:
        """The hardware and backend that trained the run, each once, in the order of use."""
        used = [self.environment, *self.environment.get("resumed", [])]
        return list(dict.fromkeys(f"{machine['hardware']} ({machine['backend']})" for machine in used))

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
                held_out = HeldOut(result["split"], stored["labels"], scores, *map(stored.get, _EXTRAS))
        calibration = result["calibration"] and Calibration.from_dict(result["calibration"])
        empty_leaves = [tuple(leaf) for leaf in record.get("leaves_without_images", [])]
        named_leaves = [tuple(leaf) for leaf in record.get("leaves_from_names", [])]
        outcome = (history, result["metrics"], held_out, calibration, empty_leaves, named_leaves)
        return cls(folder, taxonomy, record["settings"], record["environment"], *outcome)

    def write_progress(self, folder: Path) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "environment": self.environment,
            "taxonomy": self.taxonomy.to_dict(),
            "leaves_without_images": self.leaves_without_images,
            "leaves_from_names": self.leaves_from_names,
        }
        _write_json(folder / RECORD, record)
        write_text(folder / HISTORY, self.history.to_csv(index=False))

    def write_result(self, folder: Path) -> None:
        self.write_progress(folder)
        if self.held_out:
            levels = {f"level{n}": table for n, table in enumerate(self.held_out.scores.values(), start=1)}
            extras = {name: getattr(self.held_out, name) for name in _EXTRAS}
            extras = {name: values for name, values in extras.items() if values is not None}
            write_arrays(folder / SCORES, {"labels": self.held_out.labels, **levels, **extras})
        result = {
            "split": self.held_out and self.held_out.split,
            "metrics": self.metrics,
            "calibration": self.calibration and self.calibration.to_dict(),
        }
        _write_json(folder / RESULT, result)
        (folder / CHECKPOINT).unlink(missing_ok=True)

    def __repr__(self) -> str:
        lines = [f"{self.settings['model']} on {self.settings['data']['name']}, {len(self.history)} epochs"]
        if self.held_out:
            decoder = self.settings["recipe"]["decoder"]
            lines.append(f"Scored on {len(self.held_out.labels):,} {self.held_out.split} images ({decoder}):")
            lines.append(headline(self.taxonomy, self.metrics))
        if "probe_exact_match" in self.metrics:
            lines.append(f"The best linear probe's exact match is {self.metrics['probe_exact_match']:.4f}.")
        if self.leaves_from_names:
            names = listed([leaf[-1] for leaf in self.leaves_from_names], most=5)
            lines.append(f"Without photos, these classes are answered from their names: {names}.")
        if self.calibration is None:
            lines.append("Confidences are uncalibrated: the run had no validation split.")
        return "\n".join([*lines, *([f"Saved in {self.folder}"] if self.folder else [])])


def headline_names(taxonomy: Taxonomy) -> list[str]:
    return [*(f"accuracy_{level}" for level in taxonomy.level_names), "exact_match", "consistency", "h_f1"]


def headline(taxonomy: Taxonomy, metrics: Mapping[str, float]) -> str:
    """Formats the main metrics, a line each."""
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


def load(path: PathLike, custom_objects: Any = None, safe_mode: bool = True) -> "HierarchicalModel":
    """Loads the model of a run folder, or a `.keras` file. Nothing is unpickled or downloaded.

    Args:
        custom_objects: Keras' own option: your unregistered layers, by name. Default: None.
        safe_mode: Keras' own option: False allows `Lambda` layers, which run code. Default: True.
    """
    path = Path(path)
    if (path / "saved_model.pb").exists():
        raise InputError(f"{path} is a SavedModel: use tf.saved_model.load, or pass the run folder.")
    if is_exported_file(path):
        raise InputError(
            f"{path} is an export: use hier_zoo.predict or ExportedModel, or pass the run folder."
        )
    if path.is_dir():
        read_record(path)
        if not (path / MODEL).exists():
            finished = (path / RESULT).exists()
            reason = "it was not kept" if finished else "repeat the call that began the run to finish it"
            raise InputError(f"The run in {path} has no {MODEL}: {reason}.")
        path /= MODEL
    if not path.exists():
        raise InputError(f"There is no run folder or .keras file at {path}.")
    from hier_zoo.models.saving import load_file

    return load_file(path, custom_objects, safe_mode)


def as_model(model: ModelLike) -> "HierarchicalModel":
    """Returns the model itself, that of a run, or the one stored at a path."""
    from hier_zoo.models.model import HierarchicalModel

    if isinstance(model, Run):
        return model.model
    if isinstance(model, str | os.PathLike):
        return load(model)
    if not isinstance(model, HierarchicalModel):
        raise InputError("Pass a model from hier_zoo.build or hier_zoo.load, a run, or the path of one.")
    return model


def as_predictor(model: PredictorLike) -> Predictor:
    """Does as `as_model`, and also opens an ONNX or a LiteRT file, without importing Keras."""
    if isinstance(model, ExportedModel):
        return model
    return ExportedModel(model) if is_exported_file(model) else as_model(model)  # type: ignore[arg-type]


def is_exported_file(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and is_single_file(model) and not Path(model).is_dir()


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, ensure_ascii=False, indent=1) + "\n")
