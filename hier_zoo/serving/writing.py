"""Exporting a model from any backend, in the form that the path names."""

import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hier_zoo._runtime import hardware
from hier_zoo.calibration import build_decoder
from hier_zoo.errors import InputError
from hier_zoo.files import PathLike, replacing
from hier_zoo.serving import description, runtimes
from hier_zoo.serving.answers import Answerer
from hier_zoo.serving.exported import LITERT, is_single_file
from hier_zoo.serving.saved_model import replacing_saved_model

# Both formats hold at most 2 GiB, and a model passes through them in float32 on its way to int8.
MOST_WEIGHTS = 500_000_000


def write(
    model: Any,
    path: PathLike,
    *,
    method: str = "best_path",
    precision: float | None = None,
    int8: bool = False,
) -> None:
    """Writes a `HierarchicalModel` beside `path`, and moves it there once it is whole."""
    path = Path(path)
    decoder = build_decoder(model, method, precision)
    _require_possible(model, path, int8)
    with replacing(path) if is_single_file(path) else replacing_saved_model(path) as fresh:
        if hardware.backend() != "tensorflow":
            _write_on_tensorflow(model, fresh, method, precision, int8)
        elif is_single_file(path):
            from hier_zoo.serving import single_file

            record = description.describe(model, method, precision)
            single_file.write(Answerer.from_model(model, decoder), record, int8, fresh)
        else:
            from hier_zoo.serving.signatures import save_with_signatures

            save_with_signatures(Answerer.from_model(model, decoder), fresh)


def _require_possible(model: Any, path: Path, int8: bool) -> None:
    if find_spec("tensorflow") is None:
        raise InputError("Export needs TensorFlow, also for a model trained on JAX: pip install tensorflow.")
    if not is_single_file(path):
        if int8:
            raise InputError(f"int8 is for a path that ends in .onnx or .tflite, not for {str(path)!r}.")
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder, and this form is one file. Export to another path.")
    if path.is_file() and path.stat().st_size and not description.has_record(path):
        raise InputError(
            f"{path} holds something other than an earlier export. Delete it, or choose another."
        )
    if model.count_params() > MOST_WEIGHTS:
        raise InputError(
            f"{model.name} has {model.count_params():,} weights, and a {path.suffix} file holds at most "
            f"{MOST_WEIGHTS:,}. Export a SavedModel instead."
        )
    if path.suffix.lower() == LITERT:
        runtimes.require_litert()


def _write_on_tensorflow(model: Any, path: Path, method: str, precision: float | None, int8: bool) -> None:
    """Exports in a second process, which gives plain TensorFlow ops. JAX's own are tied to a platform."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        source = Path(scratch, "model.keras")
        model.save(source)
        command = [sys.executable, "-m", "hier_zoo", "export", str(source), "--out", str(path)]
        command += ["--method", method]
        if precision is not None:
            command += ["--precision", str(precision)]
        if int8:
            command.append("--int8")
        environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(f"The export on TensorFlow failed: {result.stderr[-2000:]}")
