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

from hier_zoo._runtime import hardware
from hier_zoo.calibration import build_decoder
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PARTIAL_PREFIX, PathLike

EXTRAS = "assets.extra"  # Where users put TensorFlow Serving's warm-up requests.
SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", EXTRAS}


def write(
    model: keras.Model, path: PathLike, *, method: str = "best_path", precision: float | None = None
) -> None:
    """Writes a `HierarchicalModel` beside `path`, and moves it there once it is whole."""
    target = Path(path).absolute()
    decoder = build_decoder(model, method, precision)
    _require_replaceable(target)
    if find_spec("tensorflow") is None:
        raise InputError("Export needs TensorFlow, also for a model trained on JAX: pip install tensorflow.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _delete_leftovers(target)
        prefix, suffix = f"{PARTIAL_PREFIX}{os.getpid()}-", f"-{target.name}"
        with tempfile.TemporaryDirectory(suffix, prefix, target.parent) as scratch:
            fresh = Path(scratch, "new")
            if hardware.backend() == "tensorflow":
                from hier_zoo.serving.signatures import save_with_signatures

                save_with_signatures(_copy_in_float32(model), decoder, fresh)
            else:
                _write_on_tensorflow(model, method, precision, fresh)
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


def _copy_in_float32(model: keras.Model) -> keras.Model:
    """Rebuilds the model from its configuration, because each layer stores its own precision."""

    def widen(config: Any) -> Any:
        if isinstance(config, dict) and config.get("class_name") == "DTypePolicy":
            return "float32"
        if isinstance(config, dict):
            return {key: False if key == "may_round" else widen(value) for key, value in config.items()}
        if type(config) in (list, tuple):
            return type(config)(map(widen, config))
        return config

    copy = type(model).from_config(widen(model.get_config()))
    copy.set_weights(model.get_weights())
    copy.familiarity = model.familiarity
    return copy


def _write_on_tensorflow(model: keras.Model, method: str, precision: float | None, folder: Path) -> None:
    """Exports in a second process, which gives plain TensorFlow ops. JAX's own are tied to a platform."""
    source = folder.with_suffix(".keras")
    model.save(source)
    command = [sys.executable, "-m", "hier_zoo", "export", str(source), "--out", str(folder)]
    command += ["--method", method]
    if precision is not None:
        command += ["--precision", str(precision)]
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(f"The export on TensorFlow failed: {result.stderr[-2000:]}")
