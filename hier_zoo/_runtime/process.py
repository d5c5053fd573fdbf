"""What belongs to the whole process. The library leaves it as it was; its owner may tune it."""

import ctypes
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hier_zoo._runtime import compilation_cache

# glibc's names for the parameters of mallopt.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """Tunes the whole process for training, as the `hier-zoo` command does for its own.

    XLA's compilations are kept on disk, so that the next process starts sooner on a GPU or on JAX.
    glibc reuses freed tensors, and does not return them to the system after every step.
    Call it first in a script: TensorFlow reads its settings when it first looks for devices.
    """
    compilation_cache.enable()
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # The most that glibc accepts.


@contextmanager
def borrowing_generators(seed: int = 0) -> Iterator[None]:
    """Seeds Python's and NumPy's generators for the block, and then puts back the user's states.

    Keras draws the seed of every initialiser and dropout layer from Python's.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
