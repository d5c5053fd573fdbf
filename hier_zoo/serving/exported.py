"""A model in an ONNX or a LiteRT file. Nothing here imports Keras."""

from pathlib import Path
from typing import Any

import numpy as np

from hier_zoo.calibration import Calibration
from hier_zoo.data.images import count_cores
from hier_zoo.data.pixels import Images, as_uint8
from hier_zoo.decoding import STATUSES
from hier_zoo.files import PathLike
from hier_zoo.serving import description, runtimes
from hier_zoo.taxonomy import Taxonomy

ONNX, LITERT = ".onnx", ".tflite"
# A batch has about this many pixels, so that its activations stay in the processor's cache.
BATCH_PIXELS = 100_000
# With fewer, a transformer's operations are too small to share among threads.
FEWEST_BATCH_IMAGES = 4


def is_single_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (ONNX, LITERT)


class ExportedModel:
    """Opens a `.onnx` or `.tflite` file of `hier_zoo.export`, for `predict` and `evaluate`.

    Both also take the file's path, but then open it anew for every call.

    Attributes:
        taxonomy, calibration, flat, tells_unfamiliar, input_shape: As in the Keras model.
        decoding: The `method` and `precision` that it was exported with.
        run: Takes a batch of uint8 images, and returns all the file's outputs by name.
    """

    def __init__(self, path: PathLike) -> None:
        path = Path(path)
        record = description.read(path)
        self.taxonomy = Taxonomy.from_dict(record["taxonomy"])
        self.calibration = record["calibration"] and Calibration.from_dict(record["calibration"])
        self.flat: bool = record["flat"]
        self.tells_unfamiliar: bool = record.get("tells_unfamiliar", False)
        self.input_shape: tuple[Any, ...] = (None, *record["image_shape"])
        self.decoding = {"method": record["method"], "precision": record["precision"]}
        if path.suffix.lower() == LITERT:
            self.run = runtimes.open_litert(path, count_cores())
        else:
            self.run = runtimes.open_onnx(path, count_cores())

    def compute_scores(self, images: Images) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns the raw scores by level, and marks the unfamiliar images."""
        size = max(FEWEST_BATCH_IMAGES, BATCH_PIXELS // (self.input_shape[1] * self.input_shape[2]))
        batches = [self.run(as_uint8(images[start : start + size])) for start in range(0, len(images), size)]

        def join(name: str) -> np.ndarray:
            return np.concatenate([outputs[name] for outputs in batches])

        scores = {level: join(f"{level}_scores") for level in self.taxonomy.level_names}
        return scores, join("status") == STATUSES.index("unfamiliar")
