"""Running an ONNX or a LiteRT model. Nothing here imports Keras."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hier_zoo.errors import InputError, install_command

# Takes uint8 images, and returns the outputs by name.
Runner = Callable[..., dict[str, np.ndarray]]
INPUT = "images"
ONLY_ERRORS = 3


def open_onnx(model: Path | bytes, threads: int = 0, **settings: Any) -> Runner:
    """`threads` work on each call; 0 is one a core. `settings` are ONNX Runtime's session options."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ONLY_ERRORS
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Photos are decoded meanwhile.
    for name, value in settings.items():
        setattr(options, name, value)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(images: np.ndarray, **other_inputs: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(names, {INPUT: images, **other_inputs}), strict=True))

    return run


def open_litert(model: Path, threads: int) -> Runner:
    require_litert()
    from ai_edge_litert.interpreter import Interpreter

    signature = Interpreter(str(model), num_threads=threads).get_signature_runner()
    lock = threading.Lock()  # An interpreter has one set of buffers.

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        with lock:
            return signature(**{INPUT: images})

    return run


def require_litert() -> None:
    try:
        import ai_edge_litert  # noqa: F401
    except ImportError as error:
        raise InputError(f"A .tflite file needs LiteRT: {install_command('litert')}") from error
