"""Running a network over many images, a batch at a time."""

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


def never_alone(network: Callable[[Any], Any], inputs: Any, anywhere: bool = False) -> Any:
    """Calls `network` with a lone image doubled, on TensorFlow's CPU or, for an export, `anywhere`.

    At batch size 1, TensorFlow 2.22 gives oneDNN a layout for which it has only its reference
    convolution on AVX2, which is 40 to 400 times slower.
    """
    first = keras.tree.flatten(inputs)[0]
    at_risk = anywhere or hardware.is_tensorflow_cpu()
    if not at_risk or first.shape[0] not in (None, 1):
        return network(inputs)
    count = ops.shape(first)[0]
    extra = 1 if first.shape[0] else ops.cast(ops.equal(count, 1), "int32")
    doubled = keras.tree.map_structure(lambda part: ops.concatenate([part, part[:extra]]), inputs)
    return keras.tree.map_structure(lambda part: part[:count], network(doubled))


def batches(network: keras.Model, inputs: Images) -> Iterator[Any]:
    """The network's outputs, batch by batch."""
    full = batch_size()
    for start in range(0, len(inputs), full):
        batch = inputs[start : start + full]
        # XLA compiles anew for each shape, so a short batch is padded to one that is likely to recur.
        recurring = full if start else 1 << (len(batch) - 1).bit_length()
        padded = recurring if network.jit_compile else max(len(batch), 2)  # See `never_alone`.
        rows = np.minimum(np.arange(padded), len(batch) - 1)
        yield keras.tree.map_structure(itemgetter(slice(len(batch))), network.predict_on_batch(batch[rows]))


def outputs(network: keras.Model, inputs: Images) -> Any:
    """The network's outputs for all `inputs`, as NumPy arrays."""
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches(network, inputs))
