"""XLA's compilations, kept on disk for the next process."""

import hashlib
import os
import platform
import re
import shutil
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import keras

from hier_zoo.files import cache_folder

MOST_BYTES = 2**30
TENSORFLOW_FLAG = "--tf_xla_persistent_cache_directory="


def enable(processor: str) -> None:
    """Points the backend at our cache, unless the user has chosen one or the disk has no room.

    TensorFlow reads the setting once, when it first looks for devices.
    """
    backend, root = keras.backend.backend(), cache_folder().absolute() / "compiled"
    library = import_module(backend)
    identity = [library.__version__, processor]
    if backend == "tensorflow":  # Unlike JAX's, its keys leave out the GPU and the compiler's flags.
        identity += [
            platform.node(),
            *(os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "XLA_FLAGS")),
        ]
    folder = root / f"{backend}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        _delete_oldest(root)
        # TensorFlow stops training when it cannot write an entry.
        if not os.access(folder, os.W_OK) or shutil.disk_usage(folder).free < MOST_BYTES:
            return
        if backend == "tensorflow":
            _enable_on_tensorflow(folder)
        elif backend == "jax" and library.config.jax_compilation_cache_dir is None:
            library.config.update("jax_compilation_cache_dir", str(folder))
            # Each weight's initialiser is compiled too, in less than the default second.
            library.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _enable_on_tensorflow(folder: Path) -> None:
    from google.protobuf import empty_pb2, message

    inherited = rf'{TENSORFLOW_FLAG}"[^"]*tensorflow-[0-9a-f]{{16}}"'
    flags = re.sub(inherited, "", os.environ.get("TF_XLA_FLAGS", "")).strip()
    if TENSORFLOW_FLAG in flags:
        return
    # Keras would take the error from a truncated entry for the end of the data.
    stamp = folder.with_suffix(".checked")
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    for entry in folder.glob("*.pb"):
        with suppress(message.DecodeError):
            if entry.stat().st_mtime < checked or empty_pb2.Empty().ParseFromString(entry.read_bytes()):
                continue
        entry.unlink()
    stamp.touch()
    os.environ["TF_XLA_FLAGS"] = f'{flags} {TENSORFLOW_FLAG}"{folder.as_posix()}"'.strip()


def _delete_oldest(root: Path) -> None:
    kept = 0
    for entry in sorted(root.glob("*/*"), key=os.path.getmtime, reverse=True):
        kept += entry.stat().st_size
        if kept > MOST_BYTES:
            entry.unlink()
