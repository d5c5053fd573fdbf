"""Pretrained backbones from the Hugging Face Hub, or from a local copy of one of its repositories."""

import json
from pathlib import Path

import keras
import safetensors

from hier_zoo.backbones import transformer
from hier_zoo.backbones.built import BuiltBackbone, Size, Weights, is_published
from hier_zoo.backbones.catalog import BACKBONES, Repository, Scaling
from hier_zoo.backbones.checkpoints import CHECKPOINT, download, read_tensors
from hier_zoo.errors import InputError, install_command
from hier_zoo.files import PathLike

CONFIG = "config.json"


def is_hub_weights(weights: Weights) -> bool:
    """Tells whether `weights` means a repository or a copy of one, as opposed to none or a Keras file."""
    return weights is not None and (is_published(weights) or find_local_folder(weights).is_dir())


def locate(repository: Repository | None) -> str:
    return f"https://huggingface.co/{repository and repository.name}"


def build(
    name: str, repository: Repository, size: Size, weights: Weights, local_copy: str | None = None
) -> BuiltBackbone:
    """Builds a backbone for RGB images of `size`, with the published weights or those in a folder.

    `local_copy` says how to pass such a folder, in a refusal.
    """
    local_copy = local_copy or f"weights=FOLDER, holding {CONFIG} and {CHECKPOINT} of {locate(repository)}"
    if weights is None:
        raise InputError(
            f"Backbone {name!r} comes only with trained weights. "
            f"Pass weights='imagenet' to download them, or {local_copy}."
        )
    design = repository.transformer
    if design is None:
        _require_keras_hub(name)  # Before the download, which would be in vain.
    folder = _get_folder(repository, weights, local_copy)
    try:
        if design is None:
            return _convert_from_timm(name, repository, size, folder)
        return transformer.build(
            name, design, size, read_tensors(folder / CHECKPOINT, local_copy, design.prefix)
        )
    except InputError:
        raise
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(
            f"{folder} does not hold whole weights for {name!r}: {reason}. Pass {local_copy}."
        ) from error


def _convert_from_timm(name: str, repository: Repository, size: Size, folder: Path) -> BuiltBackbone:
    import keras_hub

    config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
    if config["architecture"] != name:
        raise ValueError(f"its {CONFIG} describes {config['architecture']!r}")
    shape = {repository.shape_argument: (*size, 3)}
    converted = keras_hub.models.Backbone.from_preset(str(folder.absolute()), **shape)
    # Only Keras' own layers remain, so the saved model loads without KerasHub.
    model = keras.Model(converted.input, list(converted.pyramid_outputs.values()), name=name)
    mean = tuple(255 * value for value in config["pretrained_cfg"]["mean"])
    std = tuple(255 * value for value in config["pretrained_cfg"]["std"])
    return BuiltBackbone(model, Scaling(mean, std))


def _require_keras_hub(name: str) -> None:
    try:
        import keras_hub  # noqa: F401
    except ImportError as error:
        random_start = ", or weights=None for a random start" if BACKBONES[name].has_random_start else ""
        raise InputError(
            f"Pretrained {name!r} needs KerasHub and the Keras version it runs on ({error}). "
            f"Install both with:\n  {install_command('hub')}\n"
            f"Or pass backbone='dinov2_small', which is pretrained and needs neither{random_start}."
        ) from error


def _get_folder(repository: Repository, weights: PathLike, local_copy: str) -> Path:
    if is_published(weights):
        download(repository.name, CONFIG, local_copy)
        return download(repository.name, CHECKPOINT, local_copy).parent
    folder = find_local_folder(weights)
    for file in (CHECKPOINT, CONFIG):
        if not (folder / file).is_file():
            raise InputError(f"There is no {folder / file}. Pass weights='imagenet', or {local_copy}.")
    return folder


def find_local_folder(weights: PathLike) -> Path:
    path = Path(weights).expanduser()
    return path.parent if path.name == CHECKPOINT else path
