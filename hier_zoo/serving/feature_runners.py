"""Running a backbone's ONNX graph on many batches, a batch to a core. Nothing here imports Keras."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from hier_zoo.serving.runtimes import open_onnx

OUTPUT = "features"


class OpenVinoRunner:
    """The faster in int8 on a CPU with VNNI. Without VNNI, its int8 is as slow as float32."""

    def __init__(self, graph: Path | bytes, cores: int) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        # Everything between the int8 products stays float32, so that all CPUs compute alike.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": cores, "ENABLE_HYPER_THREADING": True}
        compiled = core.compile_model(core.read_model(graph), "CPU", settings)
        self.requests = openvino.AsyncInferQueue(compiled, cores)
        self.requests.set_callback(_keep_result)
        self.lock = threading.Lock()  # A server's threads may predict at once.

    def __call__(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        results: dict[int, np.ndarray] = {}
        with self.lock:
            for number, batch in enumerate(batches):
                self.requests.start_async(batch, (results, number))
            self.requests.wait_all()
        return [results[number] for number in range(len(batches))]


def _keep_result(request: Any, destination: tuple[dict[int, np.ndarray], int]) -> None:
    results, number = destination
    results[number] = request.get_output_tensor().data.copy()


class OnnxRuntimeRunner:
    """The faster in int8 on a CPU without VNNI."""

    def __init__(self, graph: Path | bytes, cores: int) -> None:
        self.run = open_onnx(graph, threads=1)
        self.cores = cores

    def __call__(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        with ThreadPoolExecutor(self.cores) as pool:
            return [outputs[OUTPUT] for outputs in pool.map(self.run, batches)]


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
