"""A frozen transformer's features in int8. The graph comes from its Keras layers."""

import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hier_zoo._runtime import hardware
from hier_zoo.data.images import count_cores
from hier_zoo.errors import InputError
from hier_zoo.files import cache_folder, replacing
from hier_zoo.serving.feature_runners import OUTPUT, OnnxRuntimeRunner, OpenVinoRunner
from hier_zoo.serving.float32 import copy_in_float32

MOST_CACHED_GRAPHS = 4
# A small backbone is a tenth faster on a few images at once. A large one would keep a lone photo waiting.
SMALL_BACKBONE_WEIGHTS, SMALL_BACKBONE_BATCH = 50_000_000, 4


def is_available() -> bool:
    """Whether this is an x86 CPU with TensorFlow, which the conversion needs. A GPU is faster as it is."""
    return hardware.is_tensorflow_cpu() and platform.machine() in ("x86_64", "AMD64")


def has_vnni() -> bool:
    return not {"avx512_vnni", "avx_vnni"}.isdisjoint(hardware.cpu_info("flags").split())


class Int8Backbone:
    """Runs `extractor`, a small batch to a core. Its converted graph is cached under `identity`."""

    def __init__(self, extractor: keras.Model, identity: bytes) -> None:
        self.cores = count_cores()
        self.batch_size = _choose_batch_size(extractor)
        runner = OpenVinoRunner if has_vnni() else OnnxRuntimeRunner
        path = cache_folder() / "backbones" / f"{identity.hex()}.onnx"
        try:
            self.run_batches = runner(path, self.cores)
        except Exception:  # It is missing, or damaged. The runtimes' errors share no base class.
            content = _convert_to_int8(extractor)
            _store(content, path)
            self.run_batches = runner(content, self.cores)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        size = self.batch_size
        full_batch = (size, *images.shape[1:])
        batches = [
            np.resize(images[start : start + size], full_batch) for start in range(0, len(images), size)
        ]
        return np.concatenate(self.run_batches(batches))[: len(images)]


def _choose_batch_size(extractor: keras.Model) -> int:
    return SMALL_BACKBONE_BATCH if extractor.count_params() < SMALL_BACKBONE_WEIGHTS else 1


def convert_extractor(extractor: keras.Model) -> Any:
    """Returns a float32 `EditableGraph` from a batch of uint8 images, of one size, to their features."""
    from hier_zoo.serving import onnx_graph

    copy = copy_in_float32(extractor)

    def extract(images: Any) -> dict[str, Any]:
        return {OUTPUT: copy(keras.ops.cast(images, "float32"), training=False)}

    return onnx_graph.convert(extract, copy, _choose_batch_size(extractor))


def _convert_to_int8(extractor: keras.Model) -> bytes:
    from hier_zoo.serving import int8

    graph = convert_extractor(extractor)
    int8.round_products(graph, extractor.input_shape[1:], portable=not has_vnni())
    return graph.serialize()


def _store(content: bytes, path: Path) -> None:
    """Keeps the newest graphs. A server may predict without a cache that it can write to."""
    with suppress(InputError, OSError):
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        by_age = sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime)
        for file in by_age[:-MOST_CACHED_GRAPHS]:
            file.unlink()
