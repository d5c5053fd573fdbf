"""Several pretrained backbones side by side, read as one."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate, pairwise
from pathlib import Path

import keras

from hier_zoo.backbones import hub
from hier_zoo.backbones.built import BuiltBackbone, Size, Weights, is_published
from hier_zoo.backbones.catalog import BACKBONES, RAW
from hier_zoo.layers import Pixels


def build(name: str, parts: Sequence[str], size: Size, side: int | None, weights: Weights) -> BuiltBackbone:
    """Joins the parts' summaries of an image. Each is scaled to the same length, so that none drowns another.

    Images of `size` are resized to `side` for every part or, without one, to each part's own.
    Local `weights` are a folder that holds a folder for each part, under its name.
    """
    images = keras.Input((*size, 3))
    summaries = []
    for part in parts:
        built = _build_part(part, side, weights, parts)
        assert built.scaling is not None and built.summary_index is not None
        pixels = Pixels(built.model.input_shape[1:], **asdict(built.scaling), name=f"{part}_pixels")(images)
        summaries.append(keras.layers.UnitNormalization()(built.model(pixels)[built.summary_index]))
    joined = keras.layers.Concatenate(name="join")(summaries)
    # Heads expect values of about 1.
    joined = keras.layers.Rescaling(math.sqrt(joined.shape[-1] / len(parts)))(joined)
    return BuiltBackbone(keras.Model(images, [joined], name=name), RAW, summary_index=0)


def _build_part(part: str, side: int | None, weights: Weights, parts: Sequence[str]) -> BuiltBackbone:
    record = BACKBONES[part]
    side = side or record.side
    assert record.repository is not None and side is not None
    folder = weights if weights is None or is_published(weights) else Path(weights) / part
    folders = " and ".join(f"FOLDER/{name}" for name in parts)
    sources = " and ".join(hub.locate(BACKBONES[name].repository) for name in parts)
    local_copy = (
        f"weights=FOLDER (--weights FOLDER), where {folders} hold {hub.CONFIG} and {hub.CHECKPOINT} of "
        f"{sources}. To train from scratch instead, pass backbone='base_c' (--backbone base_c)"
    )
    return hub.build(part, record.repository, (side, side), folder, local_copy)


def find_columns(model: keras.Model, width: int) -> list[slice]:
    """Returns where each part's summary lies in a model's frozen features. Other backbones are one part."""
    name = model.options.get("backbone")
    if name not in BACKBONES or not BACKBONES[name].parts:
        return [slice(0, width)]
    summaries = model.get_layer(name).get_layer("join").input
    ends = list(accumulate(summary.shape[-1] for summary in summaries))
    return [slice(start, end) for start, end in pairwise([0, *ends])]
