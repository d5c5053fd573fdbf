"""How much accuracy an int8 file loses on held-out photos."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from hier_zoo.calibration import build_decoder
from hier_zoo.data import Dataset, Split
from hier_zoo.data.images import decode_stream
from hier_zoo.files import PathLike
from hier_zoo.inference.evaluation import dataset_for
from hier_zoo.inference.prediction import raw_scores
from hier_zoo.metrics import score
from hier_zoo.runs import RESULT, Predictor, Run
from hier_zoo.serving.exported import ExportedModel
from hier_zoo.taxonomy.comparison import require_same_taxonomy

MOST_PHOTOS = 1000


def find_held_out_photos(source: Any, model: Predictor, data: Any) -> Split | None:
    """Returns a sample of `data` or, without any, of the held-out photos of the run that `source` is."""
    if isinstance(source, str | os.PathLike) and Path(source, RESULT).exists():
        source = Run.open(source)
    if data is None and isinstance(source, Run):
        if source.held_out and source.held_out.files is not None:
            files = np.array([Path(source.folder or "", file) for file in source.held_out.files])
            return _read_again(files, source.held_out.labels, model.input_shape[1:])
        if source.settings["data"]["name"] == "fashion_mnist_sample":  # The others may need a download.
            data = source.settings["data"]["name"]
    if data is None:
        return None
    dataset = data if isinstance(data, Dataset) else dataset_for(model, data)
    require_same_taxonomy(model.taxonomy, dataset.taxonomy)
    split = dataset.test or dataset.validation or dataset.train
    return split.take(_draw_rows(len(split)))


def describe_cost(model: Predictor, path: PathLike, photos: Split | None) -> str:
    if photos is None:
        return (
            "What int8 costs was not measured, since no held-out photos were found. "
            "Pass labelled ones as data= (--data)."
        )
    before, after = (_answer(form, photos) for form in (model, ExportedModel(path)))
    exact_before = score(model.taxonomy, photos.labels, before)["exact_match"]
    exact_after = score(model.taxonomy, photos.labels, after)["exact_match"]
    points = 100 * (exact_after - exact_before)
    changed = np.sum((before != after).any(axis=1))
    return (
        f"On {len(photos):,} held-out photos, exact match is {exact_after:.4f} in int8 and "
        f"{exact_before:.4f} before the export ({points:+.2f} points). Answers changed: {changed:,}."
    )


def _answer(model: Predictor, photos: Split) -> np.ndarray:
    return model.taxonomy.to_ids(build_decoder(model).answer_all(raw_scores(model, photos)).slots)


def _read_again(files: np.ndarray, labels: np.ndarray, shape: tuple[int, ...]) -> Split | None:
    """Reads a sample of the files, less those that have gone since."""
    rows = _draw_rows(len(files))
    images = [image for _, image, _ in decode_stream(files[rows], shape)]
    found = [image for image in images if image is not None]
    return Split(np.stack(found), labels[rows][[image is not None for image in images]]) if found else None


def _draw_rows(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_PHOTOS])
