"""A depthwise convolution that trains fast on TensorFlow's CPU."""

import keras

from hier_zoo._runtime import hardware, kernels
from hier_zoo._runtime.common import Tensor, serializable


@serializable
class DepthwiseConv2D(keras.layers.DepthwiseConv2D):
    """Keras' depthwise convolution, with the same weights and results, and a faster gradient."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        is_usual = self.data_format == "channels_last" and self.dilation_rate == (1, 1) and not self.use_bias
        has_kernel = is_usual and self.compute_dtype == "float32" and None not in inputs.shape[1:]
        if not (training and has_kernel and hardware.is_tensorflow_cpu()):
            return super().call(inputs)
        outputs = kernels.depthwise_conv(
            inputs, self.kernel.value, strides=self.strides, padding=self.padding
        )
        return self.activation(outputs)
