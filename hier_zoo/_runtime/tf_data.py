"""Arrays as `tf.data` pipelines that do not stall.

In TensorFlow 2.22, the thread that autotunes a pipeline can miss its end and sleep on, for as long as
the pipeline ran or up to a minute. Keras' own pipelines for arrays and generators are autotuned.
"""

import math
from operator import itemgetter
from typing import Any

import keras
import numpy as np

DEFAULT_BATCH = 32


def prefetched(dataset: Any, batches: int = 2) -> Any:
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.prefetch(batches).with_options(options)


def batched(arrays: tuple[Any, ...], batch_size: int | None, shuffle: bool = False) -> Any:
    """Shuffled anew in each epoch, which Keras 3.16 does not do for arrays."""
    import tensorflow as tf

    with tf.device("CPU"):
        tensors, count = keras.tree.map_structure(tf.constant, arrays), len(arrays[0])
    rows = tf.data.Dataset.range(count)
    rows = (rows.shuffle(count) if shuffle else rows).batch(batch_size or DEFAULT_BATCH)
    return prefetched(
        rows.map(lambda some: keras.tree.map_structure(lambda part: tf.gather(part, some), tensors))
    )


def with_pipelines(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit`, `evaluate` or `predict`, with arrays replaced. Rarer uses are left to Keras."""
    arrays = tuple(arguments[name] for name in ("x", "y", "sample_weight") if arguments.get(name) is not None)
    rare = ("steps", "steps_per_epoch", "validation_steps", "class_weight")
    is_rare = any(map(arguments.get, rare)) or arguments.get("shuffle") == "batch"
    if is_rare or arguments.get("y", "not needed") is None or not _are_arrays(arrays):
        return arguments
    changed: dict[str, Any] = {name: None for name in ("y", "sample_weight") if name in arguments}
    batch_size, validation = arguments["batch_size"], arguments.get("validation_data")
    if validation is None and (share := arguments.get("validation_split")):
        end = math.floor(len(arrays[0]) * (1 - share))
        if not 0 < end < len(arrays[0]):
            return arguments
        arrays, validation = (
            keras.tree.map_structure(itemgetter(rows), arrays) for rows in (slice(end), slice(end, None))
        )
    if isinstance(validation, tuple) and _are_arrays(validation):
        changed["validation_data"] = batched(validation, arguments["validation_batch_size"] or batch_size)
    changed["x"] = batched(arrays, batch_size, arguments.get("shuffle", False))
    return arguments | changed | ({"shuffle": False} if "shuffle" in arguments else {})


def _are_arrays(arrays: tuple[Any, ...]) -> bool:
    parts = keras.tree.flatten(arrays)
    is_plain = all(isinstance(part, np.ndarray) and part.ndim for part in parts)
    return (
        keras.backend.backend() == "tensorflow"
        and is_plain
        and len(set(map(len, parts))) == 1 <= len(parts[0])
    )
