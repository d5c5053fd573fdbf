"""Running a Keras model over many images, a batch at a time."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime import hardware
from hier_zoo.data.pixels import Images


def batch_size() -> int:
    return 256 if hardware.has_gpu() else 64


def never_alone(function: Callable[[Any], Any], inputs: Any, anywhere: bool = False) -> Any:
    """Calls `function` with a lone image doubled, on TensorFlow's CPU or, for an export, `anywhere`.

    At batch size 1, TensorFlow 2.22 gives oneDNN a layout for which it has only its reference
    convolution on AVX2, which is 40 to 400 times slower.
    """
    first = keras.tree.flatten(inputs)[0]
    at_risk = anywhere or hardware.is_tensorflow_cpu()
    if not at_risk or first.shape[0] not in (None, 1):
        return function(inputs)
    count = ops.shape(first)[0]
    extra = 1 if first.shape[0] else ops.cast(ops.equal(count, 1), "int32")
    doubled = keras.tree.map_structure(lambda part: ops.concatenate([part, part[:extra]]), inputs)
    return keras.tree.map_structure(lambda part: part[:count], function(doubled))


def batches(model: keras.Model, inputs: Images) -> Iterator[Any]:
    """Yields the model's outputs, batch by batch."""
    full = batch_size()
    for start in range(0, len(inputs), full):
        batch = inputs[start : start + full]
        if not model.jit_compile:
            padded_size = max(len(batch), 2)  # See `never_alone`.
        elif start:  # XLA compiles anew for each shape, so a short batch gets one that is likely to recur.
            padded_size = full
        else:
            padded_size = 1 << (len(batch) - 1).bit_length()
        rows = np.minimum(np.arange(padded_size), len(batch) - 1)
        padded_outputs = model.predict_on_batch(batch[rows])
        yield keras.tree.map_structure(itemgetter(slice(len(batch))), padded_outputs)


def outputs(model: keras.Model, inputs: Images) -> Any:
    """Returns the model's outputs for all `inputs`, as NumPy arrays."""
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches(model, inputs))
