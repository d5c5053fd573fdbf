"""Times one side of one case of the training step."""

import math
import resource
import statistics
import time
from dataclasses import dataclass
from unittest import mock

import keras
import numpy as np

import hier_zoo
from experiments.benchmarks import plain
from experiments.benchmarks.timing import EPOCHS
from experiments.benchmarks.worker import wait_for_turn
from hier_zoo._runtime import hardware
from hier_zoo._runtime.tf_data import with_pipelines
from hier_zoo.layers import convolution
from hier_zoo.studies.measures import count_flops
from hier_zoo.training import fitting

CHECKED_IMAGES = 16
CUB_BATCH = 32 if hardware.has_gpu() else 8  # On a CPU, the plain side takes a GiB for each image.


@dataclass(frozen=True)
class Case:
    model: str
    taxonomy: str
    batch: int
    side: int
    backbone: str | None  # None stands for the head alone, on EfficientNetB7's 2×2×2560 map.

    @property
    def steps(self):
        """In an epoch."""
        if hardware.has_gpu():
            return 64 if self.backbone == "efficientnet_b7" else 192
        return 12 if self.backbone == "base_b" else 6

    def build(self, dtype):
        backbone = self.backbone or keras.Sequential(
            [
                keras.Input((self.side, self.side, 3)),
                keras.layers.Conv2D(2560, 1, self.side // 2, name="stub"),
            ]
        )
        options = {"input_shape": (self.side, self.side, 3), "backbone": backbone, "dtype": dtype}
        if self.model == "ht_capsnet":
            options["fast_start"] = False  # So that attention counts in the check of equal scores.
        return hier_zoo.build(self.model, hier_zoo.Taxonomy.builtin(self.taxonomy), **options)

    def examples(self, taxonomy):
        generator, count = np.random.default_rng(0), self.batch * self.steps
        images = generator.integers(0, 256, (count, self.side, self.side, 3), np.uint8)
        return images, generator.integers(0, taxonomy.num_leaves, count)


CASES = {
    "ba_cnn": Case("ba_cnn", "cifar10", 128, 32, "base_c"),
    "ht_capsnet": Case("ht_capsnet", "cifar100", 32, 32, "base_b"),
    "head": Case("ht_capsnet", "cub200", CUB_BATCH, 64, None),
    "efficientnet_b7": Case("ht_capsnet", "cub200", CUB_BATCH, 64, "efficientnet_b7"),
}


def machine():
    found = {"hardware": hardware.describe(), "backend": keras.backend.backend(), "gpu": hardware.has_gpu()}
    dtypes = ["float32", "mixed_bfloat16"] if hardware.has_native_bfloat16() else ["float32"]
    return found | {"dtypes": dtypes, "models": hier_zoo.list_models()}


def start_seconds(name, seed):
    """What a run takes beyond its steps, from the call of `train`: building, tracing and compiling."""
    case, taxonomy = CASES[name], hier_zoo.Taxonomy.builtin(CASES[name].taxonomy)
    data = hier_zoo.Dataset.from_arrays(*case.examples(taxonomy), taxonomy)
    options = {"backbone": case.backbone, "batch_size": case.batch, "validation": 0, "seed": seed}
    began = time.perf_counter()
    run = hier_zoo.train(case.model, data, epochs=2, jit_compile=True, verbose=False, **options)
    return time.perf_counter() - began - 2 * run.history["seconds"].iloc[-1]


class WaitingLoop(fitting.Loop):
    """Waits after its first epoch. A callback could too, but would slow every dispatch."""

    def _train_epoch(self, epoch, watchers):
        if epoch == 1:
            wait_for_turn()
        return super()._train_epoch(epoch, watchers)


def time_ours(name, dtype):
    """What `hier_zoo.train` runs under the paper's recipe, data and augmentation included."""
    case = CASES[name]
    model = case.build(dtype)
    data = hier_zoo.Dataset.from_arrays(*case.examples(model.taxonomy), model.taxonomy)
    with mock.patch.object(fitting, "Loop", WaitingLoop):
        run = hier_zoo.train(model, data, "paper", epochs=EPOCHS, batch_size=case.batch, verbose=False)
    return summary(case, run.history["seconds"].tolist()) | {"floor_ms": floor_ms(model, case.batch)}


def write_work(name, path):
    """Saves what a rival needs to do the same work: the weights, the examples, and scores to agree with."""
    case, generator = CASES[name], np.random.default_rng(0)
    model = case.build("float32")
    taxonomy = model.taxonomy
    for weight in model.trainable_weights:
        if weight.ndim == 1:  # At their starting values, a layer norm gives all capsules one length.
            weight.assign_add(generator.normal(0, 0.1, weight.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    images, leaves = case.examples(taxonomy)
    # Small tiles round the least, so the check can be strict.
    with mock.patch.object(convolution, "LARGE_TILE", convolution.SMALL_TILE):
        scores = model(images[:CHECKED_IMAGES], training=True)
    np.savez(
        path,
        **{f"{layer.name}/{part.name}": part.numpy() for layer in model.layers for part in layer.weights},
        **{f"parents{level + 1}": taxonomy.parents[level] for level in range(1, taxonomy.depth)},
        weight_count=sum(math.prod(weight.shape) for weight in model.trainable_weights),
        batch=case.batch,
        images=images,
        labels=taxonomy.leaf_slots[leaves],
        scores=np.concatenate([scores[level] for level in taxonomy.level_names], axis=1),
    )


def time_plain(name, jit_compile):
    case = CASES[name]
    model = case.build("float32")
    copy, (images, leaves) = plain.plain_copy(model), case.examples(model.taxonomy)
    difference = plain.disagreement(model, copy, images[:1])
    if not difference < (2e-2 if hardware.has_gpu() else 1e-4):
        raise AssertionError(f"The plain formulation's scores differ from ours by {difference}.")
    inputs, taxonomy, weights = (
        np.array(model.get_layer("pixels")(images)),
        model.taxonomy,
        model.level_weights,
    )
    targets = [
        np.eye(count, dtype="f")[ids]
        for count, ids in zip(taxonomy.slot_counts, taxonomy.leaf_slots[leaves].T, strict=True)
    ]
    if case.model == "ba_cnn":
        optimizer = keras.optimizers.SGD(0.003, momentum=0.9, nesterov=True)
        loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    else:
        optimizer, loss = keras.optimizers.Adam(), plain.margin_loss
    copy.compile(
        optimizer,
        [loss] * len(targets),
        weights.numpy().tolist(),
        [["accuracy"]] * len(targets),
        jit_compile=jit_compile,
    )
    del model
    starts, ends = [], []

    def begin_epoch(epoch, _logs):
        if epoch == 1:
            wait_for_turn()
        starts.append(time.perf_counter())

    timer = keras.callbacks.LambdaCallback(begin_epoch, lambda *_: ends.append(time.perf_counter()))
    feed = {"x": inputs, "y": tuple(targets), "batch_size": case.batch}
    # Keras' own pipeline for arrays stalls at random, which would flatter us.
    copy.fit(**with_pipelines(feed | {"shuffle": True}), epochs=EPOCHS, verbose=0, callbacks=[timer])
    return summary(case, np.subtract(ends, starts).tolist())


def summary(case, epoch_seconds):
    usual = statistics.median(epoch_seconds[1:])
    return {
        "ms": 1000 * usual / case.steps,
        "compile_s": max(0, epoch_seconds[0] - usual),
        "peak_gib": peak_gib(),
    }


def peak_gib():
    """Of the GPU's memory, or else the process's."""
    if not hardware.has_gpu():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if keras.backend.backend() == "jax":
        import jax

        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / hardware.GIB
    import tensorflow as tf

    return tf.config.experimental.get_memory_info("GPU:0")["peak"] / hardware.GIB


def floor_ms(model, batch):
    """The step's direct arithmetic at this device's matrix rate, or its weight traffic if slower."""

    def seconds(operation, tensor):
        times = []
        for _ in range(5):
            began = time.perf_counter()
            float(operation(tensor, tensor)[0, 0])
            times.append(time.perf_counter() - began)
        return min(times)

    side = 8192 if hardware.has_gpu() else 2048
    square = keras.ops.ones((side, side), model.layers[2].compute_dtype)
    per_multiplication = seconds(keras.ops.matmul, square) / side**3
    # An addition moves three arrays; a step moves at least seven the size of the weights.
    per_weight = seconds(keras.ops.add, keras.ops.ones((4 * side, 4 * side))) / (4 * side) ** 2 * 7 / 3
    return 1000 * max(
        3 * batch * count_flops(model) / 2 * per_multiplication, model.count_params() * per_weight
    )
