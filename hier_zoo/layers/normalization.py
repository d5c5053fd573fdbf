"""Batch normalisation that trains in few passes over a feature map."""

import keras
from keras import ops

from hier_zoo._runtime import hardware, kernels
from hier_zoo._runtime.common import Tensor, serializable


@serializable
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras' batch normalisation, with the same weights and results, and faster training steps.

    Keras' formula takes some twenty passes over a feature map without XLA, and a dozen kernels with it.
    Training steps use TensorFlow's fused kernel on its CPU, and a shorter formula in bfloat16.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        rank = len(inputs.shape)
        is_usual = self.axis in (-1, rank - 1) and self.center and self.scale
        has_extras = mask is not None or self.synchronized or getattr(self, "renorm", False)
        is_plain_step = training and self.trainable and is_usual and not has_extras
        has_kernel = hardware.is_tensorflow_cpu() and self.compute_dtype == "float32"
        has_kernel |= self.dtype_policy.name == "mixed_bfloat16" and hardware.is_onednn_bfloat16()
        if is_plain_step and has_kernel and rank == 4:
            outputs, mean, variance = kernels.fused_batch_norm(inputs, self.gamma, self.beta, self.epsilon)
        elif is_plain_step and self.dtype_policy.name == "mixed_bfloat16":
            outputs, mean, variance = self._normalize_in_one_pass(inputs)
        else:
            return super().call(inputs, training=training, mask=mask)
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + value * (1 - self.momentum))
        return outputs

    def _normalize_in_one_pass(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Normalises with the variance E[x²] - E[x]², whose two means take one pass over the inputs.

        That formula loses digits, but in float32 fewer than bfloat16 inputs have lost already.
        """
        values = ops.cast(inputs, "float32")
        axes = tuple(range(len(inputs.shape) - 1))
        mean = ops.mean(values, axes)
        variance = ops.maximum(ops.mean(ops.square(values), axes) - ops.square(mean), 0)
        scale = self.gamma * ops.rsqrt(variance + self.epsilon)
        outputs = values * scale + (self.beta - mean * scale)
        return ops.cast(outputs, self.compute_dtype), mean, variance
