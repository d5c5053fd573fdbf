"""Pretrained bodies from the Hugging Face Hub, or from a local copy of one of its repositories."""

import json
from pathlib import Path
from types import ModuleType

import keras
import safetensors

from hier_zoo.backbones import applications, dinov2
from hier_zoo.backbones.body import Body, Size, Weights, is_published, require_full_width
from hier_zoo.backbones.checkpoints import CHECKPOINT, download, read_tensors
from hier_zoo.errors import InputError, require_known
from hier_zoo.files import PathLike

REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
    "dinov2_small": "facebook/dinov2-small",
}
NAMES = tuple(REPOSITORIES)
# Unlike convolutions, transformers gain from it on a CPU too.
FASTER_WITH_XLA = ("dinov2_small",)
CONFIG = "config.json"


def serves(name: str, weights: Weights) -> bool:
    """Whether this module builds `name`. A name shared with `applications` goes by its weights."""
    if name not in NAMES or name not in applications.NAMES:
        return name in NAMES
    return weights is not None and (is_published(weights) or _local_folder(weights).is_dir())


def body(name: str, size: Size, *, weights: Weights, width: float = 1.0) -> Body:
    """The named network with its published weights, or those in a local folder, for RGB images of `size`."""
    require_known("backbone", name, NAMES)
    if weights is None:
        raise InputError(
            f"Backbone {name!r} comes only with trained weights. "
            f"Pass weights='imagenet' to download them, or {_local_copy(name)}."
        )
    require_full_width(name, width)
    # Asked for first, so that a missing extra is reported before a download.
    keras_hub = None if name == "dinov2_small" else _keras_hub(name)
    folder = _folder(name, weights)
    try:
        if keras_hub is None:
            return dinov2.body(name, size, read_tensors(folder / CHECKPOINT, _local_copy(name)))
        return _timm_body(keras_hub, name, size, folder)
    except InputError:
        raise
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(
            f"{folder} does not hold whole weights for {name!r}: {reason}. Pass {_local_copy(name)}."
        ) from error


def _timm_body(keras_hub: ModuleType, name: str, size: Size, folder: Path) -> Body:
    config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
    if config["architecture"] != name:
        raise ValueError(f"its {CONFIG} describes {config['architecture']!r}")
    shape_argument = "image_shape" if name.startswith("resnet") else "input_shape"
    backbone = keras_hub.models.Backbone.from_preset(str(folder.absolute()), **{shape_argument: (*size, 3)})
    # Only Keras' own layers remain, so the saved model loads without KerasHub.
    network = keras.Model(backbone.input, list(backbone.pyramid_outputs.values()), name=name)
    mean, std = (tuple(255 * value for value in config["pretrained_cfg"][key]) for key in ("mean", "std"))
    return Body(network, mean, std)


def _keras_hub(name: str) -> ModuleType:
    try:
        import keras_hub
    except ImportError as error:
        raise InputError(
            f"Pretrained {name!r} needs KerasHub and the Keras version it runs on ({error}). "
            "Install both with: pip install 'hier_zoo[hub]'. Backbone 'dinov2_small' needs neither."
        ) from error
    return keras_hub


def _folder(name: str, weights: PathLike) -> Path:
    if is_published(weights):
        download(REPOSITORIES[name], CONFIG, _local_copy(name))
        return download(REPOSITORIES[name], CHECKPOINT, _local_copy(name)).parent
    folder = _local_folder(weights)
    for file in (CHECKPOINT, CONFIG):
        if not (folder / file).is_file():
            raise InputError(f"There is no {folder / file}. Pass weights='imagenet', or {_local_copy(name)}.")
    return folder


def _local_folder(weights: PathLike) -> Path:
    path = Path(weights).expanduser()
    return path.parent if path.name == CHECKPOINT else path


def _local_copy(name: str) -> str:
    return f"weights=FOLDER, holding {CONFIG} and {CHECKPOINT} of https://huggingface.co/{REPOSITORIES[name]}"
