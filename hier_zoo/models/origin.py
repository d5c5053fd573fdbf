"""Where a model's weights came from, as digests."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hier_zoo._runtime.variables import view_of


@dataclass(frozen=True)
class Origin:
    """Digests of all the weights that `build` gave a model, and of those that the user supplied."""

    as_built: str
    given: str | None


def digest_weights(model: keras.Model) -> str:
    """Returns a digest of the layers' weights. Level weights are a setting of training, and stay out."""
    content = hashlib.sha256()
    for layer in model.layers:
        for weight in layer.weights:
            content.update(np.ascontiguousarray(view_of(weight)).view(np.uint8).data)
    return content.hexdigest()[:16]


def digest_given_start(options: Mapping[str, Any]) -> str | None:
    """Returns a digest of the user's own backbone or local weights among builder options, if any."""
    if isinstance(options.get("backbone"), keras.Model):
        return digest_weights(options["backbone"])
    if options.get("weights") is None:
        return None
    path = Path(options["weights"]).expanduser()
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path] if path.is_file() else []
    content = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            content.update(hashlib.file_digest(stream, "sha256").digest())
    return content.hexdigest()[:16] if files else None


def is_untrained(model: Any) -> bool:
    """Whether `model` still has the weights that `build` gave it."""
    return model.origin is not None and model.origin.as_built == digest_weights(model)
