"""Batch normalisation that trains in few passes over a feature map."""

import keras
from keras import ops

from hier_zoo._runtime import hardware
from hier_zoo._runtime.common import Tensor, serializable


@serializable
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras' layer, with the same weights and results.

    Keras' formula takes some twenty passes over a feature map without XLA, and a dozen kernels with it.
    Training steps use TensorFlow's fused kernel on its CPU, and a shorter formula in bfloat16.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        is_usual = self.axis in (-1, len(inputs.shape) - 1) and self.center and self.scale
        is_plain_step = (
            training
            and self.trainable
            and mask is None
            and not (self.synchronized or getattr(self, "renorm", False))
        )
        is_fusable = self.compute_dtype == "float32" and len(inputs.shape) == 4
        if is_usual and is_plain_step and self.dtype_policy.name == "mixed_bfloat16":
            outputs, mean, variance = self._in_one_pass(inputs)
        elif is_usual and is_plain_step and is_fusable and hardware.is_tensorflow_cpu():
            outputs, mean, variance = self._fused(inputs)
        else:
            return super().call(inputs, training=training, mask=mask)
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + value * (1 - self.momentum))
        return outputs

    def _in_one_pass(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """No sum waits for another, in either direction.

        E[x²] - E[x]² loses digits, but in float32 fewer than bfloat16 inputs have lost already.
        """
        values, axes = ops.cast(inputs, "float32"), tuple(range(len(inputs.shape) - 1))
        mean = ops.mean(values, axes)
        variance = ops.maximum(ops.mean(ops.square(values), axes) - ops.square(mean), 0)
        scale = self.gamma * ops.rsqrt(variance + self.epsilon)
        return ops.cast(values * scale + (self.beta - mean * scale), self.compute_dtype), mean, variance

    def _fused(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        import tensorflow as tf

        outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        count = ops.cast(ops.size(inputs) // inputs.shape[-1], "float32")
        return outputs, mean, unbiased * (count - 1) / count
