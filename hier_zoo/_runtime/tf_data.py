"""Arrays as `tf.data` pipelines that do not stall.

In TensorFlow 2.22, the thread that autotunes a pipeline can miss its end and sleep on, for as long as
the pipeline ran or up to a minute. Keras' own pipelines for arrays and generators are autotuned.
"""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import keras
import numpy as np

from hier_zoo._runtime import hardware

DEFAULT_BATCH = 32
SMALL_EPOCH_BYTES = 2**26
_LEFT_TO_KERAS = ("steps", "steps_per_epoch", "validation_steps", "class_weight")


def feed_steps(make_batch: Callable[[int], dict[str, np.ndarray]], steps: int, ahead: int) -> Any:
    """Returns what `fit` takes for the inputs `make_batch(step)`, made `ahead` steps in advance."""
    if hardware.backend() != "tensorflow":
        return ((make_batch(step),) for step in range(steps))
    import tensorflow as tf

    first = make_batch(0)
    # A function has to be traced for every epoch, which can take longer than a small one's steps.
    if steps * sum(part.nbytes for part in first.values()) <= SMALL_EPOCH_BYTES:
        batches = [first, *map(make_batch, range(1, steps))]
        stacked = {name: np.stack([batch[name] for batch in batches]) for name in first}
        with tf.device("CPU"):
            return _prefetch(tf.data.Dataset.from_tensor_slices((stacked,)), ahead)

    def make_parts(step: np.int64) -> list[np.ndarray]:
        return list((make_batch(int(step)) if step else first).values())

    def fetch(step: Any) -> tuple[dict[str, Any]]:
        parts = tf.numpy_function(make_parts, [step], [part.dtype for part in first.values()])
        named = zip(first, parts, strict=True)
        return ({name: tf.ensure_shape(part, first[name].shape) for name, part in named},)

    # `from_generator` would be shorter, but it changes the allocator's settings for the whole process.
    return _prefetch(tf.data.Dataset.range(steps).map(tf.autograph.experimental.do_not_convert(fetch)), ahead)


def batch_arrays(arrays: tuple[Any, ...], batch_size: int | None, shuffle: bool = False) -> Any:
    """Returns a pipeline that is shuffled anew in each epoch, which Keras 3.16 does not do for arrays."""
    import tensorflow as tf

    with tf.device("CPU"):
        tensors = keras.tree.map_structure(tf.constant, arrays)

    def gather(rows: Any) -> Any:
        return keras.tree.map_structure(lambda part: tf.gather(part, rows), tensors)

    rows = tf.data.Dataset.range(len(arrays[0]))
    if shuffle:
        rows = rows.shuffle(len(arrays[0]))
    return _prefetch(rows.batch(batch_size or DEFAULT_BATCH).map(gather))


def with_pipelines(arguments: dict[str, Any]) -> dict[str, Any]:
    """Replaces the arrays among the arguments of `fit`, `evaluate` or `predict`. Rarer uses are left."""
    given = [name for name in ("x", "y", "sample_weight") if arguments.get(name) is not None]
    arrays = tuple(arguments[name] for name in given)
    is_rare = any(map(arguments.get, _LEFT_TO_KERAS)) or arguments.get("shuffle") == "batch"
    lacks_labels = "y" in arguments and "y" not in given
    if hardware.backend() != "tensorflow" or is_rare or lacks_labels or not _are_plain_arrays(arrays):
        return arguments

    validation = arguments.get("validation_data")
    if validation is None and arguments.get("validation_split"):
        end = math.floor(len(arrays[0]) * (1 - arguments["validation_split"]))
        if not 0 < end < len(arrays[0]):
            return arguments
        validation = keras.tree.map_structure(itemgetter(slice(end, None)), arrays)
        arrays = keras.tree.map_structure(itemgetter(slice(end)), arrays)

    changed = arguments | dict.fromkeys(given)
    changed["x"] = batch_arrays(arrays, arguments["batch_size"], arguments.get("shuffle", False))
    if isinstance(validation, tuple) and _are_plain_arrays(validation):
        batch_size = arguments["validation_batch_size"] or arguments["batch_size"]
        changed["validation_data"] = batch_arrays(validation, batch_size)
    if "shuffle" in arguments:
        changed["shuffle"] = False
    return changed


def _are_plain_arrays(arrays: tuple[Any, ...]) -> bool:
    """Whether all are NumPy arrays with the same number of rows, at least one."""
    parts = keras.tree.flatten(arrays)
    if not all(isinstance(part, np.ndarray) and part.ndim for part in parts):
        return False
    lengths = {len(part) for part in parts}
    return len(lengths) == 1 and 0 not in lengths


def _prefetch(dataset: Any, batches: int = 2) -> Any:
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.prefetch(batches).with_options(options)
