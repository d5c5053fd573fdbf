"""What this machine offers, for choosing defaults and for the run record."""

import os
import platform
import shutil
import subprocess
import sys
import timeit
import warnings
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import keras
import psutil

from hier_zoo.errors import InputError, install_command

GIB = 2**30
FIRST_CAPABILITY_WITH_BFLOAT16 = 8  # Ampere.


class Gpu(NamedTuple):
    """A GPU that the backend can use. `capability` is CUDA's major version, or 0 for other makes."""

    name: str
    capability: int


class Card(NamedTuple):
    """An NVIDIA card as its driver describes it, whether or not the backend can use it."""

    name: str
    driver: str
    memory_bytes: int


def backend() -> str:
    return keras.backend.backend()


def backend_version() -> str:
    return import_module(backend()).__version__


def gpus() -> list[Gpu]:
    if backend() == "jax":
        import jax

        devices = [device for device in jax.local_devices() if device.platform == "gpu"]
        majors = [str(getattr(device, "compute_capability", "")).partition(".")[0] for device in devices]
        return [
            Gpu(device.device_kind, int(major) if major.isdigit() else 0)
            for device, major in zip(devices, majors, strict=True)
        ]
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [Gpu(gpu.get("device_name", "GPU"), gpu.get("compute_capability", (0,))[0]) for gpu in details]


def has_gpu() -> bool:
    return bool(gpus())


def is_tensorflow_cpu() -> bool:
    return backend() == "tensorflow" and not has_gpu()


@cache
def nvidia_cards() -> list[Card]:
    """Asks the driver's own program, which also works under WSL2 and starts no backend."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    rows = [] if answer.returncode else [line.rsplit(", ", 2) for line in answer.stdout.splitlines()]
    # A card that shares the machine's memory gives "[N/A]".
    return [
        Card(name, driver, int(mebibytes) * 2**20 if mebibytes.isdigit() else psutil.virtual_memory().total)
        for name, driver, mebibytes in rows
    ]


def warn_of_unused_gpu() -> None:
    """Warns where a backend has fallen back to the CPU, as both do without CUDA's libraries."""
    if nvidia_cards() and not has_gpu() and sys.platform == "linux":
        command = install_command("jax-gpu" if backend() == "jax" else "gpu")
        warnings.warn(f"Training on the CPU. To use the {nvidia_cards()[0].name}: {command}", stacklevel=3)


@cache
def cpu_info(field: str) -> str:
    """Returns a field of Linux's description of the processor, or "" elsewhere."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def has_native_bfloat16() -> bool:
    """Whether the backend computes bfloat16 directly: on Ampere or later, or TensorFlow with AVX512-BF16."""
    if found := gpus():
        return all(gpu.capability >= FIRST_CAPABILITY_WITH_BFLOAT16 for gpu in found)
    return backend() == "tensorflow" and "avx512_bf16" in cpu_info("flags").split()


def is_onednn_bfloat16() -> bool:
    """Whether what is traced now goes to oneDNN's bfloat16 kernels: on TensorFlow's CPU, and outside XLA."""
    is_turned_off = os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0"
    if is_turned_off or not (is_tensorflow_cpu() and has_native_bfloat16()):
        return False
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is None


def fastest_dtype(is_wide_3x3: bool) -> str:
    """Returns the default precision. On a CPU, bfloat16 is for backbones of wide 3×3 convolutions."""
    pays = has_native_bfloat16() if has_gpu() else is_wide_3x3 and is_onednn_bfloat16()
    return "mixed_bfloat16" if pays else "float32"


def describe() -> str:
    """Names the GPUs, or else the CPU. Virtual machines hide its generation, so its vectors are named too."""
    if found := gpus():
        return f"{len(found)} x {found[0].name}"
    flags = cpu_info("flags").split()
    vectors = " (AVX-512)" if "avx512f" in flags else " (AVX2)" if "avx2" in flags else ""
    return f"{cpu_info('model name') or platform.machine()}{vectors}, {os.cpu_count()} cores"


def memory_bytes() -> float:
    """Returns what a model may use: `HIER_ZOO_MEMORY_GIB`, else the GPU's memory, else the machine's."""
    if stated := os.environ.get("HIER_ZOO_MEMORY_GIB"):
        if not stated.replace(".", "", 1).isdigit() or not float(stated):
            raise InputError(f"HIER_ZOO_MEMORY_GIB must be a positive number, not {stated!r}.")
        return float(stated) * GIB
    host = psutil.virtual_memory().total
    if not has_gpu():
        return host
    if backend() == "jax":
        import jax

        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host)
    # TensorFlow does not tell. The driver numbers cards in another order, so they are matched by name.
    names = {gpu.name for gpu in gpus()}
    cards = [card for card in nvidia_cards() if card.name in names] or nvidia_cards()
    return min((card.memory_bytes for card in cards), default=host)


def measure_flops() -> float:
    """Times a product of matrices, in bfloat16 where that is native, and returns operations a second."""
    side = 4096 if has_gpu() else 1536
    matrix = keras.ops.ones((side, side), "bfloat16" if has_native_bfloat16() else "float32")
    seconds = timeit.repeat(lambda: float(keras.ops.matmul(matrix, matrix)[0, 0]), number=1, repeat=4)
    return 2 * side**3 / min(seconds)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a backend raised `error` for lack of memory. JAX has no class for that, only a status."""
    is_tensorflows = type(error).__name__ == "ResourceExhaustedError"
    return is_tensorflows or isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
