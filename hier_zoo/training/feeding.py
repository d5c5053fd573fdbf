"""An epoch's batches, from the host to `fit`."""

import ctypes
import platform
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from hier_zoo import augmentation
from hier_zoo.data.dataset import Split
from hier_zoo.data.splits import class_weights
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.training.step import Plan

Batches = Iterator[tuple[dict[str, np.ndarray]]]


def epoch_of(split: Split, taxonomy: Taxonomy, plan: Plan, seed: int, epoch: int) -> Any:
    """What `fit` takes for one epoch. Its order and augmentation depend on (seed, epoch) alone."""
    if keras.backend.backend() != "tensorflow":
        return _batches(split, taxonomy, plan, seed, epoch)
    import tensorflow as tf

    def generate() -> Batches:
        _keep_freed_memory()
        return _batches(split, taxonomy, plan, seed, epoch)

    signature = keras.tree.map_structure(lambda part: tf.TensorSpec(part.shape, part.dtype), next(generate()))
    options = tf.data.Options()
    # Keras would add an autotuned prefetch, whose thread sleeps up to a minute when the epoch ends.
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    return dataset.prefetch(2 * plan.steps_per_execution).with_options(options)


def _batches(split: Split, taxonomy: Taxonomy, plan: Plan, seed: int, epoch: int) -> Batches:
    """Equal batches of raw pixels. The last is filled up from the first, so nothing recompiles."""
    generator, recipe = np.random.default_rng([seed, epoch]), plan.recipe
    slots = taxonomy.to_slots(split.labels)
    weights = class_weights(split.labels) if recipe.balance_classes else np.ones(len(split), np.float32)
    for rows in np.resize(generator.permutation(len(split)), (plan.steps_per_epoch, recipe.batch_size)):
        draws = augmentation.draw(generator, len(rows), recipe.mixup)
        yield (
            {"inputs": split.images[rows], "slots": slots[rows], "draws": draws, "weights": weights[rows]},
        )


def _keep_freed_memory() -> None:
    """Lets glibc reuse freed tensors, and not return them to the system after every step.

    TensorFlow's generator datasets turn that reuse off. Without oneDNN, that halves the speed on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 32 << 20)  # The most that glibc accepts.
