"""Data parallelism on the backend's own engine."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from numbers import Integral

import keras

from hier_zoo._runtime import hardware
from hier_zoo.errors import InputError

Scope = Callable[[], AbstractContextManager[None]]


def _available() -> list[str]:
    kind = "gpu" if hardware.has_gpu() else "cpu"
    if keras.backend.backend() == "jax":
        return keras.distribution.list_devices(kind)
    import tensorflow as tf

    return [device.name for device in tf.config.list_logical_devices(kind.upper())]


def check(count: int, batch_size: int) -> None:
    if count == 1:
        return
    if not isinstance(count, Integral) or not 1 <= count <= len(_available()):
        raise InputError(f"devices must be from 1 to {len(_available())} on this machine, not {count!r}.")
    if batch_size % count:
        raise InputError(f"batch_size must be a multiple of devices={count}, not {batch_size}.")


def uses_xla(count: int, asked: bool | None) -> bool:
    """XLA is the default, except for TensorFlow on a CPU, where it is slower, or on several devices."""
    if keras.backend.backend() == "jax":
        return asked is not False
    if count > 1 and asked:
        raise InputError("TensorFlow cannot use XLA on several devices. Leave jit_compile out, or use JAX.")
    if count > 1:
        warnings.warn("On several devices TensorFlow trains without XLA; JAX keeps it.", stacklevel=3)
    return count == 1 and (hardware.has_gpu() if asked is None else asked)


@cache  # A second MirroredStrategy in one process would reuse the first one's collective keys.
def scope(count: int) -> Scope:
    """A context in which new variables are replicated, and `fit` splits each batch."""
    if count == 1:
        return nullcontext
    if keras.backend.backend() == "jax":
        return keras.distribution.DataParallel(devices=_available()[:count]).scope
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(_available()[:count]).scope
