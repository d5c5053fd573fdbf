"""Scoring and calibrating a model on labelled images."""

from typing import Any

import numpy as np

from hier_zoo.calibration import Calibration, build_decoder, fit_calibration
from hier_zoo.data import Dataset, load_dataset, official
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike
from hier_zoo.inference.prediction import Scores, check_images, choose_decoding, raw_scores
from hier_zoo.metrics import calibration_error, score
from hier_zoo.runs import Predictor, PredictorLike, as_predictor
from hier_zoo.taxonomy.comparison import require_same_taxonomy


def evaluate(
    model: PredictorLike,
    data: Dataset,
    split: str = "test",
    *,
    method: str | None = None,
    precision: float | None = None,
) -> dict[str, float]:
    """Scores a model on labelled images: the metrics of `hier_zoo.score`, and `calibration_error`.

    A model with a test for unfamiliar photos also gives `unfamiliar`: the share of the images that
    `hier_zoo.predict` would turn away. The other metrics count them like any other image.

    Args:
        model: A model, a run, or the path of either; or a `.onnx` or `.tflite` file.
        data: A dataset in the model's taxonomy, from `hier_zoo.load_dataset`.
        split: "test" (the default), "validation" or "train".
        method: How answers are decoded, as in `hier_zoo.predict`. Default: "best_path".
        precision: Answer only as deep as keeps this share of the answers right, such as 0.95.
            Default: always answer down to a leaf.
    """
    model = as_predictor(model)
    if not isinstance(data, Dataset):
        raise InputError(f"data must come from hier_zoo.load_dataset, not be a {type(data).__name__}.")
    require_same_taxonomy(model.taxonomy, data.taxonomy)
    require_known("split", split, [part for part in ("test", "validation", "train") if getattr(data, part)])
    held_out = getattr(data, split)
    decoding = choose_decoding(model, method=method, precision=precision)
    scores, unfamiliar = model.compute_scores(check_images(model, held_out))
    metrics = metrics_of(model, held_out.labels, scores, **decoding)
    if model.tells_unfamiliar:
        metrics["unfamiliar"] = float(unfamiliar.mean())
    return metrics


def dataset_for(model: Predictor, source: PathLike, **options: Any) -> Dataset:
    """Loads `source` at the model's size and in its taxonomy, and holds nothing out."""
    if source not in official.NAMES:
        options |= {"taxonomy": model.taxonomy, "test": 0}
    return load_dataset(source, image_size=model.input_shape[1:], **options)


def calibrate(model: Predictor, images: Any, labels: Any) -> Calibration:
    """Calibrates `model` in place, on images that it was not trained on. `train` does this itself."""
    model.calibration = fit_calibration(model.taxonomy, raw_scores(model, images), labels)
    return model.calibration


def metrics_of(
    model: Predictor,
    labels: np.ndarray,
    scores: Scores,
    method: str = "best_path",
    precision: float | None = None,
) -> dict[str, float]:
    """Scores the model's answers. Top-k accuracies come from the raw scores."""
    taxonomy = model.taxonomy
    decoder = build_decoder(model, method, precision)
    answers = decoder.answer_all(scores)
    predicted_ids = taxonomy.to_ids(answers.back_off(decoder.threshold))
    metrics = score(taxonomy, labels, scores) | score(taxonomy, labels, predicted_ids)
    confidence, correct = answers.judge_leaves(taxonomy.to_slots(labels))
    if len(correct):
        metrics["calibration_error"] = calibration_error(confidence, correct)
    return metrics
