"""A run through each of its exported forms: the export, a fresh process, and a form that is open already."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import hier_zoo
from experiments.benchmarks.inputs import write_photos
from experiments.benchmarks.timing import median_seconds, python_seconds
from experiments.benchmarks.worker import isolated
from hier_zoo.runs import as_predictor

FORMS = ("saved_model", "model.onnx", "int8.onnx", "model.tflite", "int8.tflite")
MANY = 100


def main():
    run = Path(os.environ.get("RUN") or sys.exit("Set RUN to a run folder."))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        photos = write_photos(folder / "photos", MANY, (640, 480))

        def report(name, model, export_seconds=""):
            files = [file for file in (model, *model.rglob("*")) if file.is_file()]
            megabytes = sum(file.stat().st_size for file in files) / 1e6
            one, many = isolated("files.time_open_form", model, photos)  # Also fills the caches.
            command = ["-m", "hier_zoo", "predict", model, photos[0], "--out", folder / "out.csv"]
            whole = "" if name == "saved_model" else f"{python_seconds(*command):.1f}"
            cells = [
                name,
                f"{megabytes:.0f}",
                export_seconds,
                whole,
                f"{1000 * one:.0f}",
                f"{MANY / many:.1f}",
            ]
            print("| " + " | ".join(cells) + " |", flush=True)

        print("| Form | MB | Export, s | Command on one photo, s | One photo, ms | Photos a second |")
        report("Run folder", run)
        for name in FORMS:
            # From the model alone, so that the time has no measuring of int8's cost in it.
            command = ["-m", "hier_zoo", "export", run / "model.keras", "--out", folder / name]
            seconds = python_seconds(*command, *(["--int8"] if "int8" in name else []))
            report(name, folder / name, f"{seconds:.0f}")


def time_open_form(model, photos):
    """Returns the seconds for one photo and for all, from their files."""
    if (model / "saved_model.pb").exists():
        answer = open_saved_model(model)
    else:
        answer = partial(hier_zoo.predict, as_predictor(model))
    answer(photos[:1])
    return median_seconds(partial(answer, photos[:1]), 5), median_seconds(partial(answer, photos), 1)


def open_saved_model(folder):
    import tensorflow as tf

    loaded = tf.saved_model.load(folder)
    return lambda photos: loaded.signatures["answers_from_files"](
        tf.constant([photo.read_bytes() for photo in photos])
    )
