"""A user's own `tf.data` pipeline as training data. It is read anew in every epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hier_zoo.data import Dataset, pixels
from hier_zoo.data.dataset import Split
from hier_zoo.errors import InputError
from hier_zoo.taxonomy import Taxonomy

INFINITE_CARDINALITY = -1  # As `tf.data` has it.
SURVEY_BATCH = 256
# So many bytes of images are kept, for the pixels' mean and deviation.
SAMPLE_BYTES = 2**26


def is_pipeline(data: Any) -> bool:
    return hasattr(data, "as_numpy_iterator")


def survey(pipeline: Any, taxonomy: Any, validation: Any) -> Dataset:
    """Reads a pipeline once, for its size, labels and fingerprint. Only a sample of its images is kept.

    `validation` is a pipeline or an `(images, labels)` pair, and is held in memory.
    """
    if not isinstance(taxonomy, Taxonomy):
        raise InputError("With a tf.data pipeline, pass a built model, or taxonomy= as a hier_zoo.Taxonomy.")
    sample: list[np.ndarray] = []
    labels, digests = [], []
    for split in _read_once(pipeline, taxonomy):
        labels.append(split.labels)
        digests.append(pixels.digests(split.images))
        if sum(block.nbytes for block in sample) < SAMPLE_BYTES:
            sample.append(split.images[:])
    kept, all_digests = np.concatenate(sample), np.concatenate(digests)
    order = np.argsort(all_digests)  # A shuffled pipeline is the same data.
    stand_ins = pixels.SelectedImages(kept, order % len(kept), all_digests[order])
    train = Split(stand_ins, np.concatenate(labels)[order])

    if is_pipeline(validation):
        parts = list(_read_once(validation, taxonomy))
        validation = np.concatenate([p.images[:] for p in parts]), np.concatenate([p.labels for p in parts])
    held_out = validation and Dataset.from_arrays(validation[0], validation[1], taxonomy).train
    return Dataset("tf.data", taxonomy, train, validation=held_out)


def read_endlessly(pipeline: Any, taxonomy: Taxonomy, batch_size: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields full batches of images and `(batch, depth)` class ids, pass after pass."""
    for images, labels in _unbatch(pipeline).repeat().batch(batch_size).as_numpy_iterator():
        yield pixels.checked_images(images), taxonomy.encode(_name_labels(labels, pipeline))


def _read_once(pipeline: Any, taxonomy: Taxonomy) -> Iterator[Split]:
    if not isinstance(pipeline.element_spec, tuple) or len(pipeline.element_spec) != 2:
        raise InputError("A pipeline must yield (images, labels). For sample weights, use model.fit.")
    if pipeline.cardinality() == INFINITE_CARDINALITY:
        raise InputError("The pipeline never ends. Leave out its repeat(): one pass is one epoch.")
    is_empty = True
    for images, labels in _unbatch(pipeline).batch(SURVEY_BATCH).as_numpy_iterator():
        is_empty = False
        yield Dataset.from_arrays(images, _name_labels(labels, pipeline), taxonomy).train
    if is_empty:
        raise InputError("The pipeline yields no images.")


def _unbatch(pipeline: Any) -> Any:
    shape = pipeline.element_spec[0].shape
    is_batched = shape.rank == 4 or (shape.rank == 3 and shape[-1] not in (1, 3))  # The latter is grey.
    return pipeline.unbatch() if is_batched else pipeline


def _name_labels(labels: Any, pipeline: Any) -> Any:
    """Turns TensorFlow's bytes into text, and the folder numbers of Keras' loader into folder names."""
    if isinstance(labels, dict):
        return {level: _name_labels(column, None) for level, column in labels.items()}
    if hasattr(pipeline, "class_names"):
        return np.array(pipeline.class_names)[labels if labels.ndim == 1 else labels.argmax(axis=1)]
    return np.vectorize(bytes.decode)(labels) if labels.dtype == object else labels
