"""The figures of both papers, for any run. Each function returns a matplotlib `Figure`.

A run is a `Run` or its folder. The figures that take images also accept a model; only they load Keras.
"""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import hier_zoo
from hier_zoo.calibration import build_decoder
from hier_zoo.data.pixels import checked_images
from hier_zoo.errors import InputError, require_known
from hier_zoo.metrics import class_paths
from hier_zoo.reporting import plots
from hier_zoo.reporting.report import write_report
from hier_zoo.reporting.review import Review
from hier_zoo.runs import Run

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
MOST_CLASSES = 100


def curves(run: Any) -> Figure:
    """Loss, accuracy per level, exact match and consistency over the epochs."""
    run = _opened(run)
    return plots.curves(run.history, run.taxonomy.level_names)


def predicted_tree(run: Any, method: str = "independent") -> Figure:
    """The tree redrawn from the held-out predictions (BA-CNN, Figures 14-18).

    Pairs that are no edge of the taxonomy are red. Only `"independent"` can predict those.
    """
    run = _opened(run)
    review = Review(run, method)
    title = f"{run.settings['model']}: consistency {review.metrics['consistency']:.1%}"
    return plots.predicted_tree(run.taxonomy, review.predicted, title)


def attention_over_epochs(*runs: Any) -> Figure:
    """The mean weight that each level gives each branch, a row per run (BA-CNN, Figures 19, 21, 22)."""
    opened = _several(runs)
    histories = {}
    for number, (run, label) in enumerate(zip(opened, _labels(opened), strict=True), start=1):
        if "attention_1_1" not in run.history:
            raise InputError(f"{run.settings['model']} has no attention over branches; ba_cnn does.")
        if run.taxonomy.level_names != opened[0].taxonomy.level_names:
            raise InputError("Runs in one figure need the same levels. Draw one figure per taxonomy.")
        histories[f"{label} ({number})" if label in histories else label] = run.history
    return plots.attention_over_epochs(histories, opened[0].taxonomy.level_names)


def attention_by_class(
    run: Any, images: Any, labels: Any, classes: Sequence[Any] | None = None, images_per_class: int = 100
) -> Figure:
    """The trained model's mean attention within each class (BA-CNN, Figures 20, 23, 24).

    `classes` are names or paths at any level. The default is the finest level with at most 20.
    """
    from hier_zoo.inference.probes import attention_weights

    model = _model(run)
    taxonomy = model.taxonomy
    truth = _truth(taxonomy, images, labels)
    if classes is None:
        level = max((at for at, count in enumerate(taxonomy.class_counts) if count <= 20), default=0)
        nodes = [(level, int(at)) for at in np.unique(truth[:, level]) if at >= 0][:MOST_CLASSES]
    else:
        named = taxonomy.encode([classes] if isinstance(classes, str) else classes)
        nodes = [(int(level), int(ids[level])) for ids in named for level in np.flatnonzero(ids >= 0)[-1:]]
    rows = {}
    for level, at in nodes:
        names = taxonomy.classes[taxonomy.level_names[level]]
        name = names[at] if names.count(names[at]) == 1 else class_paths(taxonomy, level)[at]
        rows[name] = _sample(np.flatnonzero(truth[:, level] == at), images_per_class)
    if not rows or (absent := [name for name, found in rows.items() if not len(found)]):
        raise InputError(f"There are no images of the classes {absent if rows else 'to draw'}.")
    weights = attention_weights(model, _pixels(model, images, np.concatenate(list(rows.values()))))
    by_class = np.split(weights, np.cumsum([len(found) for found in rows.values()])[:-1])
    means = {name: table.mean(axis=0) for name, table in zip(rows, by_class, strict=True)}
    return plots.attention_by_class(means, taxonomy.level_names)


def accuracy_against_width(
    runs: Iterable[Any], metric: str = "exact_match", option: str = "branch_units"
) -> Figure:
    """A metric against a builder option (BA-CNN, Figures 10-12).

    Runs that differ in any other option get a curve of their own; seeds and folds are averaged.
    """
    opened = _several(runs)
    for run in opened:
        require_known("metric", metric, run.metrics)
        if not isinstance(run.settings["options"].get(option), Real):
            raise InputError(
                f"Every run must set {option} to a number, but one has only {run.settings['options']}. "
                "Name the option that varies with option=."
            )
    columns = {
        "curve": _labels(opened, ignoring=option),
        "width": [run.settings["options"][option] for run in opened],
        "value": [run.metrics[metric] for run in opened],
    }
    return plots.against_width(pd.DataFrame(columns), option, metric)


def parameters_against_width(
    taxonomy: Any,
    models: Sequence[str] = ("b_cnn", "h_cnn", "add_net", "concat_net", "ba_cnn"),
    widths: Sequence[int] = (32, 64, 128, 256, 512),
    **options: Any,
) -> Figure:
    """Trainable parameters against a branch width common to all levels (BA-CNN, Figure 13)."""
    rows = []
    for name, width in product(models, widths):
        weights = hier_zoo.build(name, taxonomy, branch_units=width, **options).trainable_weights
        rows.append((name, width, sum(math.prod(weight.shape) for weight in weights)))
    return plots.against_width(
        pd.DataFrame(rows, columns=["curve", "width", "value"]), "branch_units", "parameters"
    )


def activation_maps(run: Any, images: Any) -> Figure:
    """Which pixels move the score of the predicted class, per level (HT-CapsNet, Figure 1).

    A map is the absolute gradient of that score, largest over the channels, lightly blurred and
    scaled to its own maximum. The paper names no method.
    """
    from scipy.ndimage import gaussian_filter

    from hier_zoo.inference.probes import score_gradients

    if not 0 < len(images) <= MOST_MAPPED_IMAGES:
        raise InputError(f"Pass 1 to {MOST_MAPPED_IMAGES} images, such as images[:6], not {len(images):,}.")
    model = _model(run)
    taxonomy, pixels = model.taxonomy, _pixels(model, images, np.arange(len(images)))
    slots, _ = build_decoder(model)(model.predict(pixels, verbose=0))
    maps = {}
    for name, gradient in score_gradients(model, pixels, slots).items():
        heat = gaussian_filter(np.abs(gradient).max(axis=-1), np.array(pixels.shape[1:3]) / 32, axes=(1, 2))
        maps[name] = heat / np.maximum(heat.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)
    return plots.activation_maps(pixels, maps, taxonomy.names(taxonomy.to_ids(slots)))


def tsne(run: Any, images: Any, labels: Any, most_images: int = 1000) -> Figure:
    """t-SNE of each level's features, coloured by the true class (HT-CapsNet, Figure 3).

    A flat model has one set of features, which is then coloured by each level in turn.
    """
    from sklearn.manifold import TSNE

    from hier_zoo.inference.probes import level_features

    model = _model(run)
    truth = _truth(model.taxonomy, images, labels)
    rows = _sample(np.arange(len(truth)), most_images)
    if len(rows) < 5:
        raise InputError(f"t-SNE needs at least 5 images, not {len(rows)}.")
    embedder = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=0)
    features = level_features(model, _pixels(model, images, rows))
    points = {name: embedder.fit_transform(table) for name, table in features.items()}
    finest = list(points.values())[-1]
    by_level = {name: points.get(name, finest) for name in model.taxonomy.level_names}
    return plots.embeddings(model.taxonomy, by_level, truth[rows])


def _opened(run: Any) -> Run:
    if isinstance(run, list | tuple):
        raise InputError("This figure takes one run, not a list. Draw one for each.")
    return Run.open(run) if isinstance(run, str | os.PathLike) else run


def _several(runs: Iterable[Any]) -> list[Run]:
    if not (opened := list(map(_opened, runs))):
        raise InputError("Pass at least one run.")
    return opened


def _model(run: Any) -> Any:
    return hier_zoo.load(run) if isinstance(run, str | os.PathLike) else getattr(run, "model", run)


def _labels(runs: Sequence[Run], ignoring: str = "") -> list[str]:
    """Each run's model, with the settings in which the runs of that model differ."""
    described: list[tuple[str, Mapping[str, Any]]] = []
    for settings in (run.settings for run in runs):
        entries = {"data": settings["data"]["name"], **settings["recipe"], **settings["options"]}
        described.append(
            (settings["model"], {k: v for k, v in entries.items() if k not in (ignoring, "options")})
        )
    labels = []
    for model, own in described:
        peers = [other for name, other in described if name == model]
        differing = [
            f"{key}={value}" for key, value in own.items() if any(peer.get(key) != value for peer in peers)
        ]
        labels.append(", ".join([model, *differing]))
    return labels


def _truth(taxonomy: Any, images: Any, labels: Any) -> np.ndarray:
    truth = taxonomy.encode(labels)
    if len(truth) != len(images):
        raise InputError(f"There are {len(images):,} images but {len(truth):,} labels.")
    return truth


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _pixels(model: Any, images: Any, rows: np.ndarray) -> np.ndarray:
    return checked_images([images[row] for row in rows.tolist()], model.input_shape[1:])
