"""Batch normalisation that trains fast on a CPU."""

import keras
from keras import ops

from hier_zoo import hardware
from hier_zoo.layers.common import Tensor, serializable


@serializable
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras' layer, with the same weights and results.

    Without XLA, Keras' formula takes some twenty passes over a feature map. Training steps on
    TensorFlow's CPU therefore use its fused kernel.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        is_usual = len(inputs.shape) == 4 and self.axis in (-1, 3) and self.center and self.scale
        is_plain_step = (
            training
            and self.trainable
            and mask is None
            and not (self.synchronized or getattr(self, "renorm", False))
        )
        if not (
            is_usual and is_plain_step and self.compute_dtype == "float32" and hardware.is_tensorflow_cpu()
        ):
            return super().call(inputs, training=training, mask=mask)
        import tensorflow as tf

        outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        count = ops.cast(ops.size(inputs) // inputs.shape[-1], "float32")
        for moving, value in (
            (self.moving_mean, mean),
            (self.moving_variance, unbiased * (count - 1) / count),
        ):
            moving.assign(moving * self.momentum + value * (1 - self.momentum))
        return outputs
