"""What this machine offers, for choosing defaults and for the run record."""

import os
import platform
import warnings
from functools import cache
from pathlib import Path

import keras
import psutil

from hier_zoo._runtime import compilation_cache
from hier_zoo.errors import InputError

GIB = 2**30
NVIDIA_DRIVER = Path("/dev/nvidiactl")
# A weight, its gradient, two optimiser slots and one temporary, in float32.
TRAINING_BYTES_PER_WEIGHT = 20


def gpus() -> list[tuple[str, float]]:
    """Each GPU's name and CUDA compute capability, 0 where it has none."""
    if keras.backend.backend() == "jax":
        import jax

        return [
            (device.device_kind, _number(getattr(device, "compute_capability", "0")))
            for device in jax.local_devices()
            if device.platform == "gpu"
        ]
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [(gpu.get("device_name", "GPU"), gpu.get("compute_capability", (0,))[0]) for gpu in details]


def _number(text: str) -> float:
    return float(text) if text.replace(".", "").isdigit() else 0.0


def has_gpu() -> bool:
    return bool(gpus())


def is_tensorflow_cpu() -> bool:
    return keras.backend.backend() == "tensorflow" and not has_gpu()


def warn_of_unused_gpu() -> None:
    """Without CUDA's libraries, both backends fall back to the CPU."""
    if NVIDIA_DRIVER.exists() and not has_gpu() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        extra = "jax[cuda12]" if keras.backend.backend() == "jax" else "hier_zoo[gpu]"
        warnings.warn(f'Training on the CPU. To use the NVIDIA GPU: pip install "{extra}"', stacklevel=3)


@cache
def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def has_native_bfloat16() -> bool:
    """Whether the backend computes bfloat16 directly: on Ampere or later, or TensorFlow with AVX512-BF16."""
    if found := gpus():
        return all(capability >= 8 for _, capability in found)
    return keras.backend.backend() == "tensorflow" and "avx512_bf16" in _cpu_info("flags").split()


def fastest_dtype() -> str:
    """Returns the default precision. On a CPU float32 is the faster, even where bfloat16 is native."""
    return "mixed_bfloat16" if has_gpu() and has_native_bfloat16() else "float32"


def describe() -> str:
    if found := gpus():
        return f"{len(found)} x {found[0][0]}"
    return f"{_cpu_info('model name') or platform.machine()}, {os.cpu_count()} cores"


def memory_bytes() -> float:
    """What a model may use: `HIER_ZOO_MEMORY_GIB`, else the GPU's memory on JAX, else the machine's."""
    if stated := os.environ.get("HIER_ZOO_MEMORY_GIB"):
        if not _number(stated):
            raise InputError(f"HIER_ZOO_MEMORY_GIB must be a positive number, not {stated!r}.")
        return float(stated) * GIB
    if keras.backend.backend() == "jax" and has_gpu():
        import jax

        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", psutil.virtual_memory().total)
    return psutil.virtual_memory().total


# On import, because every model's layers import this module before the backend looks for devices.
compilation_cache.enable(_cpu_info("flags"))
