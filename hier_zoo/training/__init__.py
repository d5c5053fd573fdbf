"""`hier_zoo.train` and what it is made of."""

from hier_zoo.training.compilation import reusing_compilation
from hier_zoo.training.inputs import load_for_training
from hier_zoo.training.train import train

__all__ = ["load_for_training", "reusing_compilation", "train"]
