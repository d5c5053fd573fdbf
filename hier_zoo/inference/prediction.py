"""Named predictions, from arrays or image files."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.calibration import build_decoder
from hier_zoo.data.dataset import Split
from hier_zoo.data.images import decode_stream, find_images
from hier_zoo.data.pixels import Images, SelectedImages, checked_images
from hier_zoo.errors import InputError, listed
from hier_zoo.inference.answer_tables import add_files, tabulate_answers
from hier_zoo.runs import Predictor, PredictorLike, as_predictor
from hier_zoo.serving.exported import ExportedModel

Scores = dict[str, np.ndarray]
FRAME_ROWS = 256


def predict(
    model: PredictorLike,
    images: Any,
    *,
    method: str | None = None,
    precision: float | None = None,
    within: Any = None,
    top_k: int | None = None,
) -> pd.DataFrame:
    """Names the class of each image at every level, with a confidence.

    Args:
        model: A model, a run, or the path of either; or a `.onnx` or `.tflite` file, which needs no
            Keras. Given no option, a file answers with the `method` and `precision` of its export.
        images: Pixels from 0 to 255, a dataset's split, or image files and folders.
        method: "best_path" (the default), "top_down", "least_risk" or "independent", as in
            `hier_zoo.decode`. All but the last always give a path of the taxonomy.
        precision: Answer only as deep as keeps this share of the answers right, such as 0.95.
            Default: always answer down to a leaf.
        within: Only consider paths through this class, by name or path. Default: all paths.
        top_k: Give the `top_k` best paths of each image, in rows with a `rank` that share its index.
            Default: one row for each image.

    Returns:
        A table with the columns `<level>` and `<level>_confidence`. Names are empty below the answer.
        `answer` and `answer_confidence` repeat the deepest name. `status` is "leaf"; "unsure", if the
        answer backed off; or "unfamiliar", if the photo is like none that the model was trained on.
        Then `answer` is empty, and the levels show the nearest class.
        For files there is also a `file` and an `error` column: an unreadable file costs its own row only.
    """
    frames = predict_stream(model, images, method=method, precision=precision, within=within, top_k=top_k)
    return pd.concat(frames)


def predict_stream(
    model: PredictorLike, images: Any, *, top_k: int | None = None, **decoding: Any
) -> Iterator[pd.DataFrame]:
    """Yields the rows of `predict` a few hundred at a time, in constant memory."""
    model = as_predictor(model)
    decoder = build_decoder(model, **choose_decoding(model, top_k is not None, **decoding))
    if top_k is not None and (decoder.method != "best_path" or decoder.threshold is not None):
        raise InputError(
            "top_k ranks whole paths, so it cannot be combined with precision or another method."
        )

    def tabulate(pixels: Images) -> pd.DataFrame:
        scores, unfamiliar = model.compute_scores(pixels)
        return tabulate_answers(decoder, scores, unfamiliar, top_k)

    images = list(images) if isinstance(images, Iterator) else images
    if _are_paths(images):
        chunks = _read_files(images, model.input_shape[1:], FRAME_ROWS)
        frames = (
            add_files(tabulate(pixels), files, errors, model.taxonomy) for files, pixels, errors in chunks
        )
    else:
        images = check_images(model, images)
        starts = range(0, len(images), FRAME_ROWS)
        frames = (tabulate(images[start : start + FRAME_ROWS]) for start in starts)
    for number, frame in enumerate(frames):
        yield frame.set_axis(frame.index + number * FRAME_ROWS)


def raw_scores(model: Predictor, images: Any) -> Scores:
    """Computes the model's logits or capsule lengths, by level."""
    scores, _ = model.compute_scores(check_images(model, images))
    return scores


def choose_decoding(model: Predictor, ranks_paths: bool = False, **options: Any) -> dict[str, Any]:
    """Returns the options that were given or, without any, those that a file was exported with."""
    given = {name: value for name, value in options.items() if value is not None}
    return model.decoding if isinstance(model, ExportedModel) and not (given or ranks_paths) else given


def _are_paths(images: Any) -> bool:
    is_flat_list = isinstance(images, list | tuple | pd.Series | np.ndarray) and np.ndim(images[:1]) == 1
    first = next(iter(images), None) if is_flat_list else images
    return isinstance(first, str | os.PathLike)


def check_images(model: Predictor, images: Any) -> Images:
    """Returns the pixels of an array or a split, once they are found to suit the model."""
    images = images.images if isinstance(images, Split) else images
    if not (isinstance(images, SelectedImages) and images.shape[1:] == model.input_shape[1:]):
        images = checked_images(images, model.input_shape[1:])
    if not len(images):
        raise InputError("There are no images to predict.")
    return images


def _read_files(paths: Any, shape: Any, size: int) -> Iterator[tuple[list[str], np.ndarray, list[str]]]:
    """Yields `size` images at a time: their files, their pixels, and why any could not be read."""
    paths = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    if not any(path.exists() for path in paths):
        raise InputError(f"No such file or folder: {listed(paths, most=5)}.")
    stream = decode_stream(find_images(paths), shape)
    chunk = list(islice(stream, size))
    if not chunk:
        raise InputError(f"There are no images in {listed(paths, most=5)}.")
    blank = np.zeros(shape, np.uint8)
    while chunk:
        files, images, errors = zip(*chunk, strict=True)
        pixels = np.stack([blank if image is None else image for image in images])
        yield [str(file) for file in files], pixels, [error or "" for error in errors]
        chunk = list(islice(stream, size))
