"""`hier_zoo.export`, and what int8 costs."""

import sys
from pathlib import Path
from typing import Any

from hier_zoo.errors import InputError
from hier_zoo.files import PathLike
from hier_zoo.inference import int8_cost
from hier_zoo.runs import ModelLike, as_model
from hier_zoo.serving import writing


def export(
    model: ModelLike,
    path: PathLike,
    *,
    method: str = "best_path",
    precision: float | None = None,
    int8: bool = False,
    data: Any = None,
) -> Path:
    """Writes a model that runs without hier_zoo, and answers as `hier_zoo.predict` does.

    Args:
        model: A model, a run, a run folder or a `.keras` file.
        path: A `.onnx` or a `.tflite` file; any other path is a SavedModel's folder. An earlier export
            there is replaced once the new one is whole, and any other content is refused.
        method: The decoder, as in `predict`. Default: "best_path".
        precision: Answers only as deep as keeps this share of answers right. Default: None, to a leaf.
        int8: Makes a file about a quarter of the size, and prints what that costs in accuracy.
            Default: False, which is float32.
        data: Labelled photos to measure that cost on: a `Dataset`, a folder or a table. Default: None,
            for the run's own held-out photos.

    Every form takes uint8 `images` in batches of any size, and gives each level's probabilities.
    A file also holds the names, the tree and the calibration, and `hier_zoo.predict` takes its path.
    A SavedModel's signatures are `serving_default`, `from_files` (the same from encoded `files`),
    `answers` and `answers_from_files` (names, confidences and ids), and `classes`.
    """
    if data is not None and not int8:
        raise InputError("data serves to measure what int8 costs, so it goes with int8=True (--int8).")
    keras_model = as_model(model)
    # Before the export, so that a wrong path is told at once.
    photos = int8_cost.find_held_out_photos(model, keras_model, data) if int8 else None
    writing.write(keras_model, path, method=method, precision=precision, int8=int8)
    if int8:
        print(int8_cost.describe_cost(keras_model, path, photos), file=sys.stderr)
    return Path(path)
