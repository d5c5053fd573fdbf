"""Keras models that classify images into a taxonomy.

Names are imported on first use, so `import hier_zoo` does not load Keras.
"""

import os
import platform
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from hier_zoo.errors import naming_missing_backend

__version__ = "0.4.4"

# TensorFlow turns oneDNN on only for the newest processors; it also speeds up convolutions on AVX2.
if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# ONNX Runtime would otherwise report its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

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
    "HierarchicalModel": "models.model",
    "train": "training",
    "audit": "auditing.audit",
    "build_from_names": "training.pretrained.from_names",
    "Run": "runs",
    "load": "runs",
    "predict": "inference.prediction",
    "evaluate": "inference.evaluation",
    "calibrate": "inference.evaluation",
    "export": "inference.exporting",
    "ExportedModel": "serving.exported",
    "compare": "studies",
    "tune_process": "_runtime.process",
}
_MODULES = [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *_MODULES):
        raise AttributeError(f"module 'hier_zoo' has no attribute {name!r}")
    with naming_missing_backend():
        home = import_module(f"hier_zoo.{_HOMES.get(name, name)}")
    return home if name in _MODULES else getattr(home, name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES, *_MODULES])
