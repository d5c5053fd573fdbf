"""What every source of backbones is given, and what it hands to `Trunk`."""

from dataclasses import dataclass

import keras

from hier_zoo.backbones.catalog import Scaling
from hier_zoo.files import PathLike

Size = tuple[int, int]
Weights = PathLike | None


@dataclass(frozen=True)
class BuiltBackbone:
    """A backbone's layers, and the pixels that they expect.

    Attributes:
        model: Maps scaled images to a list of `(b, h, w, c)` feature maps, shallow to deep.
        scaling: None leaves it to the training data.
        summary_index: Marks an output that is no stage but the best single `(b, 1, 1, c)` description
            of the image. Without one, that is the mean of the last map.
    """

    model: keras.Model
    scaling: Scaling | None
    summary_index: int | None = None


def is_published(weights: Weights) -> bool:
    """Tells whether `weights` asks for the publisher's weights, as opposed to none or a local copy."""
    return isinstance(weights, str) and weights.casefold() in ("imagenet", "pretrained")
