"""How steps are run: on how many devices, through XLA or not, and how many to a dispatch."""

import math
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from numbers import Integral

import keras

from hier_zoo._runtime import hardware
from hier_zoo.data.pixels import Images
from hier_zoo.errors import InputError

Scope = Callable[[], AbstractContextManager[None]]
STEPS_PER_DISPATCH = 32
MOST_RESIDENT_STEPS_PER_DISPATCH = 1024


def check_count(count: int, batch_size: int) -> None:
    """Raises unless this machine has `count` devices, and they can share a batch evenly."""
    if count == 1:
        return
    available = len(_list_devices())
    if not isinstance(count, Integral) or not 1 <= count <= available:
        raise InputError(f"devices must be from 1 to {available} on this machine, not {count!r}.")
    if batch_size % count:
        raise InputError(f"batch_size must be a multiple of devices={count}, not {batch_size}.")


def uses_xla(count: int, asked: bool | None) -> bool:
    """XLA is the default, except for TensorFlow on a CPU, where it is slower, or on several devices."""
    if hardware.backend() == "jax":
        return asked is not False
    if count == 1:
        return hardware.has_gpu() if asked is None else asked
    if asked:
        raise InputError("TensorFlow cannot use XLA on several devices. Leave jit_compile out, or use JAX.")
    warnings.warn("On several devices TensorFlow trains without XLA; JAX keeps it.", stacklevel=3)
    return False


def can_keep_resident(inputs: Images, count: int, xla: bool) -> bool:
    """Whether training inputs can stay on the GPU. Only XLA can pick rows of uint8 there."""
    if not (hardware.has_gpu() and count == 1 and xla):
        return False
    size = math.prod(inputs.shape) * inputs[:1].itemsize
    return size <= min(hardware.GIB, hardware.memory_bytes() / 8)


def choose_steps_per_dispatch(steps: int, resident: bool) -> int:
    """Returns many on a GPU, where dispatching dominates small models, and otherwise 1."""
    if not hardware.has_gpu():
        return 1
    if hardware.backend() == "tensorflow":
        return min(steps, STEPS_PER_DISPATCH)
    # JAX would compile again for a remainder. Without images, a long dispatch takes no memory.
    most = MOST_RESIDENT_STEPS_PER_DISPATCH if resident else STEPS_PER_DISPATCH
    divisors = [number for number in range(1, most + 1) if steps % number == 0]
    long_enough = [number for number in divisors if number >= STEPS_PER_DISPATCH / 2]
    return min(long_enough or divisors, key=lambda number: abs(number - STEPS_PER_DISPATCH))


@cache  # A second MirroredStrategy in one process would reuse the first one's collective keys.
def replicating_scope(count: int) -> Scope:
    """Returns a context in which new variables are replicated, and `fit` splits each batch."""
    if count == 1:
        return nullcontext
    if hardware.backend() == "jax":
        return keras.distribution.DataParallel(devices=_list_devices()[:count]).scope
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(_list_devices()[:count]).scope


def _list_devices() -> list[str]:
    kind = "gpu" if hardware.has_gpu() else "cpu"
    if hardware.backend() == "jax":
        return keras.distribution.list_devices(kind)
    import tensorflow as tf

    return [device.name for device in tf.config.list_logical_devices(kind.upper())]
