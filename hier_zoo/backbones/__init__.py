"""Backbones, all made by one factory: `Trunk`."""

from hier_zoo.backbones.factory import NAMES, Features, Trunk, spread

__all__ = ["NAMES", "Features", "Trunk", "spread"]
