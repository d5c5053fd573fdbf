"""What layers need of a particular backend: custom gradients that do not leak, and TensorFlow's kernels."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import keras
from keras import ops

from hier_zoo._runtime import hardware
from hier_zoo._runtime.common import Tensor


def custom_gradient(function: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    """Decorates a module-level function as `keras.ops.custom_gradient` does, but holds on to no model.

    TensorFlow never frees a graph in which a custom gradient was used, nor any variable that the graph
    reads. So each use gets a small graph of its own, which reads none and serves all later models too.

    Pass tensors by position, and hashable settings by keyword.
    """

    def apply(*tensors: Tensor, **settings: Any) -> Any:
        @ops.custom_gradient
        def with_settings(*tensors: Tensor) -> tuple[Any, Any]:
            return function(*tensors, **settings)

        return with_settings(*tensors)

    @cache
    def get_graphs() -> Any:
        import tensorflow as tf

        return tf.function(apply, autograph=False)

    @wraps(function)
    def apply_in_own_graph(*tensors: Tensor, **settings: Any) -> Any:
        import tensorflow as tf

        values = [tf.convert_to_tensor(tensor) for tensor in tensors]  # A variable is read out here.
        if tf.executing_eagerly():
            return apply(*values, **settings)
        # Calling the `tf.function` itself would warn of retracing, once for every few new shapes.
        graph = get_graphs().get_concrete_function(*values, **settings)
        return graph(*values)

    return apply_in_own_graph if hardware.backend() == "tensorflow" else apply


def fused_batch_norm(
    images: Tensor, gamma: keras.Variable, beta: keras.Variable, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises `(b, h, w, c)` images on TensorFlow, and returns them with their mean and variance."""
    import tensorflow as tf

    outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
        images, gamma.value, beta.value, epsilon=epsilon
    )
    count = ops.cast(ops.size(images) // images.shape[-1], "float32")
    return outputs, mean, unbiased * (count - 1) / count


@custom_gradient
def depthwise_conv(images: Tensor, kernel: Tensor, *, strides: tuple[int, int], padding: str) -> Any:
    """Convolves as `ops.depthwise_conv` does, with a gradient that is faster on TensorFlow's CPU.

    oneDNN has the faster convolution, but on small maps its gradient of the kernel is many times slower
    than TensorFlow's own. TensorFlow keeps its own whenever the padding is given in numbers.
    """
    import tensorflow as tf

    margins = [[0, 0], [0, 0], [0, 0], [0, 0]]
    if padding == "same":
        margins[1:3] = map(_find_margins, images.shape[1:3], kernel.shape[:2], strides)

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        steps = (1, *strides, 1)
        return (
            tf.nn.depthwise_conv2d_backprop_input(tf.shape(images), kernel, upstream, steps, padding.upper()),
            tf.nn.depthwise_conv2d_backprop_filter(images, kernel.shape, upstream, steps, margins),
        )

    return ops.depthwise_conv(images, kernel, strides, padding), gradient


def _find_margins(side: int, kernel_size: int, stride: int) -> list[int]:
    """Returns how many zeros "same" padding puts before and after one axis."""
    total = max(0, kernel_size - 1 - (side - 1) % stride)
    return [total // 2, total - total // 2]
