"""Batch sizes that fit: estimated for the default one, and tried out once memory has run out."""

import gc
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras

from hier_zoo._runtime import hardware
from hier_zoo._runtime.footprint import Footprint, count_routing_values
from hier_zoo.layers import CapsuleRouting, SparseRouting

SMALLEST_BATCH = 2  # Batch norm needs two images.


def fit_batch_size(model: keras.Model, batch_size: int, devices: int) -> int:
    """Halves `batch_size` until each device's share of a training step is estimated to fit."""
    footprint = estimate_footprint(model)
    share = batch_size // devices
    while share // 2 >= SMALLEST_BATCH and not footprint.fits(share):
        share //= 2
    return batch_size if share == batch_size // devices else share * devices


def estimate_footprint(model: keras.Model) -> Footprint:
    """Counts the trained weights, and every trained layer's values as kept for the backward pass."""
    weights = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    return Footprint(weights, sum(map(_count_values, _trained_layers(model))))


def explain_shortage(batch_size: int, devices: int, try_step: Callable[[int], None], saved: bool) -> str:
    """Returns a message with the largest halved batch size at which `try_step` finds enough memory.

    `saved` says that the run's folder holds a checkpoint.
    """
    advice = "Not even the smallest batch fits. Use a smaller model, such as width=0.5, or smaller images."
    share = batch_size // devices // 2
    while share >= SMALLEST_BATCH:
        gc.collect()  # Frees the step that failed.
        size = share * devices
        if fits_in_memory(partial(try_step, size)):
            advice = f"A trial step worked with batch_size={size} (--batch-size {size})."
            break
        share //= 2
    message = f"Training ran out of memory at a batch size of {batch_size}. {advice}"
    if saved:
        message += (
            " The checkpoint is intact: with other programs' memory freed, the same call resumes it. "
            "Another batch size is another run, and needs a new folder."
        )
    return message


def fits_in_memory(work: Callable[[], None]) -> bool:
    """Does `work`, and returns False if it ran out of memory."""
    try:
        work()
    except Exception as error:
        if hardware.is_out_of_memory(error):
            return False
        raise
    return True


def _trained_layers(model: keras.Model) -> Iterator[Any]:
    for layer in model.layers:
        if not isinstance(layer, keras.Model):
            yield layer
        elif layer.trainable:
            yield from _trained_layers(layer)


def _count_values(layer: Any) -> int:
    """Returns how many values a layer keeps for one image."""
    try:
        shapes = [output.shape[1:] for output in keras.tree.flatten(layer.output)]
    except AttributeError:  # Inside a subclassed model, Keras has recorded no shapes.
        return 0
    values = sum(math.prod(size or 1 for size in shape) for shape in shapes)
    if isinstance(layer, keras.layers.MultiHeadAttention):
        tokens = math.prod(size or 1 for size in shapes[0][:-1])
        return 5 * values + layer.num_heads * tokens**2  # Its projections, and its attention weights.
    if isinstance(layer, CapsuleRouting):
        inputs, input_dim, classes, dim = layer.kernel.shape
        return values + count_routing_values(inputs, input_dim, classes, dim, layer.iterations)
    if isinstance(layer, SparseRouting):
        shared, shared_dim, dim, classes = layer.kernel.shape
        return values + count_routing_values(shared + 1, shared_dim, classes, dim, layer.iterations)
    return values
