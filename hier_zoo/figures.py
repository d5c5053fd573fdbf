"""The figures of both papers, for any run. Each function returns a matplotlib `Figure`.

A run is a `Run` or its folder. The figures that take images also accept a model; only they load Keras.
"""

import math
import os
from collections.abc import Iterable, Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hier_zoo.calibration import build_decoder
from hier_zoo.data.pixels import checked_images
from hier_zoo.errors import InputError, require_known
from hier_zoo.metrics import class_paths
from hier_zoo.reporting import plots
from hier_zoo.reporting.report import write_report
from hier_zoo.reporting.review import Review
from hier_zoo.runs import Run, as_model
from hier_zoo.taxonomy import Taxonomy

__all__ = [
    "accuracy_against_width",
    "activation_maps",
    "attention_by_class",
    "attention_over_epochs",
    "curves",
    "parameters_against_width",
    "predicted_tree",
    "tsne",
    "write_report",
]

MOST_MAPPED_IMAGES = 32
FEW_CLASSES = 20
MOST_CLASSES = 100


def curves(run: Any) -> Figure:
    """Draws loss, accuracy per level, exact match and consistency over the epochs."""
    run = _open_run(run)
    return plots.draw_curves(run.history, run.taxonomy.level_names)


def predicted_tree(run: Any, method: str = "independent") -> Figure:
    """Draws the tree from the held-out predictions (BA-CNN, Figures 14-18).

    Pairs that are no edge of the taxonomy are red. Only `"independent"` can predict those.
    """
    run = _open_run(run)
    review = Review(run, method)
    title = f"{run.settings['model']}: consistency {review.metrics['consistency']:.1%}"
    return plots.draw_predicted_tree(run.taxonomy, review.predicted, title)


def attention_over_epochs(*runs: Any) -> Figure:
    """Draws the weight that each level gives each branch, a row per run (BA-CNN, Figures 19, 21, 22)."""
    opened = _open_runs(runs)
    histories = {}
    for number, (run, label) in enumerate(zip(opened, _label_runs(opened), strict=True), start=1):
        if "attention_1_1" not in run.history:
            raise InputError(f"{run.settings['model']} has no attention over branches; ba_cnn does.")
        if run.taxonomy.level_names != opened[0].taxonomy.level_names:
            raise InputError("Runs in one figure need the same levels. Draw one figure per taxonomy.")
        histories[f"{label} ({number})" if label in histories else label] = run.history
    return plots.draw_attention_over_epochs(histories, opened[0].taxonomy.level_names)


def attention_by_class(
    run: Any, images: Any, labels: Any, classes: Sequence[Any] | None = None, images_per_class: int = 100
) -> Figure:
    """Draws the trained model's mean attention within each class (BA-CNN, Figures 20, 23, 24).

    `classes` are names or paths at any level. The default is the finest level with at most 20.
    """
    from hier_zoo.inference.probes import compute_attention

    model = as_model(run)
    taxonomy = model.taxonomy
    truth = _encode_labels(taxonomy, images, labels)
    rows_by_class = {}
    for level, class_id in _choose_classes(taxonomy, truth, classes):
        names = taxonomy.classes[taxonomy.level_names[level]]
        is_unique = names.count(names[class_id]) == 1
        name = names[class_id] if is_unique else class_paths(taxonomy, level)[class_id]
        rows_by_class[name] = _sample_rows(np.flatnonzero(truth[:, level] == class_id), images_per_class)
    absent = [name for name, rows in rows_by_class.items() if not len(rows)]
    if absent or not rows_by_class:
        raise InputError(f"There are no images of the classes {absent or 'to draw'}.")
    all_rows = np.unique(np.concatenate(list(rows_by_class.values())))
    weights = compute_attention(model, _take_pixels(model, images, all_rows))
    means = {name: weights[np.isin(all_rows, rows)].mean(axis=0) for name, rows in rows_by_class.items()}
    return plots.draw_attention_by_class(means, taxonomy.level_names)


def accuracy_against_width(
    runs: Iterable[Any], metric: str = "exact_match", option: str = "branch_units"
) -> Figure:
    """Draws a metric against a builder option (BA-CNN, Figures 10-12).

    Runs that differ in any other option get a curve of their own; seeds and folds are averaged.
    """
    opened = _open_runs(runs)
    for run in opened:
        require_known("metric", metric, run.metrics)
        if not isinstance(run.settings["options"].get(option), Real):
            raise InputError(
                f"Every run must set {option} to a number, but one has only {run.settings['options']}. "
                "Name the option that varies with option=."
            )
    columns = {
        "curve": _label_runs(opened, ignoring=option),
        "width": [run.settings["options"][option] for run in opened],
        "value": [run.metrics[metric] for run in opened],
    }
    return plots.draw_against_width(pd.DataFrame(columns), option, metric)


def parameters_against_width(
    taxonomy: Taxonomy,
    models: Sequence[str] = ("b_cnn", "h_cnn", "add_net", "concat_net", "ba_cnn"),
    widths: Sequence[int] = (32, 64, 128, 256, 512),
    **options: Any,
) -> Figure:
    """Draws trainable parameters against a branch width common to all levels (BA-CNN, Figure 13)."""
    from hier_zoo.models import build

    rows = []
    for name, width in product(models, widths):
        weights = build(name, taxonomy, branch_units=width, **options).trainable_weights
        rows.append((name, width, sum(math.prod(weight.shape) for weight in weights)))
    table = pd.DataFrame(rows, columns=["curve", "width", "value"])
    return plots.draw_against_width(table, "branch_units", "parameters")


def activation_maps(run: Any, images: Any) -> Figure:
    """Draws which pixels move the score of the predicted class, per level (HT-CapsNet, Figure 1).

    A map is the absolute gradient of that score, largest over the channels, lightly blurred and
    scaled to its own maximum. The paper names no method.
    """
    from scipy.ndimage import gaussian_filter

    from hier_zoo.inference.probes import compute_gradients

    if not 0 < len(images) <= MOST_MAPPED_IMAGES:
        raise InputError(f"Pass 1 to {MOST_MAPPED_IMAGES} images, such as images[:6], not {len(images):,}.")
    model = as_model(run)
    taxonomy = model.taxonomy
    pixels = _take_pixels(model, images, np.arange(len(images)))
    blur = np.array(pixels.shape[1:3]) / 32
    slots, _ = build_decoder(model)(model.predict(pixels, verbose=0))
    maps = {}
    for name, gradient in compute_gradients(model, pixels, slots).items():
        heat = gaussian_filter(np.abs(gradient).max(axis=-1), blur, axes=(1, 2))
        peaks = heat.max(axis=(1, 2), keepdims=True)
        maps[name] = heat / np.maximum(peaks, np.finfo(np.float32).tiny)
    return plots.draw_activation_maps(pixels, maps, taxonomy.names(taxonomy.to_ids(slots)))


def tsne(run: Any, images: Any, labels: Any, most_images: int = 1000) -> Figure:
    """Draws t-SNE of each level's features, coloured by the true class (HT-CapsNet, Figure 3).

    A flat model has one set of features, which is then coloured by each level in turn.
    """
    from sklearn.manifold import TSNE

    from hier_zoo.inference.probes import compute_features

    model = as_model(run)
    truth = _encode_labels(model.taxonomy, images, labels)
    rows = _sample_rows(np.arange(len(truth)), most_images)
    if len(rows) < 5:
        raise InputError(f"t-SNE needs at least 5 images, not {len(rows)}.")
    embedder = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=0)
    features = compute_features(model, _take_pixels(model, images, rows))
    points = {name: embedder.fit_transform(table) for name, table in features.items()}
    finest = list(points.values())[-1]
    by_level = {name: points.get(name, finest) for name in model.taxonomy.level_names}
    return plots.draw_embeddings(model.taxonomy, by_level, truth[rows])


def _open_run(run: Any) -> Run:
    if isinstance(run, list | tuple):
        raise InputError("This figure takes one run, not a list. Draw one for each.")
    return Run.open(run) if isinstance(run, str | os.PathLike) else run


def _open_runs(runs: Iterable[Any]) -> list[Run]:
    opened = [_open_run(run) for run in runs]
    if not opened:
        raise InputError("Pass at least one run.")
    return opened


def _choose_classes(taxonomy: Taxonomy, truth: np.ndarray, classes: Any) -> list[tuple[int, int]]:
    """Gives the level and id of each class named, or of those present at the finest level with few."""
    if classes is None:
        small = [level for level, count in enumerate(taxonomy.class_counts) if count <= FEW_CLASSES]
        level = max(small, default=0)
        present = np.unique(truth[truth[:, level] >= 0, level])
        return [(level, class_id) for class_id in present[:MOST_CLASSES]]
    chosen = []
    for ids in taxonomy.encode([classes] if isinstance(classes, str) else classes):
        named_levels = np.flatnonzero(ids >= 0)
        if len(named_levels):
            chosen.append((named_levels[-1], ids[named_levels[-1]]))
    return chosen


def _label_runs(runs: Sequence[Run], ignoring: str = "") -> list[str]:
    """Labels each run by its model, and by the settings in which the runs of that model differ."""

    def list_settings(run: Run) -> dict[str, Any]:
        return {"data": run.settings["data"]["name"], **run.settings["recipe"], **run.settings["options"]}

    labels = []
    for run in runs:
        model = run.settings["model"]
        peers = [list_settings(peer) for peer in runs if peer.settings["model"] == model]
        label = model
        for name, value in list_settings(run).items():
            if name != ignoring and any(peer.get(name) != value for peer in peers):
                label += f", {name}={value}"
        labels.append(label)
    return labels


def _encode_labels(taxonomy: Taxonomy, images: Any, labels: Any) -> np.ndarray:
    truth = taxonomy.encode(labels)
    if len(truth) != len(images):
        raise InputError(f"There are {len(images):,} images but {len(truth):,} labels.")
    return truth


def _sample_rows(rows: np.ndarray, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _take_pixels(model: Any, images: Any, rows: np.ndarray) -> np.ndarray:
    return checked_images([images[row] for row in rows.tolist()], model.input_shape[1:])
