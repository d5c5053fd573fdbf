"""Starts a backbone's convolutions from those of VGG16 trained on ImageNet."""

import re
from pathlib import Path

import h5py
import keras
import numpy as np

from hier_zoo.backbones.base import ConvStyle
from hier_zoo.backbones.built import is_published
from hier_zoo.backbones.catalog import BACKBONES
from hier_zoo.backbones.checkpoints import CHECKPOINT, download, read_tensors
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PathLike

REPOSITORY = "timm/vgg16.tv_in1k"
INSTEAD = (
    f"weights=PATH, either {CHECKPOINT} of https://huggingface.co/{REPOSITORY} or a Keras VGG16 .h5 file"
)
BLOCKS = BACKBONES["base_c"].blocks  # Base-C has VGG16's convolutions, under the same names.
Parameters = tuple[np.ndarray, np.ndarray]


def load(convolutions: dict[str, keras.layers.Conv2D], weights: PathLike) -> None:
    """Sets the kernel and bias of each built convolution from VGG16's of that name, such as `block3_conv2`.

    For grey images the first kernel is summed over colour, which equals feeding grey as RGB.
    """
    path = download(REPOSITORY, CHECKPOINT, INSTEAD) if is_published(weights) else Path(weights).expanduser()
    trained = _read_convolutions(path)
    for name, layer in convolutions.items():
        kernel, bias = trained[name]
        if layer.kernel.shape[2] == 1:
            kernel = kernel.sum(axis=2, keepdims=True)
        layer.set_weights([kernel, bias])


def _read_convolutions(path: Path) -> dict[str, Parameters]:
    if not path.is_file():
        raise InputError(f"No weights file {path}. Pass weights='imagenet', or {INSTEAD}.")
    found = _read_keras_file(path) if path.suffix.lower() in (".h5", ".hdf5") else _read_torch_file(path)
    in_order = [found[key] for key in sorted(found, key=_find_numbers)]
    shapes = [(kernel.shape, bias.shape) for kernel, bias in in_order]
    expected = ConvStyle().list_kernel_shapes(BLOCKS)
    if shapes != [(shape, shape[-1:]) for shape in expected.values()]:
        raise InputError(
            f"{path} does not hold the 13 convolutions of VGG16: it has {len(shapes)}, "
            f"of shapes [{listed([kernel for kernel, _ in shapes], most=13)}]. Pass {INSTEAD}."
        )
    return dict(zip(expected, in_order, strict=True))


def _find_numbers(key: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", key)]


def _read_torch_file(path: Path) -> dict[str, Parameters]:
    tensors = read_tensors(path, INSTEAD, prefix="features.")
    found = {}
    for key, kernel in tensors.items():
        bias = tensors.get(key.replace(".weight", ".bias"))
        if kernel.ndim == 4 and bias is not None:
            found[key] = (kernel.transpose(2, 3, 1, 0), bias)
    return found


def _read_keras_file(path: Path) -> dict[str, Parameters]:
    """Reads every group of one kernel and one bias, which is how all Keras versions store a convolution."""
    found = {}

    def collect(key: str, item: object) -> None:
        members = item.values() if isinstance(item, h5py.Group) else ()
        by_rank = {member.ndim: member for member in members if isinstance(member, h5py.Dataset)}
        if by_rank.keys() == {4, 1}:
            found[key] = (by_rank[4][()], by_rank[1][()])

    try:
        with h5py.File(path) as file:
            file.visititems(collect)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error}. Fetch it again, or pass {INSTEAD}.") from error
    return found
