"""Starts a backbone's convolutions from those of VGG16 trained on ImageNet."""

import re
from pathlib import Path

import h5py
import keras
import numpy as np

from hier_zoo.backbones.built import is_published
from hier_zoo.backbones.checkpoints import CHECKPOINT, download, read_tensors
from hier_zoo.errors import InputError, listed
from hier_zoo.files import PathLike

REPOSITORY = "timm/vgg16.tv_in1k"
INSTEAD = (
    f"weights=PATH, either {CHECKPOINT} of https://huggingface.co/{REPOSITORY} or a Keras VGG16 .h5 file"
)
FILTERS = {
    f"block{block}_conv{unit}": filters
    for block, (units, filters) in enumerate([(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)], start=1)
    for unit in range(1, units + 1)
}
KERNEL_SHAPES = {
    name: (3, 3, inputs, filters)
    for (name, filters), inputs in zip(FILTERS.items(), [3, *FILTERS.values()], strict=False)
}
Parameters = tuple[np.ndarray, np.ndarray]


def load(convolutions: dict[str, keras.layers.Conv2D], weights: PathLike) -> None:
    """Sets the kernel and bias of each built convolution from VGG16's of that name, such as `block3_conv2`.

    For grey images the first kernel is summed over colour, which equals feeding grey as RGB.
    """
    for name, layer in convolutions.items():
        _require_fit(name, tuple(layer.kernel.shape))
    path = download(REPOSITORY, CHECKPOINT, INSTEAD) if is_published(weights) else Path(weights).expanduser()
    trained = _read(path)
    for name, layer in convolutions.items():
        kernel, bias = trained[name]
        layer.set_weights([kernel.sum(2, keepdims=True) if layer.kernel.shape[2] == 1 else kernel, bias])


def _require_fit(name: str, shape: tuple[int, ...]) -> None:
    if name not in KERNEL_SHAPES:
        raise InputError(f"VGG16 has no convolution {name!r}. Use backbone='base_c', or weights=None.")
    if shape != KERNEL_SHAPES[name] and (name, shape) != ("block1_conv1", (3, 3, 1, 64)):
        raise InputError(
            f"VGG16's {name} is {KERNEL_SHAPES[name]}, this backbone's is {shape}. "
            "Its weights need width=1 and grey or RGB images; otherwise pass weights=None."
        )


def _read(path: Path) -> dict[str, Parameters]:
    if not path.is_file():
        raise InputError(f"No weights file {path}. Pass weights='imagenet', or {INSTEAD}.")
    found = _from_keras(path) if path.suffix.lower() in (".h5", ".hdf5") else _from_torch(path)
    in_order = [found[key] for key in sorted(found, key=lambda key: list(map(int, re.findall(r"\d+", key))))]
    shapes = [(kernel.shape, bias.shape) for kernel, bias in in_order]
    if shapes != [(shape, shape[-1:]) for shape in KERNEL_SHAPES.values()]:
        raise InputError(
            f"{path} does not hold the 13 convolutions of VGG16: it has {len(shapes)}, "
            f"of shapes [{listed([kernel for kernel, _ in shapes], most=13)}]. Pass {INSTEAD}."
        )
    return dict(zip(KERNEL_SHAPES, in_order, strict=True))


def _from_torch(path: Path) -> dict[str, Parameters]:
    tensors = read_tensors(path, INSTEAD, prefix="features.")
    return {
        key: (kernel.transpose(2, 3, 1, 0), tensors[bias])
        for key, kernel in tensors.items()
        if kernel.ndim == 4 and (bias := key.replace(".weight", ".bias")) in tensors
    }


def _from_keras(path: Path) -> dict[str, Parameters]:
    """Every group of one kernel and one bias, which is how all Keras versions store a convolution."""
    found = {}

    def collect(key: str, item: object) -> None:
        if isinstance(item, h5py.Group):
            arrays = sorted((a for a in item.values() if isinstance(a, h5py.Dataset)), key=lambda a: -a.ndim)
            if [array.ndim for array in arrays] == [4, 1]:
                found[key] = (arrays[0][()], arrays[1][()])

    try:
        with h5py.File(path) as file:
            file.visititems(collect)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error}. Fetch it again, or pass {INSTEAD}.") from error
    return found
