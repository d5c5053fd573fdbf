"""A frozen transformer's features in int8, through OpenVINO. The graph comes from its Keras layers."""

import platform
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hier_zoo._runtime import hardware
from hier_zoo.data.images import count_cores
from hier_zoo.errors import InputError
from hier_zoo.files import cache_folder, replacing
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
        openvino = import_openvino()
        core = openvino.Core()
        path = cache_folder() / "backbones" / f"{identity.hex()}.onnx"
        try:
            graph = core.read_model(path)
        except RuntimeError:  # It is missing, or damaged.
            content = _convert_to_int8(extractor)
            _store(content, path)
            graph = core.read_model(content)
        self.cores = count_cores()
        # Everything between the int8 products stays float32, so that all CPUs compute alike.
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "NUM_STREAMS": self.cores,
            "ENABLE_HYPER_THREADING": True,
        }
        self.requests = openvino.AsyncInferQueue(core.compile_model(graph, "CPU", settings), self.cores)
        self.requests.set_callback(_copy_result)
        self.batch_size = graph.input().shape[0]
        self.shape = tuple(extractor.output.shape[1:])
        self.lock = threading.Lock()  # A server's threads may predict at once.

    def __call__(self, images: np.ndarray) -> np.ndarray:
        features = np.empty((len(images), *self.shape), np.float32)
        with self.lock:
            for start in range(0, len(images), self.batch_size):
                rows = slice(start, start + self.batch_size)
                filled = np.resize(images[rows], (self.batch_size, *images.shape[1:]))
                self.requests.start_async(filled, features[rows])
            self.requests.wait_all()
        return features


def _copy_result(request: Any, destination: np.ndarray) -> None:
    destination[...] = request.get_output_tensor().data[: len(destination)]


def import_openvino() -> Any:
    """Imports OpenVINO without its telemetry, which would report the import to Intel."""
    is_loaded = "openvino_telemetry" in sys.modules
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if not is_loaded:
            del sys.modules["openvino_telemetry"]
    return openvino


def convert_extractor(extractor: keras.Model) -> Any:
    """Returns a float32 `EditableGraph` from a batch of uint8 images, of one size, to their features."""
    from hier_zoo.serving import onnx_graph

    copy = copy_in_float32(extractor)

    def extract(images: Any) -> dict[str, Any]:
        return {"features": copy(keras.ops.cast(images, "float32"), training=False)}

    is_small = extractor.count_params() < SMALL_BACKBONE_WEIGHTS
    return onnx_graph.convert(extract, copy, SMALL_BACKBONE_BATCH if is_small else 1)


def _convert_to_int8(extractor: keras.Model) -> bytes:
    from hier_zoo.serving import int8

    graph = convert_extractor(extractor)
    largest_code = int8.LARGEST_CODE if has_vnni() else int8.PORTABLE_CODE
    int8.round_products(graph, extractor.input_shape[1:], largest_code)
    return graph.serialize()


def _store(content: bytes, path: Path) -> None:
    """Keeps the newest graphs. A server may predict without a cache that it can write to."""
    with suppress(InputError, OSError):
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        by_age = sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime)
        for file in by_age[:-MOST_CACHED_GRAPHS]:
            file.unlink()
