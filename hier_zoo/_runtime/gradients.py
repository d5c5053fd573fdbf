"""Gradients with respect to a function's input, which Keras has no operation for."""

from collections.abc import Callable

from hier_zoo._runtime import hardware
from hier_zoo._runtime.common import Tensor


def differentiate(function: Callable[[Tensor], list[Tensor]], inputs: Tensor) -> list[Tensor]:
    """Computes the gradient at `inputs` of each scalar that `function` returns."""
    if hardware.backend() == "jax":
        import jax

        return jax.jit(jax.jacrev(function))(inputs)
    import tensorflow as tf

    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        values = function(inputs)
    return [tape.gradient(value, inputs) for value in values]
