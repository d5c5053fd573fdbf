"""Writing an ONNX or a LiteRT file, and checking it. Only the TensorFlow backend imports this."""

from pathlib import Path

import keras
import numpy as np

from hier_zoo.data.pixels import make_test_images
from hier_zoo.errors import InputError
from hier_zoo.serving import description
from hier_zoo.serving.answers import Answerer
from hier_zoo.serving.exported import LITERT, ExportedModel

# How far a file's outputs may lie from those of Keras, as a share of their size.
FLOAT_TOLERANCE, INT8_TOLERANCE = 0.002, 0.3
CHECKED_IMAGES = 3


def write(answerer: Answerer, record: str, int8: bool, path: Path) -> None:
    """Writes the form that the suffix of `path` names, with `record` among its metadata."""
    try:
        if path.suffix.lower() == LITERT:
            from hier_zoo.serving import litert

            litert.write(answerer, answerer.scorer, record, int8, path)
        else:
            _write_onnx(answerer, record, int8, path)
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # The converters' errors share no base class.
        cause = str(error).strip().partition("\n")[0][:400]
        raise InputError(
            f"The model cannot be converted to {path.suffix}: {cause}\nA SavedModel takes any layer."
        ) from error
    description.seal(path)
    _check(answerer, path, INT8_TOLERANCE if int8 else FLOAT_TOLERANCE)


def _write_onnx(answerer: Answerer, record: str, is_int8: bool, path: Path) -> None:
    from hier_zoo.serving import int8, onnx_graph

    graph = onnx_graph.convert(answerer, answerer.scorer)
    if is_int8:
        int8.round_products(graph, answerer.scorer.input_shape[1:], portable=True)
        int8.shrink_kernels(graph)
    graph.model.metadata_props.add(key=description.KEY, value=record)
    path.write_bytes(graph.serialize())


def _check(answerer: Answerer, path: Path, tolerance: float) -> None:
    """Raises unless the file scores made-up images as Keras does, together and alone."""
    images = make_test_images(CHECKED_IMAGES, answerer.scorer.input_shape[1:])
    expected = keras.tree.map_structure(keras.ops.convert_to_numpy, answerer(images))
    run = ExportedModel(path).run
    # Sharp probabilities magnify the rounding of int8.
    kinds = ["scores"] if tolerance == INT8_TOLERANCE else ["scores", "probabilities"]
    names = [f"{level}_{kind}" for level in answerer.decoder.taxonomy.level_names for kind in kinds]
    for count in (CHECKED_IMAGES, 1):
        found = run(images[:count])
        for name in names:
            wanted = expected[name][:count]
            error = np.linalg.norm(found[name] - wanted) / np.maximum(np.linalg.norm(wanted), 1)
            if not error <= tolerance:
                raise InputError(
                    f"The converted model's {name!r} differ from the Keras model's by {error:.1%}, so it "
                    "was not written. Export a SavedModel instead."
                )
