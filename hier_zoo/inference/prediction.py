"""Named predictions, from arrays or image files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo._runtime import batches
from hier_zoo.data.dataset import Split
from hier_zoo.data.images import decode_stream, find_images
from hier_zoo.data.pixels import Images, SelectedImages, checked_images
from hier_zoo.decoding import METHODS, answer, top_paths
from hier_zoo.errors import InputError, listed, require_known
from hier_zoo.models.model import HierarchicalModel
from hier_zoo.models.saving import ModelLike, as_model

Scores = dict[str, np.ndarray]
BATCHES_PER_FRAME = 4


@dataclass(frozen=True)
class Decoder:
    """How one model's raw scores become answers. The fields are those of `predict`."""

    model: HierarchicalModel
    method: str = "best_path"
    precision: float | None = None
    within: Any = None

    def __post_init__(self) -> None:
        require_known("decoding method", self.method, METHODS)
        if self.precision is not None and (self.method != "best_path" or self.within is not None):
            raise InputError(
                "precision was fitted for method='best_path' over the whole tree, without within."
            )
        if self.precision is not None and self.model.calibration is None:
            raise InputError(
                "precision needs a calibrated model. hier_zoo.train calibrates whenever it has validation "
                "images; after plain fit, call hier_zoo.calibrate(model, images, labels) on held-out ones."
            )

    def __call__(self, scores: Any, xp: Any = np) -> tuple[Any, dict[str, Any]]:
        """`(n, depth)` slots, and probabilities by level."""
        calibration = self.model.calibration
        threshold = (
            calibration.threshold(self.precision) if calibration and self.precision is not None else None
        )
        options = {"method": self.method, "threshold": threshold, "within": self.within, "xp": xp}
        return answer(self.model.taxonomy, scores, level_scales=self.model.level_scales, **options)

    def frame(self, scores: Scores, top_k: int | None) -> pd.DataFrame:
        """A row per image, or `top_k` rows, indexed by the image's position."""
        taxonomy = self.model.taxonomy
        slots, probabilities = self(scores)
        ids, images, columns = taxonomy.to_ids(slots), np.arange(len(slots)), {}
        if top_k is not None:
            ranked, _ = top_paths(
                taxonomy, scores, top_k, level_scales=self.model.level_scales, within=self.within
            )
            ids, images = ranked.reshape(-1, taxonomy.depth), images.repeat(ranked.shape[1])
            columns[self.free_name("rank")] = np.tile(np.arange(1, ranked.shape[1] + 1), len(slots))
        for chosen, (level, names) in zip(ids.T, taxonomy.names(ids).items(), strict=True):
            columns[level] = names
            columns[f"{level}_confidence"] = np.where(
                chosen < 0, np.nan, probabilities[level][images, chosen]
            )
        return pd.DataFrame(columns, index=images)

    def free_name(self, column: str) -> str:
        return self.free_name(f"{column}_") if column in self.model.taxonomy.level_names else column


def raw_scores(model: HierarchicalModel, images: Any) -> Scores:
    """The model's logits or capsule lengths, by level."""
    scores = batches.outputs(model, _checked(model, images))
    return {level: scores[level] for level in model.taxonomy.level_names}


def predict(
    model: ModelLike,
    images: Any,
    *,
    method: str = "best_path",
    precision: float | None = None,
    within: Any = None,
    top_k: int | None = None,
) -> pd.DataFrame:
    """A row per image with, for each level, the class name and `<level>_confidence`.

    Names are empty below a leaf. For files there is also a `file` and an `error` column: an
    unreadable file costs its own row only.

    Args:
        model: A model, a run, or the path of either.
        images: Pixels from 0 to 255, a dataset's split, or image files and folders.
        method: A decoder of `hier_zoo.decode`. The default always gives a path of the taxonomy.
        precision: Answer only as deep as keeps this share of the answers right, such as 0.95.
        within: Only consider paths through this class.
        top_k: Give the `top_k` best paths of each image, in rows with a `rank` that share its index.
    """
    options = {"method": method, "precision": precision, "within": within, "top_k": top_k}
    return pd.concat(predict_stream(model, images, **options))


def predict_stream(
    model: ModelLike, images: Any, *, top_k: int | None = None, **decoding: Any
) -> Iterator[pd.DataFrame]:
    """`predict`, a few hundred rows at a time, in constant memory."""
    decoder = Decoder(as_model(model), **decoding)
    if top_k is not None and (decoder.method != "best_path" or decoder.precision is not None):
        raise InputError(
            "top_k ranks whole paths, so it cannot be combined with precision or another method."
        )
    images = list(images) if isinstance(images, Iterator) else images
    count = BATCHES_PER_FRAME * batches.batch_size()
    frames = (_file_frames if _are_paths(images) else _array_frames)(decoder, images, top_k, count)
    for number, frame in enumerate(frames):
        yield frame.set_axis(frame.index + number * count)


def check_answer_file(path: Path) -> None:
    """Earlier answers may be replaced, but not labels, nor answers with columns or sheets added."""
    if (suffix := path.suffix.lower()) not in (".csv", ".tsv", ".txt", ".xlsx"):
        raise InputError(f"--out must end in .csv, .tsv or .xlsx, not be {str(path)!r}.")
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(Exception):  # What pandas cannot read is not ours.
        if suffix == ".xlsx":
            [earlier] = pd.read_excel(path, None, nrows=0, engine="openpyxl").values()
        else:
            earlier = pd.read_csv(path, sep="\t" if suffix == ".tsv" else ",", nrows=0, encoding="utf-8-sig")
        first, *middle, last = (heading.rstrip("_") for heading in earlier)
        levels = sum(heading.endswith("_confidence") for heading in middle)
        if (first, last) == ("file", "error") and len(middle) - ("rank" in middle) <= 2 * levels > 0:
            return
    raise InputError(
        f"{path} holds something other than earlier answers. Delete it, or choose another --out."
    )


def _are_paths(images: Any) -> bool:
    listing = isinstance(images, list | tuple | pd.Series | np.ndarray) and np.ndim(images[:1]) == 1
    return isinstance(next(iter(images), None) if listing else images, str | os.PathLike)


def _checked(model: HierarchicalModel, images: Any) -> Images:
    images = images.images if isinstance(images, Split) else images
    if not (isinstance(images, SelectedImages) and images.shape[1:] == model.input_shape[1:]):
        images = checked_images(images, model.input_shape[1:])
    if not len(images):
        raise InputError("There are no images to predict.")
    return images


def _array_frames(decoder: Decoder, images: Any, top_k: int | None, count: int) -> Iterator[pd.DataFrame]:
    images = _checked(decoder.model, images)
    for start in range(0, len(images), count):
        yield decoder.frame(batches.outputs(decoder.model, images[start : start + count]), top_k)


def _file_frames(decoder: Decoder, paths: Any, top_k: int | None, count: int) -> Iterator[pd.DataFrame]:
    paths = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not any(path.exists() for path in paths):
        raise InputError(f"No such file or folder: {listed(paths, most=5)}.")
    shape = decoder.model.input_shape[1:]
    stream, blank, found = decode_stream(find_images(paths), shape), np.zeros(shape, np.uint8), False
    while chunk := list(islice(stream, count)):
        found = True
        files, images, errors = zip(*chunk, strict=True)
        pixels = np.stack([blank if image is None else image for image in images])
        frame = decoder.frame(batches.outputs(decoder.model, pixels), top_k)
        readable = np.array([error is None for error in errors])
        sources = pd.DataFrame({"file": [str(file) for file in files], "error": [e or "" for e in errors]})
        file, error = (decoder.free_name(name) for name in sources)
        joined = sources.set_axis([file, error], axis=1).join(frame[readable[frame.index]])
        blanks = dict.fromkeys(decoder.model.taxonomy.level_names, "")
        yield joined.fillna(blanks)[[file, *frame.columns, error]]
    if not found:
        raise InputError(f"There are no images in {listed(paths, most=5)}.")
