"""A finished run's figures, under the names and in the units of its paper."""

import math
import time
from typing import Any

import hier_zoo
from hier_zoo.data.dataset import Dataset
from hier_zoo.metrics import score
from hier_zoo.studies.ht_capsnet import TIMED_BATCHES
from hier_zoo.studies.study import Study

MEGABYTE = 2**20


def measure(study: Study, run: Any, data: Dataset) -> dict[str, float]:
    if study.timed:
        figures = _routing_cost(run, data) if study.paper == "ht_capsnet" else _model_cost(run)
    else:
        figures = _percent_scores(run) if study.paper == "ht_capsnet" else _fraction_scores(run)
    return {metric: round(float(figures[metric]), 6) for metric in study.metrics if metric in figures}


def _fraction_scores(run: Any) -> dict[str, float]:
    return {
        **run.metrics,
        "hierarchical_accuracy": run.metrics["exact_match"],
        "hierarchical_consistency": run.metrics["consistency"],
        "hierarchical_f1": run.metrics["h_f1"],
        "parameters_millions": run.metrics["parameters"] / 1e6,
    }


def _percent_scores(run: Any) -> dict[str, float]:
    scores = score(run.taxonomy, run.held_out.labels, run.held_out.scores, convention="per_image")
    return {metric: 100 * value for metric, value in scores.items()}


def _rebuilt(run: Any) -> Any:
    """The run's architecture with random weights: studies keep no model, and its cost needs none."""
    return hier_zoo.build(run.settings["model"], run.taxonomy, **{**run.settings["options"], "weights": None})


def _model_cost(run: Any) -> dict[str, float]:
    model, weights = _rebuilt(run), run.metrics["total_parameters"]
    return {
        "flops": flops(model) / 1e6,
        "gpu_memory": (128 * 4 * layer_outputs(model) + weights) / MEGABYTE,
        "parameters": weights / 1e6,
        "weight_memory": 4 * weights / MEGABYTE,
        "training_time": run.metrics["train_seconds"] / 60,
    }


def _routing_cost(run: Any, data: Dataset) -> dict[str, float]:
    from hier_zoo.inference.prediction import raw_scores

    model, images = _rebuilt(run), (data.test or data.train).images[:]
    raw_scores(model, images)  # Compiles.
    started = time.perf_counter()
    raw_scores(model, images)
    latency = (time.perf_counter() - started) / len(images)
    sample_time = run.history["seconds"].iloc[1:].median() / len(data.train)
    return {
        "mflops": flops(model) / 1e6,
        "epoch_time_s": sample_time * TIMED_BATCHES * 32,
        "sample_time_ms": 1000 * sample_time,
        "latency_ms": 1000 * latency,
        "throughput_per_s": 1 / latency,
    }


def flops(model: Any) -> int:
    """Twice the multiply-accumulates for one image, with attention and routing as the papers write them."""
    return 2 * sum(map(_multiply_accumulates, _layers(model)))


def _multiply_accumulates(layer: Any) -> int:
    from hier_zoo.layers import CapsuleRouting

    if not hasattr(layer, "kernel"):
        return 0
    kernel = math.prod(layer.kernel.shape)
    if not isinstance(layer, CapsuleRouting):
        is_convolution = hasattr(layer, "strides")
        return kernel * (math.prod(layer.output.shape[1:-1]) if is_convolution else 1)
    votes = kernel // layer.kernel.shape[1]
    total = kernel + votes * (2 * layer.iterations - 1)
    if hasattr(layer, "query_kernel"):
        parents = layer.input[1] if isinstance(layer.input, list | tuple) else layer.output
        rows, size = parents.shape[1:]
        heads = layer.num_heads * layer.key_dim
        total += 2 * heads * (layer.classes * (layer.dim + rows) + rows * size)
        if hasattr(layer, "gate"):
            total += votes + rows * layer.dim * (size + layer.classes)
    return total


def layer_outputs(model: Any) -> int:
    """How many values all the layers give for one image. Layers that only name or scale are left out."""
    import keras

    from hier_zoo.layers import Pixels

    counted = (layer for layer in _layers(model) if not isinstance(layer, keras.layers.Identity | Pixels))
    return sum(math.prod(out.shape[1:]) for layer in counted for out in keras.tree.flatten(layer.output))


def _layers(model: Any) -> list[Any]:
    return [
        inner for layer in model.layers for inner in (_layers(layer) if hasattr(layer, "layers") else [layer])
    ]
