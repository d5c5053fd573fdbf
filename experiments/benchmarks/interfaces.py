"""One model through every interface, as the tuned recipe builds it for CIFAR-100's shapes."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import hier_zoo
from experiments.benchmarks.inputs import write_photos
from experiments.benchmarks.timing import median_seconds, python_seconds

BATCH, STEPS, MANY = 64, 6, 512


def measure(name):
    taxonomy, generator = hier_zoo.Taxonomy.builtin("cifar100"), np.random.default_rng(0)
    images = generator.integers(0, 256, (MANY, 32, 32, 3), np.uint8)
    leaves, figures = generator.integers(0, taxonomy.num_leaves, MANY), {}

    def timed(interface, call):
        for batch in (1, MANY):
            call(images[:batch])
            seconds = median_seconds(lambda batch=batch: call(images[:batch]), 15 if batch == 1 else 1)
            figures[f"{interface} {batch}"] = 1000 * seconds / batch

    for batch in (1, BATCH):
        examples = images[: STEPS * batch], leaves[: STEPS * batch]
        data = hier_zoo.Dataset.from_arrays(*examples, taxonomy)
        run = hier_zoo.train(name, data, epochs=4, batch_size=batch, validation=0, verbose=False)
        figures[f"train {batch}"] = 1000 * statistics.median(run.history["seconds"][1:]) / (STEPS * batch)
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), run.model
        model.save(folder / "model.keras")
        timed("predict", lambda some: hier_zoo.predict(model, some))
        timed("SavedModel", served(model, folder / "served"))
        files = write_photos(folder / "photos", MANY, (32, 32))
        for count, source in ((1, files[0]), (MANY, folder / "photos")):
            command = [
                "-m",
                "hier_zoo",
                "predict",
                folder / "model.keras",
                source,
                "--out",
                folder / "out.csv",
            ]
            figures[f"command {count}, s"] = python_seconds(*command)
    model.compile("adam")
    for batch in (1, BATCH):
        figures[f"fit {batch}"] = 1000 * fit_seconds(model, images, leaves, batch) / (STEPS * batch)
    return figures


def served(model, folder):
    import tensorflow as tf

    loaded = tf.saved_model.load(hier_zoo.export(model, folder))
    return lambda images: [
        out.numpy() for out in loaded.signatures["serving_default"](tf.constant(images)).values()
    ]


def fit_seconds(model, images, leaves, batch):
    """The median epoch after the first."""
    import keras

    marks = []
    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.perf_counter()))
    model.fit(images[: STEPS * batch], leaves[: STEPS * batch], batch, 4, verbose=0, callbacks=[timer])
    return statistics.median(np.diff(marks))
