"""From a function of Keras layers to a LiteRT file. Only the TensorFlow backend imports this."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from hier_zoo.serving import description
from hier_zoo.serving.runtimes import INPUT


def write(function: Callable[[Any], Any], model: Any, record: str, int8: bool, path: Path) -> None:
    """Converts a `function` of uint8 images, whose weights are the `model`'s, to LiteRT's own operators."""
    images = tf.TensorSpec((None, *model.input_shape[1:]), tf.uint8, INPUT)
    root = tf.Module()
    root.weights = [variable.value for variable in model.variables]
    root.serve = tf.function(lambda images: function(images), input_signature=[images], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([root.serve.get_concrete_function()], root)
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converted = flatbuffer_utils.read_model_from_bytearray(converter.convert())
    _add_metadata(converted, description.KEY, record.encode())
    flatbuffer_utils.write_model(converted, path)


def _add_metadata(converted: Any, name: str, content: bytes) -> None:
    buffer: Any = schema.BufferT()
    buffer.data = np.frombuffer(content, np.uint8)
    entry = schema.MetadataT()
    entry.name, entry.buffer = name, len(converted.buffers)
    converted.buffers.append(buffer)
    converted.metadata = [*(converted.metadata or []), entry]
