"""Keras models that classify images into a taxonomy.

Names are imported on first use, so `import hier_zoo` does not load Keras.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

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
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hier_zoo' has no attribute {name!r}")
    return getattr(import_module(f"hier_zoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
