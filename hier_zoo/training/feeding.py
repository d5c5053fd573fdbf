"""An epoch's batches, from the host to `fit`."""

import ctypes
import math
import platform
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from hier_zoo._runtime import hardware, tf_data
from hier_zoo.data.dataset import Split
from hier_zoo.data.splits import class_weights
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.training import augmentation
from hier_zoo.training.step import Plan

Batches = Iterator[tuple[dict[str, np.ndarray]]]
STEPS_PER_DISPATCH = 32
SMALL_EPOCH_BYTES = 2**26


def resident_inputs(split: Split, devices: int) -> tuple[tuple[int, ...], str] | None:
    """The shape and dtype of the split's inputs, if they are to be kept on the GPU."""
    dtype, room = split.images[:1].dtype, min(hardware.GIB, hardware.memory_bytes() / 8)
    fits = hardware.has_gpu() and devices == 1 and math.prod(split.images.shape) * dtype.itemsize <= room
    return (tuple(split.images.shape), dtype.name) if fits else None


def steps_per_dispatch(steps: int, resident: bool) -> int:
    """Many on a GPU, where dispatching dominates small models."""
    if not hardware.has_gpu():
        return 1
    if keras.backend.backend() == "tensorflow":
        return min(steps, STEPS_PER_DISPATCH)
    # JAX would compile again for a remainder. Without images, a long dispatch takes no memory.
    divisors = [n for n in range(1, (1024 if resident else STEPS_PER_DISPATCH) + 1) if steps % n == 0]
    return min(divisors, key=lambda n: (n < STEPS_PER_DISPATCH / 2, abs(n - STEPS_PER_DISPATCH)))


def epoch_of(split: Split, taxonomy: Taxonomy, plan: Plan, seed: int, epoch: int) -> Any:
    """What `fit` takes for one epoch. Its order and augmentation depend on (seed, epoch) alone."""

    def generate() -> Batches:
        return _batches(split, taxonomy, plan, seed, epoch)

    if keras.backend.backend() != "tensorflow":
        return generate()
    import tensorflow as tf

    def generate_reusing_memory() -> Batches:
        _keep_freed_memory()
        return generate()

    first = next(generate())
    # A generator has to be traced for every epoch, which can take longer than a small one's steps.
    if first[0]["inputs"].nbytes * plan.steps_per_epoch <= SMALL_EPOCH_BYTES:
        stacked = keras.tree.map_structure(lambda *parts: np.stack(parts), *generate_reusing_memory())
        with tf.device("CPU"):
            dataset = tf.data.Dataset.from_tensor_slices(stacked)
    else:
        signature = keras.tree.map_structure(lambda part: tf.TensorSpec(part.shape, part.dtype), first)
        dataset = tf.data.Dataset.from_generator(generate_reusing_memory, output_signature=signature)
    return tf_data.prefetched(dataset, 2 * plan.steps_per_execution)


def _batches(split: Split, taxonomy: Taxonomy, plan: Plan, seed: int, epoch: int) -> Batches:
    """Batches of raw pixels, or their rows. The last is filled up from the first, so nothing recompiles."""
    generator, recipe = np.random.default_rng([seed, epoch]), plan.recipe
    slots = taxonomy.to_slots(split.labels)
    weights = class_weights(split.labels) if recipe.balance_classes else np.ones(len(split), np.float32)
    for rows in np.resize(generator.permutation(len(split)), (plan.steps_per_epoch, recipe.batch_size)):
        inputs = rows.astype(np.int32) if plan.resident else split.images[rows]
        draws = augmentation.draw(generator, len(rows), recipe.mixup)
        yield ({"inputs": inputs, "slots": slots[rows], "draws": draws, "weights": weights[rows]},)


def _keep_freed_memory() -> None:
    """Lets glibc reuse freed tensors, and not return them to the system after every step.

    TensorFlow's generator datasets turn that reuse off. Without oneDNN, that halves the speed on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 32 << 20)  # The most that glibc accepts.
