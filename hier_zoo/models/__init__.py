"""The zoo. Importing this registers every model and layer, so Keras itself can then load a saved one."""

from hier_zoo.models import branched, capsule, flat
from hier_zoo.models.registry import build, list_models, register

__all__ = ["branched", "build", "capsule", "flat", "list_models", "register"]
