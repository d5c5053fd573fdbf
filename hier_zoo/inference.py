"""Running a network over many images, a batch at a time."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import keras
import numpy as np

from hier_zoo import hardware
from hier_zoo.data.pixels import Images


def batch_size() -> int:
    return 256 if hardware.has_gpu() else 64


def batches(network: keras.Model, inputs: Images) -> Iterator[Any]:
    """The network's outputs, batch by batch."""
    full = batch_size()
    for start in range(0, len(inputs), full):
        batch = inputs[start : start + full]
        # XLA compiles anew for each shape, so a short batch is padded to one that is likely to recur.
        padded = full if start else 1 << (len(batch) - 1).bit_length()
        rows = np.minimum(np.arange(padded), len(batch) - 1) if network.jit_compile else slice(None)
        yield keras.tree.map_structure(itemgetter(slice(len(batch))), network.predict_on_batch(batch[rows]))


def outputs(network: keras.Model, inputs: Images) -> Any:
    """The network's outputs for all `inputs`, as NumPy arrays."""
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches(network, inputs))
