"""The few names that all Keras code here shares."""

from typing import Any

import keras

Tensor = Any
Shape = tuple[Any, ...]

serializable = keras.saving.register_keras_serializable(package="hier_zoo")
