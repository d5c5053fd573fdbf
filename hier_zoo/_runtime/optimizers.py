"""Keras' optimisers on TensorFlow's fused kernels, which take one pass over the weights."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hier_zoo._runtime.common import Tensor, serializable


class _Fused(keras.optimizers.Optimizer):
    """Uses `fused_update` for the weights that it suits, and Keras' own update for the rest."""

    fusable_slots: dict[int, list[keras.Variable]] | None = None

    def add_optimizer_variables(self, trainable_variables: Sequence[Any], name: Any, *args: Any) -> Any:
        slots = super().add_optimizer_variables(trainable_variables, name, *args)
        if keras.backend.backend() == "tensorflow" and not getattr(self, "amsgrad", False):
            by_weight = zip(*([slots] if isinstance(name, str) else slots), strict=True)
            # By the backend's variable, which is what `update_step` gets unless it is replicated.
            self.fusable_slots = {
                id(weight.value): list(own)
                for weight, own in zip(trainable_variables, by_weight, strict=True)
                if weight.dtype == "float32"
            }
        return slots

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        slots = (self.fusable_slots or {}).get(id(variable))
        is_sparse = hasattr(gradient, "indices")
        if slots is None or is_sparse:
            super().update_step(gradient, variable, learning_rate)
        else:
            handles = [variable.handle, *(slot.handle for slot in slots)]
            self.fused_update(handles, ops.cast(gradient, "float32"), ops.cast(learning_rate, "float32"))


@serializable
class Adam(_Fused, keras.optimizers.Adam):
    """Keras' Adam, with the same steps. Without XLA, the stock one is three times slower."""

    def fused_update(self, handles: list[Tensor], gradient: Tensor, rate: Tensor) -> None:
        import tensorflow as tf

        weight, momentum, velocity = handles
        step = ops.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdam(
            var=weight,
            m=momentum,
            v=velocity,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class SGD(_Fused, keras.optimizers.SGD):
    """Keras' SGD, with the same steps."""

    def fused_update(self, handles: list[Tensor], gradient: Tensor, rate: Tensor) -> None:
        import tensorflow as tf

        weight, momentum = handles
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=weight,
            accum=momentum,
            lr=rate,
            grad=gradient,
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )
