"""What every source of backbones hands to the factory."""

from dataclasses import dataclass

import keras

from hier_zoo.errors import InputError
from hier_zoo.files import PathLike

Size = tuple[int, int]
Weights = PathLike | None

IMAGENET_MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
IMAGENET_STD = (0.229 * 255, 0.224 * 255, 0.225 * 255)


@dataclass(frozen=True)
class Body:
    """A feature extractor and the pixels it expects.

    `network` maps scaled images of `network.input_shape` to a list of `(b, h, w, c)` feature maps,
    shallow to deep. It is fed `(pixels - mean) / std`, per channel and in 0-255 units, after the
    channels are reversed to BGR if `reverse_channels`. A `mean` of None leaves the scaling to the
    training data. `summary_index` marks an output that is no stage but the best single `(b, 1, 1, c)`
    description of the image; without one, that is the mean of the last map.
    """

    network: keras.Model
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    reverse_channels: bool = False
    summary_index: int | None = None


def is_published(weights: Weights) -> bool:
    """Whether `weights` asks for the publisher's weights, as opposed to none or a local copy."""
    return isinstance(weights, str) and weights.casefold() in ("imagenet", "pretrained")


def require_full_width(name: str, width: float) -> None:
    if width != 1:
        raise InputError(f"Trained weights fit backbone {name!r} only at width=1, not width={width}.")
