"""Backbones: `BACKBONES` has a record for each, and `Trunk` builds one behind its input and pixel scaling.

The records load no Keras, so that recipes can read them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hier_zoo.backbones.catalog import BACKBONES, FROZEN_FEATURES, Backbone

if TYPE_CHECKING:
    from hier_zoo.backbones.trunk import Features, Trunk

__all__ = ["BACKBONES", "FROZEN_FEATURES", "Backbone", "Features", "Trunk"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("hier_zoo.backbones.trunk"), name)
