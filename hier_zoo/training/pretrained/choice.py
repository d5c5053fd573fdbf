"""Which backbone a run gets, at what size, and what that will cost."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import keras

from hier_zoo._runtime import hardware
from hier_zoo.backbones import BACKBONES, Backbone
from hier_zoo.backbones.checkpoints import CHECKPOINT
from hier_zoo.backbones.trunk import PAPER_SIDE
from hier_zoo.errors import InputError, require_known
from hier_zoo.models import registry
from hier_zoo.serving import int8_backbone

STANDARD_BACKBONE = "siglip2_and_dinov2"
EFFORTS: dict[str, dict[str, Any]] = {
    "fast": {"backbone": "dinov2_small", "frozen": True},
    "standard": {"backbone": STANDARD_BACKBONE, "frozen": True},
    "strong": {"backbone": STANDARD_BACKBONE, "frozen": True, "backbone_size": 224},
}
# A transformer's step takes about this much longer than its matrix products.
OVERHEAD = 1.5
INT8_GAIN = 2


def apply_effort(model: Any, recipe: Any, overrides: Mapping[str, Any], from_photos: bool) -> dict[str, Any]:
    """Turns `effort` into builder options. A user's photos get "standard", unless the call chooses."""
    options = dict(overrides)
    effort = options.pop("effort", None)
    if effort is None:
        is_default = from_photos and recipe == "tuned" and _leaves_backbone_open(model, options)
        return EFFORTS["standard"] | options if is_default else options
    require_known("effort", effort, EFFORTS)
    if "backbone" in options or not isinstance(model, str):
        raise InputError("effort chooses the backbone, so it goes with a model's name and no backbone.")
    return EFFORTS[effort] | options


def find_record(options: Mapping[str, Any]) -> Backbone:
    """Returns the record of the backbone among builder options, or a blank one if they name none."""
    name = options.get("backbone")
    return BACKBONES.get(name, Backbone()) if isinstance(name, str) else Backbone()


def add_published_weights(options: Mapping[str, Any]) -> dict[str, Any]:
    """Starts a pretrained backbone from its published weights, unless the options say otherwise."""
    if find_record(options).starts_pretrained and options.get("width", 1) == 1:
        return {"weights": "imagenet", **options}
    return dict(options)


def is_pretrained(options: Mapping[str, Any]) -> bool:
    """Whether `train` starts the backbone from trained weights. A user's own Keras model counts."""
    is_users_own = isinstance(options.get("backbone"), keras.Model)
    return is_users_own or add_published_weights(options).get("weights") is not None


def choose_side(options: Mapping[str, Any]) -> int:
    """Returns the side at which the backbone should see photos. Loading and building both ask this."""
    if options.get("backbone_size"):
        return options["backbone_size"]
    if not is_pretrained(options):
        return PAPER_SIDE
    return find_record(options).side or (224 if hardware.has_gpu() else 140)


def describe_cost(options: Mapping[str, Any], photos: int, augments: bool, int8: bool) -> str | None:
    """Says what a pretrained transformer will download, and how long its features should take."""
    record = find_record(options)
    downloads, flops = [], 0.0
    for part in [BACKBONES[name] for name in record.parts] or [record]:
        repository = part.repository
        if repository is None or repository.transformer is None:
            return None
        is_cached = isinstance(huggingface_hub.try_to_load_from_cache(repository.name, CHECKPOINT), str)
        if options.get("weights") == "imagenet" and not is_cached:
            downloads.append(f"{repository.name} ({repository.megabytes:,} MB)")
        side = options.get("backbone_size") or part.side or max(options["input_shape"][:2])
        flops += 2 * repository.vision_weights * (side / repository.transformer.patch) ** 2
    lines = [f"Backbone: {options['backbone']}, pretrained."]
    if downloads:
        lines.append(f"Downloading {' and '.join(downloads)} from huggingface.co, once.")
    if options.get("frozen"):
        minutes = OVERHEAD * photos * flops / hardware.measure_flops() / 60
        if int8 and not augments and int8_backbone.is_available():
            minutes /= INT8_GAIN
        duration = f"about {minutes:,.0f} minutes" if minutes >= 1.5 else "a minute or so"
        lines.append(f"Its features of {photos:,} photos should take {duration}, less for any seen before.")
        if augments:
            lines.append("With augmentation they cannot be kept, so every epoch takes that long.")
    return "\n".join(lines)


def _leaves_backbone_open(model: Any, options: Mapping[str, Any]) -> bool:
    """Whether `model` would get one of the papers' backbones only because nothing else was asked for."""
    if not isinstance(model, str) or {"backbone", "width"} & options.keys():
        return False
    defaults = registry.entry(model).defaults
    takes_any = "frozen" in defaults and find_record(defaults).is_papers_own
    if "weights" not in options:
        return takes_any
    first_part = BACKBONES[STANDARD_BACKBONE].parts[0]
    is_local_copy = (
        options["weights"] is not None and Path(options["weights"], first_part).expanduser().is_dir()
    )
    return takes_any and is_local_copy
