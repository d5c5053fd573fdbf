"""The softmax that the layers and objectives share."""

from keras import ops

from hier_zoo._runtime.common import Tensor


def softmax(logits: Tensor) -> Tensor:
    """Takes the softmax over the last axis, in float32."""
    logits = ops.cast(logits, "float32")
    if logits.shape[-1] == 1:  # A level may have one class, about which Keras would warn.
        return ops.exp(logits - logits)
    return ops.softmax(logits)


def softmax_over_rows(logits: Tensor) -> Tensor:
    """Takes the softmax over the middle of three axes, in float32.

    Written out, because TensorFlow's own moves that axis to the end, where a short one is slow.
    """
    logits = ops.cast(logits, "float32")
    powers = ops.exp(logits - ops.stop_gradient(ops.max(logits, axis=1, keepdims=True)))
    return powers * (1 / ops.sum(powers, axis=1, keepdims=True))  # A product has the cheaper gradient.
