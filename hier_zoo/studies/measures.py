"""A finished run's figures, under the names and in the units of its paper."""

import math
import time
from typing import Any

from hier_zoo.data.dataset import Dataset
from hier_zoo.metrics import score
from hier_zoo.runs import Run
from hier_zoo.studies.ht_capsnet import TIMED_BATCHES
from hier_zoo.studies.study import Study

MEGABYTE = 2**20
BYTES_PER_VALUE = 4


def measure(study: Study, run: Run, data: Dataset) -> dict[str, float]:
    """Gives the figures of the study's columns."""
    if study.paper == "ht_capsnet":
        figures = _measure_routing(run, data) if study.timed else _score_in_percent(run)
    else:
        figures = _measure_cost(run) if study.timed else _rename_scores(run)
    return {metric: round(float(figures[metric]), 6) for metric in study.metrics if metric in figures}


def count_flops(model: Any) -> int:
    """Counts two per multiply-add for one image, with attention and routing as the papers write them."""
    from hier_zoo.layers import CapsuleRouting

    total = 0
    for layer in _list_layers(model):
        if isinstance(layer, CapsuleRouting):
            total += _count_routing_products(layer)
        elif hasattr(layer, "kernel"):
            is_convolution = hasattr(layer, "strides")
            positions = math.prod(layer.output.shape[1:-1]) if is_convolution else 1
            total += positions * math.prod(layer.kernel.shape)
    return 2 * total


def count_layer_outputs(model: Any) -> int:
    """Counts the values that all layers give for one image, but for layers that only name or scale."""
    import keras

    from hier_zoo.layers import Pixels

    layers = [layer for layer in _list_layers(model) if not isinstance(layer, keras.layers.Identity | Pixels)]
    outputs = keras.tree.flatten([layer.output for layer in layers])
    return sum(math.prod(output.shape[1:]) for output in outputs)


def _rename_scores(run: Run) -> dict[str, float]:
    return {
        **run.metrics,
        "hierarchical_accuracy": run.metrics["exact_match"],
        "hierarchical_consistency": run.metrics["consistency"],
        "hierarchical_f1": run.metrics["h_f1"],
        "parameters_millions": run.metrics["parameters"] / 1e6,
    }


def _score_in_percent(run: Run) -> dict[str, float]:
    assert run.held_out is not None  # Every official dataset has a test split.
    scores = score(run.taxonomy, run.held_out.labels, run.held_out.scores, convention="per_image")
    return {metric: 100 * value for metric, value in scores.items()}


def _rebuild(run: Run) -> Any:
    """Builds the run's architecture with random weights: studies keep no model, and its cost needs none."""
    from hier_zoo.models import build

    options = {**run.settings["options"], "weights": None}
    return build(run.settings["model"], run.taxonomy, **options)


def _measure_cost(run: Run) -> dict[str, float]:
    model = _rebuild(run)
    weights = run.metrics["total_parameters"]
    # The paper's estimate: a batch of 128, and one byte for each weight.
    memory = 128 * BYTES_PER_VALUE * count_layer_outputs(model) + weights
    return {
        "flops": count_flops(model) / 1e6,
        "gpu_memory": memory / MEGABYTE,
        "parameters": weights / 1e6,
        "weight_memory": BYTES_PER_VALUE * weights / MEGABYTE,
        "training_time": run.metrics["train_seconds"] / 60,
    }


def _measure_routing(run: Run, data: Dataset) -> dict[str, float]:
    from hier_zoo.inference.prediction import raw_scores

    model = _rebuild(run)
    images = (data.test or data.train).images[:]
    raw_scores(model, images)  # Compiles.
    started = time.perf_counter()
    raw_scores(model, images)
    latency = (time.perf_counter() - started) / len(images)
    sample_time = run.history["seconds"].iloc[1:].median() / len(data.train)
    return {
        "mflops": count_flops(model) / 1e6,
        "epoch_time_s": sample_time * TIMED_BATCHES * 32,
        "sample_time_ms": 1000 * sample_time,
        "latency_ms": 1000 * latency,
        "throughput_per_s": 1 / latency,
    }


def _count_routing_products(layer: Any) -> int:
    kernel = math.prod(layer.kernel.shape)
    votes = kernel // layer.kernel.shape[1]
    # Each iteration sums the votes, and all but the last compare them with the result.
    total = kernel + votes * (2 * layer.iterations - 1)
    if hasattr(layer, "query_kernel"):  # Attention.
        parents = layer.input[1] if isinstance(layer.input, list | tuple) else layer.output
        parent_count, parent_dim = parents.shape[1:]
        heads_dim = layer.num_heads * layer.key_dim
        total += 2 * heads_dim * (layer.classes * (layer.dim + parent_count) + parent_count * parent_dim)
        if hasattr(layer, "gate"):  # Agreement with the parent level.
            total += votes + parent_count * layer.dim * (parent_dim + layer.classes)
    return total


def _list_layers(model: Any) -> list[Any]:
    """Lists the layers, with those of nested models in their place."""
    layers = []
    for layer in model.layers:
        layers += _list_layers(layer) if hasattr(layer, "layers") else [layer]
    return layers
