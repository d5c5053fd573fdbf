"""A depthwise convolution that trains fast on TensorFlow's CPU."""

from typing import Any

import keras
from keras import ops

from hier_zoo._runtime import hardware
from hier_zoo._runtime.common import Tensor, serializable


@serializable
class DepthwiseConv2D(keras.layers.DepthwiseConv2D):
    """Keras' layer, with the same weights and results.

    oneDNN has the faster convolution, but on small maps its gradient of the kernel is many times slower
    than TensorFlow's own. TensorFlow keeps its own whenever the padding is given in numbers.
    """

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        is_usual = self.data_format == "channels_last" and self.dilation_rate == (1, 1) and not self.use_bias
        is_usual = is_usual and None not in inputs.shape[1:]
        if not (training and is_usual and self.compute_dtype == "float32" and hardware.is_tensorflow_cpu()):
            return super().call(inputs)
        import tensorflow as tf

        strides = (1, *self.strides, 1)
        margins = [[0, 0], *map(self._margins, inputs.shape[1:3], self.kernel_size, self.strides), [0, 0]]

        @ops.custom_gradient
        def convolve(images: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
            def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
                return (
                    tf.nn.depthwise_conv2d_backprop_input(
                        tf.shape(images), kernel, upstream, strides, self.padding.upper()
                    ),
                    tf.nn.depthwise_conv2d_backprop_filter(images, kernel.shape, upstream, strides, margins),
                )

            return ops.depthwise_conv(images, kernel, self.strides, self.padding), gradient

        return self.activation(convolve(inputs, ops.convert_to_tensor(self.kernel)))

    def _margins(self, side: int, size: int, stride: int) -> list[int]:
        total = max(0, size - 1 - (side - 1) % stride) if self.padding == "same" else 0
        return [total // 2, total - total // 2]
