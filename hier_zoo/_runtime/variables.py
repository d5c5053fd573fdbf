"""Reading and restoring the values of Keras variables."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np


def view_of(variable: keras.Variable) -> np.ndarray:
    """Returns the present value for reading. On TensorFlow's CPU, nothing is copied."""
    flat = keras.ops.reshape(variable.value, (-1,))  # NumPy cannot read every scalar tensor.
    return np.asarray(flat).reshape(variable.shape)


def values_of(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [np.array(variable.numpy()) for variable in variables]


def assign(variables: Sequence[keras.Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class Snapshot:
    """The values that some variables have now, to go back to."""

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        self.variables = variables
        self.values = values_of(variables)

    def restore(self) -> None:
        assign(self.variables, self.values)
