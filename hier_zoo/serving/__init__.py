"""Export to a SavedModel that needs TensorFlow alone."""

from hier_zoo.serving.exporting import export

__all__ = ["export"]
