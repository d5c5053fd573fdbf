"""XLA's compilations, kept on disk for the next process."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import keras

from hier_zoo._runtime import hardware
from hier_zoo.files import cache_folder

Result = TypeVar("Result")
MOST_BYTES = 2**30
TENSORFLOW_FLAG = "--tf_xla_persistent_cache_directory="
_OUR_FLAG = re.compile(rf'{TENSORFLOW_FLAG}"([^"]*tensorflow-[0-9a-f]{{16}})"')


def enable() -> None:
    """Points the backend at our cache, unless the user has chosen one or the disk has no room.

    TensorFlow reads the setting once, when it first looks for devices.
    """
    # TensorFlow's own keys leave out the processor, the card and the compiler's flags.
    identity = [hardware.backend_version(), hardware.cpu_info("flags"), hardware.nvidia_cards()]
    identity += [os.environ.get(name, "") for name in ("CUDA_VISIBLE_DEVICES", "XLA_FLAGS")]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    folder = cache_folder().absolute() / "compiled" / f"{hardware.backend()}-{digest}"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        _delete_oldest(folder.parent)
        # TensorFlow stops training when it cannot write an entry.
        if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free >= MOST_BYTES:
            (_enable_on_jax if hardware.backend() == "jax" else _enable_on_tensorflow)(folder)


def retry_past_bad_entry(
    work: Callable[[], Result], optimizer: keras.Optimizer, make_function: Callable[..., Any]
) -> Result:
    """Does `work`. If it fails before `optimizer` takes a step, empties our cache and does it once more.

    TensorFlow stops at an entry that it cannot load, where JAX compiles anew. It also remembers the
    failure, so `make_function`, a Keras model's `make_train_function` or its like, has to trace anew.
    """
    flag = _OUR_FLAG.search(os.environ.get("TF_XLA_FLAGS", ""))
    if not flag or hardware.backend() != "tensorflow":
        return work()
    steps_before = int(optimizer.iterations.numpy())
    try:
        return work()
    except Exception as error:
        entries = list(Path(flag[1]).glob("*.pb"))
        if hardware.is_out_of_memory(error) or optimizer.iterations.numpy() > steps_before or not entries:
            raise
    for entry in entries:
        entry.unlink(missing_ok=True)
    make_function(force=True)
    return work()


def _enable_on_jax(folder: Path) -> None:
    import jax

    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Each weight's initialiser is compiled too, in less than the default second.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def _enable_on_tensorflow(folder: Path) -> None:
    users_flags = _OUR_FLAG.sub("", os.environ.get("TF_XLA_FLAGS", "")).strip()
    if TENSORFLOW_FLAG not in users_flags:
        os.environ["TF_XLA_FLAGS"] = f'{users_flags} {TENSORFLOW_FLAG}"{folder.as_posix()}"'.strip()


def _delete_oldest(root: Path) -> None:
    kept_bytes = 0
    for entry in sorted(root.glob("*/*"), key=os.path.getmtime, reverse=True):
        kept_bytes += entry.stat().st_size
        if kept_bytes > MOST_BYTES:
            entry.unlink()
