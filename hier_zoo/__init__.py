"""Keras models that classify images into a taxonomy.

Names are imported on first use, so `import hier_zoo` does not load Keras.
"""

import os
import platform
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# TensorFlow turns oneDNN on only for the newest processors; it also speeds up convolutions on AVX2.
if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_HOMES = {
    "InputError": "errors",
    "Taxonomy": "taxonomy",
    "Recipe": "recipes",
    "score": "metrics",
    "decode": "decoding",
    "Dataset": "data",
    "load_dataset": "data",
    "build": "models",
    "list_models": "models",
    "register": "models",
    "HierarchicalModel": "model",
    "train": "training",
    "Run": "runs",
    "load": "saving",
    "predict": "prediction",
    "evaluate": "evaluation",
    "calibrate": "evaluation",
    "export": "serving",
    "compare": "studies",
}
_MODULES = ("callbacks", "figures", "layers", "losses", "metrics", "studies")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"hier_zoo.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hier_zoo' has no attribute {name!r}")
    return getattr(import_module(f"hier_zoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES, *_MODULES])
