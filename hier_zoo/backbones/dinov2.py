"""DINOv2 (Oquab et al. 2023, arXiv:2304.07193) from a checkpoint in the Transformers layout.

It is made of Keras' own layers, so a saved model loads with no further package and the image need
not be square. KerasHub's version allows neither; the tests compare the two.
"""

from typing import Any

import keras
import numpy as np
from keras import layers

from hier_zoo._runtime.common import Tensor
from hier_zoo.backbones.built import BuiltBackbone, Size
from hier_zoo.backbones.catalog import IMAGENET

PATCH = 14
HEAD_SIZE = 64
STAGES = 4
Checkpoint = dict[str, np.ndarray]


def build(name: str, size: Size, checkpoint: Checkpoint) -> BuiltBackbone:
    """Builds DINOv2 with a checkpoint's weights.

    Its outputs are the patch tokens after each quarter of the blocks, then the class token joined with
    the mean patch. Each side of `size` is rounded to whole patches. Another model's checkpoint raises
    a KeyError or ValueError.
    """
    unused = dict(checkpoint)
    rows, columns = (max(1, round(side / PATCH)) for side in size)
    blocks = sum(key.endswith(".norm1.weight") for key in checkpoint)

    images = keras.Input((rows * PATCH, columns * PATCH, 3))
    tokens = _embed_patches(images, rows, columns, unused)
    final_norm = _load_norm(tokens, unused, "layernorm")
    outputs = []
    for block in range(1, blocks + 1):
        tokens = _add_block(tokens, unused, f"encoder.layer.{block - 1}")
        if block * STAGES % blocks == 0:
            normed = final_norm(tokens)
            patches = layers.Cropping1D((1, 0))(normed)
            outputs.append(layers.Reshape((rows, columns, -1), name=f"block{block}_patches")(patches))
    class_token = layers.Cropping1D((0, rows * columns))(normed)
    summary = layers.Concatenate()([class_token, layers.GlobalAveragePooling1D(keepdims=True)(patches)])
    outputs.append(layers.Reshape((1, 1, -1), name="summary")(summary))

    if extra := sorted(unused.keys() - {"embeddings.mask_token"}):
        raise ValueError(f"unexpected tensor {extra[0]!r}")
    return BuiltBackbone(keras.Model(images, outputs, name=name), IMAGENET, summary_index=len(outputs) - 1)


def _embed_patches(images: Tensor, rows: int, columns: int, unused: Checkpoint) -> Tensor:
    """Projects a blank patch and the real ones; the bias holds the class token and the positions."""
    kernel, bias = _pop_parameters(unused, "embeddings.patch_embeddings.projection")
    positions = unused.pop("embeddings.position_embeddings")[0]
    side = round((len(positions) - 1) ** 0.5)
    grid = keras.ops.image.resize(positions[1:].reshape(side, side, -1), (rows, columns), "bicubic")
    class_bias = unused.pop("embeddings.cls_token")[0] + positions[:1]
    patch_biases = keras.ops.convert_to_numpy(grid).reshape(rows * columns, -1) + bias
    biases = np.concatenate([class_bias, patch_biases])
    patches = layers.Reshape((rows, PATCH, columns, PATCH * 3))(images)
    patches = layers.Permute((1, 3, 2, 4))(patches)
    patches = layers.ZeroPadding1D((1, 0))(layers.Reshape((rows * columns, -1))(patches))
    projection = layers.EinsumDense("abc,cd->abd", biases.shape, bias_axes="bd", name="embedding")
    matrix = kernel.transpose(2, 3, 1, 0).reshape(-1, len(bias))
    return _load_layer(projection, patches, matrix, biases)(patches)


def _add_block(tokens: Tensor, unused: Checkpoint, key: str) -> Tensor:
    normed = _load_norm(tokens, unused, f"{key}.norm1")(tokens)
    heads = tokens.shape[-1] // HEAD_SIZE
    attention = layers.MultiHeadAttention(heads, HEAD_SIZE, name=_make_name(f"{key}.attention"))
    # Asking for the scores rules out cuDNN's flash attention, which refuses an odd number of tokens.
    # The layer's own flash_attention=False does not, and is not saved.
    attended, _ = attention(normed, normed, return_attention_scores=True)
    values: list[np.ndarray] = []
    for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
        kernel, bias = _pop_parameters(unused, f"{key}.attention.{part}")
        values += [kernel.T, bias]
    attention.set_weights([v.reshape(w.shape) for v, w in zip(values, attention.weights, strict=True)])
    tokens = _add_residual(tokens, attended, unused, f"{key}.layer_scale1")

    hidden = _load_norm(tokens, unused, f"{key}.norm2")(tokens)
    for part, activation in (("fc1", "gelu"), ("fc2", None)):
        kernel, bias = _pop_parameters(unused, f"{key}.mlp.{part}")
        dense = layers.Dense(len(bias), activation, name=_make_name(f"{key}.{part}"))
        hidden = _load_layer(dense, hidden, kernel.T, bias)(hidden)
    return _add_residual(tokens, hidden, unused, f"{key}.layer_scale2")


def _add_residual(tokens: Tensor, update: Tensor, unused: Checkpoint, key: str) -> Tensor:
    # The scale stays fixed. Folded into the kernel before it, it would change that kernel's learning rate.
    scale = layers.Rescaling(unused.pop(f"{key}.lambda1").tolist(), name=_make_name(key))
    return layers.Add()([tokens, scale(update)])


def _load_norm(tokens: Tensor, unused: Checkpoint, key: str) -> keras.Layer:
    norm = layers.LayerNormalization(epsilon=1e-6, name=_make_name(key))
    return _load_layer(norm, tokens, *_pop_parameters(unused, key))


def _load_layer(layer: Any, inputs: Tensor, *values: np.ndarray) -> keras.Layer:
    layer.build(inputs.shape)
    layer.set_weights(values)
    return layer


def _pop_parameters(unused: Checkpoint, key: str) -> tuple[np.ndarray, np.ndarray]:
    return unused.pop(f"{key}.weight"), unused.pop(f"{key}.bias")


def _make_name(key: str) -> str:
    return key.replace(".", "_")
