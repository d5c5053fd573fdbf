"""A run through each of its exported forms: the export, and `predict` on one photo and on many."""

import os
import sys
import tempfile
from pathlib import Path

from experiments.benchmarks.inputs import write_photos
from experiments.benchmarks.timing import python_seconds

FORMS = ("model.onnx", "int8.onnx", "model.tflite", "int8.tflite")
MANY = 100


def main():
    run = os.environ.get("RUN") or sys.exit("Set RUN to a run folder.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        [photo, *_] = write_photos(folder / "photos", MANY, (640, 480))

        def time_predict(model, images):
            return python_seconds("-m", "hier_zoo", "predict", model, images, "--out", folder / "out.csv")

        def report(name, model, export_seconds=""):
            time_predict(model, photo)  # Fills the caches.
            one, many = time_predict(model, photo), time_predict(model, folder / "photos")
            megabytes = (model if model.is_file() else model / "model.keras").stat().st_size / 1e6
            print(f"| {name} | {megabytes:.0f} | {export_seconds} | {one:.2f} | {many:.2f} |", flush=True)

        print(f"| Form | MB | Export, s | One photo, s | {MANY} photos, s |")
        report("Run folder", Path(run))
        for name in FORMS:
            # From the model alone, so that the time has no measuring of int8's cost in it.
            command = ["-m", "hier_zoo", "export", Path(run, "model.keras"), "--out", folder / name]
            seconds = python_seconds(*command, *(["--int8"] if "int8" in name else []))
            report(name, folder / name, f"{seconds:.0f}")
