"""Scoring and calibrating a model on labelled images."""

from typing import Any

import numpy as np

from hier_zoo.calibration import Calibration, fit_calibration
from hier_zoo.data import Dataset, load_dataset, official
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike
from hier_zoo.inference.prediction import Decoder, Scores, raw_scores
from hier_zoo.metrics import calibration_error, score
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.models.saving import ModelLike, as_model

ROWS_PER_BLOCK = 1024


def evaluate(
    model: ModelLike,
    data: Dataset,
    split: str = "test",
    *,
    method: str = "best_path",
    precision: float | None = None,
) -> dict[str, float]:
    """The metrics of `hier_zoo.score`, and the calibration error, on one split of `data`."""
    model = as_model(model)
    if not isinstance(data, Dataset):
        raise InputError(f"data must come from hier_zoo.load_dataset, not be a {type(data).__name__}.")
    model.require_taxonomy(data.taxonomy)
    require_known("split", split, [part for part in ("test", "validation", "train") if getattr(data, part)])
    held_out = getattr(data, split)
    return metrics_of(model, held_out.labels, raw_scores(model, held_out), method, precision)


def dataset_for(model: HierarchicalModel, source: PathLike, **options: Any) -> Dataset:
    """Loads `source` at the model's size and in its taxonomy, and holds nothing out."""
    if source not in official.NAMES:
        options |= {"taxonomy": model.taxonomy, "test": 0}
    return load_dataset(source, image_size=model.input_shape[1:], **options)


def calibrate(model: HierarchicalModel, images: Any, labels: Any) -> Calibration:
    """Calibrates `model` in place, on images that it was not trained on. `train` does this itself."""
    model.calibration = fit_calibration(model.taxonomy, raw_scores(model, images), labels)
    return model.calibration


def metrics_of(
    model: HierarchicalModel, labels: np.ndarray, scores: Scores, method: str, precision: float | None = None
) -> dict[str, float]:
    """Top-k accuracies come from the raw scores; all else from the decoded answers."""
    taxonomy, finest = model.taxonomy, model.taxonomy.level_names[-1]
    decoder, blocks = Decoder(model, method, precision), []
    for start in range(0, len(labels), ROWS_PER_BLOCK):
        slots, probabilities = decoder(
            {name: table[start:][:ROWS_PER_BLOCK] for name, table in scores.items()}
        )
        blocks.append((slots, probabilities[finest].argmax(axis=1), probabilities[finest].max(axis=1)))
    slots, leaves, confidence = map(np.concatenate, zip(*blocks, strict=True))
    metrics = score(taxonomy, labels, scores) | score(taxonomy, labels, taxonomy.to_ids(slots))
    true_leaves = taxonomy.to_slots(labels)[:, -1]
    if (known := true_leaves >= 0).any():
        metrics["calibration_error"] = calibration_error(confidence[known], (leaves == true_leaves)[known])
    return metrics
