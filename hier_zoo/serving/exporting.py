"""Getting a model, from any backend and precision, into a SavedModel folder."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
import psutil

from hier_zoo.calibration import build_decoder
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PARTIAL_PREFIX, PathLike
from hier_zoo.models import saving
from hier_zoo.models.model import HierarchicalModel

EXTRAS = "assets.extra"  # Where users put TensorFlow Serving's warm-up requests.
SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", EXTRAS}


def export(
    model: saving.ModelLike, path: PathLike, *, method: str = "best_path", precision: float | None = None
) -> Path:
    """Writes a float32 SavedModel that answers as `hier_zoo.predict` does; see docs/export.md.

    An earlier SavedModel at `path` is replaced once the new one is whole. Any other content is refused.
    """
    target, model = Path(path).absolute(), saving.as_model(model)
    decoder = build_decoder(model, method, precision)
    held = {entry.name for entry in target.iterdir()} if target.is_dir() else set()
    if target.is_file() or (held and not {"saved_model.pb"} <= held <= SAVED_MODEL_ENTRIES):
        others = listed(sorted(held - SAVED_MODEL_ENTRIES or held) or [target.name], most=3)
        raise InputError(f"{path} holds more than a SavedModel ({others}). Export to a new or empty folder.")
    if find_spec("tensorflow") is None:
        raise InputError("Export needs TensorFlow, also for a model trained on JAX: pip install tensorflow.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _delete_leftovers(target)
        prefix, suffix = f"{PARTIAL_PREFIX}{os.getpid()}-", f"-{target.name}"
        with tempfile.TemporaryDirectory(suffix, prefix, target.parent) as scratch:
            fresh = Path(scratch, "new")
            if keras.backend.backend() == "tensorflow":
                from hier_zoo.serving.signatures import write_saved_model

                write_saved_model(_in_float32(model), decoder, fresh)
            else:
                _export_on_tensorflow(model, method, precision, fresh)
            if EXTRAS in held:
                shutil.copytree(target / EXTRAS, fresh / EXTRAS)
            if target.exists():
                shutil.move(target.resolve(), Path(scratch, "old"))
            shutil.move(fresh, target.resolve())
    except OSError as error:
        raise InputError(
            f"Could not write {path}: {error.strerror or error}. Any earlier version is intact."
        ) from error
    return Path(path)


def _delete_leftovers(target: Path) -> None:
    """Of exports that were killed, unless one holds the earlier version."""
    for folder in target.parent.iterdir():
        match = re.fullmatch(rf"{re.escape(PARTIAL_PREFIX)}(\d+)-\w+-{re.escape(target.name)}", folder.name)
        if match and not psutil.pid_exists(int(match[1])) and not (folder / "old").exists():
            shutil.rmtree(folder, ignore_errors=True)


def _in_float32(model: HierarchicalModel) -> HierarchicalModel:
    """A copy, because each layer stores its own precision."""

    def widened(config: Any) -> Any:
        if isinstance(config, dict) and config.get("class_name") == "DTypePolicy":
            return "float32"
        if isinstance(config, dict):
            return {key: widened(value) for key, value in config.items()}
        return type(config)(map(widened, config)) if type(config) in (list, tuple) else config

    copy = HierarchicalModel.from_config(widened(model.get_config()))
    copy.set_weights(model.get_weights())
    return copy


def _export_on_tensorflow(
    model: HierarchicalModel, method: str, precision: float | None, folder: Path
) -> None:
    """In a second process, which gives plain TensorFlow ops. JAX's own export is tied to a platform."""
    source = folder.with_suffix(".keras")
    model.save(source)
    command = [sys.executable, "-m", "hier_zoo", "export", str(source), "--out", str(folder)]
    command += ["--method", method]
    command += [] if precision is None else ["--precision", str(precision)]
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(f"The export on TensorFlow failed: {result.stderr[-2000:]}")
