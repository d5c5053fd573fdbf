"""The softmax that the layers and objectives share."""

from keras import ops

from hier_zoo._runtime.common import Tensor


def softmax(logits: Tensor) -> Tensor:
    """Takes the softmax over the last axis, in float32."""
    logits = ops.cast(logits, "float32")
    if logits.shape[-1] == 1:  # A level may have one class, about which Keras would warn.
        return 1 + 0 * logits
    return ops.softmax(logits)
