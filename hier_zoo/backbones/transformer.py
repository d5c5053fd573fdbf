"""A vision transformer from a checkpoint in the layout of Hugging Face's Transformers."""

import math

import keras
import numpy as np

from hier_zoo._runtime.common import Tensor
from hier_zoo.backbones.built import BuiltBackbone, Size
from hier_zoo.backbones.catalog import Transformer
from hier_zoo.layers import AttentionPooling, PatchEmbedding, TransformerBlock
from hier_zoo.layers.transformer import EPSILON

STAGES = 4
Checkpoint = dict[str, np.ndarray]


def build(name: str, design: Transformer, size: Size, checkpoint: Checkpoint) -> BuiltBackbone:
    """Builds the transformer with a checkpoint's weights.

    Its outputs are the patch tokens after each quarter of the blocks, and then one summary of the image.
    Each side of `size` is rounded to whole patches. Another model's checkpoint raises a KeyError or
    a ValueError.
    """
    unused = {key.removeprefix(design.prefix): tensor for key, tensor in checkpoint.items()}
    rows, columns = (max(1, round(side / design.patch)) for side in size)
    blocks = sum(key.endswith(f".{design.block_parts[0]}.weight") for key in unused)

    images = keras.Input((rows * design.patch, columns * design.patch, 3))
    tokens = _embed_patches(images, design, rows, columns, unused)
    final_norm = keras.layers.LayerNormalization(epsilon=EPSILON, name="final_norm")
    load_layer(final_norm, tokens, pop_pair(unused, design.final_norm))
    outputs = []
    for number in range(1, blocks + 1):
        tokens = add_block(tokens, design, f"{design.blocks}.{number - 1}", unused)
        if number * STAGES % blocks == 0:
            normed = final_norm(tokens)
            patches = keras.layers.Cropping1D((1, 0))(normed) if design.class_token else normed
            outputs.append(keras.layers.Reshape((rows, columns, -1), name=f"block{number}_patches")(patches))
    if design.class_token:
        class_token = keras.layers.Cropping1D((0, rows * columns))(normed)
        mean_patch = keras.layers.GlobalAveragePooling1D(keepdims=True)(patches)
        summary = keras.layers.Concatenate()([class_token, mean_patch])
    else:
        summary = _pool_by_attention(normed, design, unused)
    outputs.append(keras.layers.Reshape((1, 1, -1), name="summary")(summary))

    if extra := sorted(unused.keys() - {"embeddings.mask_token"}):
        raise ValueError(f"unexpected tensor {extra[0]!r}")
    return BuiltBackbone(keras.Model(images, outputs, name=name), design.scaling, len(outputs) - 1)


def _embed_patches(
    images: Tensor, design: Transformer, rows: int, columns: int, unused: Checkpoint
) -> Tensor:
    kernel, bias = unused.pop(f"{design.projection}.weight"), unused.pop(f"{design.projection}.bias")
    width = len(bias)
    positions = unused.pop(design.positions).reshape(-1, width)
    side = math.isqrt(len(positions))  # Rounded down, which leaves out a class token's position.
    grid = positions[-(side**2) :].reshape(side, side, width)
    grid = np.einsum("yh,hwd,xw->yxd", _resample(side, rows), grid, _resample(side, columns), optimize=True)
    biases = grid.reshape(rows * columns, width) + bias
    if design.class_token:
        biases = np.concatenate([unused.pop(design.class_token)[0] + positions[:1], biases])
    layer = PatchEmbedding(design.patch, width, bool(design.class_token), name="embedding")
    return load_layer(layer, images, [kernel.transpose(2, 3, 1, 0), biases])(images)


def _resample(before: int, after: int) -> np.ndarray:
    """Returns PyTorch's bicubic resizing as an `(after, before)` matrix. Keras' has a softer kernel."""
    centers = (np.arange(after) + 0.5) * before / after - 0.5
    sources = np.floor(centers)[:, None] + np.arange(-1, 3)
    gap, a = np.abs(sources - centers[:, None]), -0.75
    near = (a + 2) * gap**3 - (a + 3) * gap**2 + 1
    far = a * (gap**3 - 5 * gap**2 + 8 * gap - 4)
    matrix = np.zeros((after, before), "float32")
    within = np.clip(sources, 0, before - 1).astype(int)
    np.add.at(matrix, (np.arange(after)[:, None], within), np.where(gap <= 1, near, far))
    return matrix


def add_block(tokens: Tensor, design: Transformer, key: str, unused: Checkpoint) -> Tensor:
    values = [value for part in design.block_parts for value in pop_pair(unused, f"{key}.{part}")]
    scales = [unused.pop(f"{key}.{part}").tolist() for part in design.layer_scales] or None
    hidden = len(values[-2])
    block = TransformerBlock(hidden, design.approximate_gelu, scales, name=key.replace(".", "_"))
    return load_layer(block, tokens, values)(tokens)


def _pool_by_attention(tokens: Tensor, design: Transformer, unused: Checkpoint) -> Tensor:
    values = [unused.pop("head.probe")]
    # PyTorch's attention layer stacks its query, key and value.
    kernels = np.split(unused.pop("head.attention.in_proj_weight"), 3)
    biases = np.split(unused.pop("head.attention.in_proj_bias"), 3)
    for kernel, bias in zip(kernels, biases, strict=True):
        values += [kernel.T, bias]
    for part in ("attention.out_proj", "layernorm", "mlp.fc1", "mlp.fc2"):
        values += pop_pair(unused, f"head.{part}")
    pooling = AttentionPooling(len(values[-2]), design.approximate_gelu, name="pooling")
    return load_layer(pooling, tokens, values)(tokens)


def pop_pair(unused: Checkpoint, key: str) -> list[np.ndarray]:
    """Takes a layer's kernel or gain, turned to `(inputs, outputs)`, and its bias."""
    return [unused.pop(f"{key}.weight").T, unused.pop(f"{key}.bias")]


def load_layer(layer: keras.Layer, inputs: Tensor, values: list[np.ndarray]) -> keras.Layer:
    layer.build(inputs.shape)
    layer.set_weights(
        [value.reshape(weight.shape) for value, weight in zip(values, layer.weights, strict=True)]
    )
    return layer
