"""The layers of a vision transformer (Dosovitskiy et al. 2021), as DINOv2 and SigLIP use them.

Axes: b batch, n and m tokens, d width, h heads, c head size.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hier_zoo._runtime import hardware
from hier_zoo._runtime.common import Shape, Tensor, serializable

HEAD_SIZE = 64
EPSILON = 1e-6


@serializable
class PatchEmbedding(keras.layers.Layer):
    """Cuts images into square patches and projects each: `(b, height, width, 3)` -> `(b, n, d)`.

    The bias has a row per token, and so holds the positions. A `class_token` is a blank first patch.
    """

    def __init__(self, patch: int, width: int, class_token: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.patch = patch
        self.width = width
        self.class_token = class_token

    def build(self, images_shape: Shape) -> None:
        shapes = {
            "kernel": (self.patch**2 * 3, self.width),
            "bias": self.compute_output_shape(images_shape)[1:],
        }
        self.kernel, self.bias = (
            self.add_weight(shape=shape, initializer="zeros", name=name) for name, shape in shapes.items()
        )

    def call(self, images: Tensor) -> Tensor:
        rows, columns = images.shape[1] // self.patch, images.shape[2] // self.patch
        strips = ops.reshape(images, (-1, rows, self.patch, columns, self.patch * 3))
        patches = ops.reshape(ops.transpose(strips, (0, 1, 3, 2, 4)), (-1, rows * columns, self.patch**2 * 3))
        if self.class_token:
            patches = ops.pad(patches, [[0, 0], [1, 0], [0, 0]])
        return ops.matmul(patches, self.kernel) + self.bias

    def compute_output_shape(self, images_shape: Shape) -> Shape:
        batch, height, width, _ = images_shape
        return (batch, (height // self.patch) * (width // self.patch) + self.class_token, self.width)

    def get_config(self) -> dict[str, Any]:
        own = {"patch": self.patch, "width": self.width, "class_token": self.class_token}
        return {**super().get_config(), **own}


@serializable
class TransformerBlock(keras.layers.Layer):
    """Self-attention and then a two-layer perceptron, each after a layer norm and beside a skip.

    Args:
        hidden: The perceptron's width.
        approximate_gelu: Uses GELU's tanh form, as SigLIP does.
        scales: A fixed factor per channel on each of the two updates, as DINOv2 has. Folded into the
            kernels, they would change those kernels' learning rates.
        may_round: Lets a frozen float32 block compute in bfloat16 on a CPU that has it natively.

    Shapes: `(b, n, d)` -> `(b, n, d)`
    """

    def __init__(
        self,
        hidden: int,
        approximate_gelu: bool = False,
        scales: Sequence[Sequence[float]] | None = None,
        may_round: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hidden = hidden
        self.approximate_gelu = approximate_gelu
        self.scales = None if scales is None else np.array(scales, "float32")
        self.may_round = may_round

    def build(self, tokens_shape: Shape) -> None:
        width = tokens_shape[-1]
        heads = (width // HEAD_SIZE, HEAD_SIZE)
        # Every kernel or gain has a bias, and a checkpoint overwrites both.
        self.first_norm = self._add_first_norm(width)
        self.query = self._add_pair("query", (width, *heads), heads)
        self.key = self._add_pair("key", (width, *heads), heads)
        self.value = self._add_pair("value", (width, *heads), heads)
        self.merge = self._add_pair("merge", (*heads, width), (width,))
        self.second_norm = self._add_pair("second_norm", (width,), (width,))
        self.widen = self._add_pair("widen", (width, self.hidden), (self.hidden,))
        self.narrow = self._add_pair("narrow", (self.hidden, width), (width,))

    def call(self, tokens: Tensor) -> Tensor:
        normed = self._normalize(tokens, self.first_norm)
        tokens += self._scale(self._attend(normed), 0)
        return tokens + self._scale(self._perceive(tokens), 1)

    def compute_output_shape(self, tokens_shape: Shape) -> Shape:
        return tokens_shape

    def get_config(self) -> dict[str, Any]:
        own = {"hidden": self.hidden, "approximate_gelu": self.approximate_gelu, "may_round": self.may_round}
        return {
            **super().get_config(),
            **own,
            "scales": None if self.scales is None else self.scales.tolist(),
        }

    @property
    def product_dtype(self) -> str:
        """The precision within attention and the perceptron. The skips keep the layer's own."""
        rounds = self.may_round and not self.trainable and self.compute_dtype == "float32"
        is_native = hardware.is_tensorflow_cpu() and hardware.has_native_bfloat16()
        return "bfloat16" if rounds and is_native else self.compute_dtype

    def _add_first_norm(self, width: int) -> list[keras.Variable]:
        return self._add_pair("first_norm", (width,), (width,))

    def _add_pair(self, name: str, kernel_shape: Shape, bias_shape: Shape) -> list[keras.Variable]:
        kernel = self.add_weight(shape=kernel_shape, initializer="zeros", name=f"{name}_kernel")
        return [kernel, self.add_weight(shape=bias_shape, initializer="zeros", name=f"{name}_bias")]

    def _normalize(self, tokens: Tensor, pair: Sequence[Tensor]) -> Tensor:
        gain, bias = (ops.cast(weight, "float32") for weight in pair)
        centered = ops.cast(tokens, "float32")
        centered -= ops.mean(centered, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centered), axis=-1, keepdims=True)
        return ops.cast(centered / ops.sqrt(variance + EPSILON) * gain + bias, self.product_dtype)

    def _project(self, tokens: Tensor, pair: Sequence[Tensor], activate: bool = False) -> Tensor:
        """Multiplies all tokens of the batch as one matrix, which the runtimes fuse with the bias."""
        kernel, bias = (ops.cast(weight, self.product_dtype) for weight in pair)
        _, count, width = tokens.shape
        products = ops.matmul(ops.reshape(tokens, (-1, width)), ops.reshape(kernel, (width, -1)))
        products += ops.reshape(bias, (-1,))
        if activate:
            products = ops.gelu(products, approximate=self.approximate_gelu)
        return ops.reshape(products, (-1, count, math.prod(bias.shape)))

    def _attend(self, tokens: Tensor) -> Tensor:
        """Written out, because the cuDNN kernel that Keras would pick refuses an odd number of tokens."""

        def split_heads(pair: Sequence[Tensor]) -> Tensor:
            by_head = ops.reshape(self._project(tokens, pair), (-1, tokens.shape[1], *pair[1].shape))
            return ops.transpose(by_head, (0, 2, 1, 3))

        # Some of DINOv2's scores are too large for bfloat16 to tell apart.
        queries = ops.cast(split_heads(self.query), "float32") * HEAD_SIZE**-0.5
        keys = ops.cast(split_heads(self.key), "float32")
        scores = ops.matmul(queries, ops.transpose(keys, (0, 1, 3, 2)))
        weights = ops.cast(ops.softmax(scores), self.product_dtype)
        attended = ops.transpose(ops.matmul(weights, split_heads(self.value)), (0, 2, 1, 3))
        merged = self._project(ops.reshape(attended, (-1, *tokens.shape[1:])), self.merge)
        return ops.cast(merged, self.compute_dtype)

    def _perceive(self, tokens: Tensor) -> Tensor:
        hidden = self._project(self._normalize(tokens, self.second_norm), self.widen, activate=True)
        return ops.cast(self._project(hidden, self.narrow), self.compute_dtype)

    def _scale(self, update: Tensor, number: int) -> Tensor:
        return update if self.scales is None else update * ops.cast(self.scales[number], self.compute_dtype)


@serializable
class AttentionPooling(TransformerBlock):
    """SigLIP's head: one learned token attends to all the others. `(b, n, d)` -> `(b, 1, d)`"""

    def _add_first_norm(self, width: int) -> list[keras.Variable]:
        """The tokens are normalised already, so the learned token takes that norm's place."""
        return [self.add_weight(shape=(1, 1, width), initializer="zeros", name="token")]

    def call(self, tokens: Tensor) -> Tensor:
        pooled = ops.cast(self._project(self._pool(tokens), self.merge), self.compute_dtype)
        return pooled + self._perceive(pooled)

    def _pool(self, tokens: Tensor) -> Tensor:
        """Attends without projecting each token: the keys' kernel meets the query, and the values' a mean."""
        tokens, width = ops.cast(tokens, "float32"), tokens.shape[-1]
        [learned] = self.first_norm
        pairs = (self.query, self.key, self.value)
        query_kernel, key_kernel, value_kernel = (ops.cast(pair[0], "float32") for pair in pairs)
        query_bias, key_bias, value_bias = (ops.cast(pair[1], "float32") for pair in pairs)
        query = ops.sum(ops.reshape(ops.cast(learned, "float32"), (-1, 1, 1)) * query_kernel, axis=0)
        query = (query + query_bias) * HEAD_SIZE**-0.5
        scores = ops.matmul(tokens, ops.sum(key_kernel * query, axis=-1)) + ops.sum(key_bias * query, axis=-1)
        means = ops.matmul(ops.softmax(ops.transpose(scores, (0, 2, 1))), tokens)  # (b, h, d)
        by_head = ops.matmul(ops.transpose(means, (1, 0, 2)), ops.transpose(value_kernel, (1, 0, 2)))
        attended = ops.transpose(by_head, (1, 0, 2)) + value_bias
        return ops.cast(ops.reshape(attended, (-1, 1, width)), self.product_dtype)

    def compute_output_shape(self, tokens_shape: Shape) -> Shape:
        return (tokens_shape[0], 1, tokens_shape[2])
