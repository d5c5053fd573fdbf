"""Types and small functions that the layers share.

Axes in docstrings and `einsum`: b batch, i input capsules, k classes, j parent classes,
e and d input and output capsule sizes, h heads, c head size.
"""

from typing import Any

import keras
from keras import ops

Tensor = Any
Shape = tuple[Any, ...]

serializable = keras.saving.register_keras_serializable(package="hier_zoo")


def softmax(logits: Tensor) -> Tensor:
    """Softmax over the last axis, in float32. A level may have one class, about which Keras warns."""
    logits = ops.cast(logits, "float32")
    return 1 + 0 * logits if logits.shape[-1] == 1 else ops.softmax(logits)
