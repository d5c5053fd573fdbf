"""Reading, decoding, scoring and reporting, at a usual size and at ten times that."""

import json
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import hier_zoo
from experiments.benchmarks.timing import median_seconds
from hier_zoo import Taxonomy
from hier_zoo.decoding import METHODS

load_small = partial(hier_zoo.load_dataset, largest_side=64)

LEVELS = ["order", "family", "genus", "species"]


def tree_paths(leaves):
    """Four levels, with about eight children to a class."""
    return [
        tuple(
            f"{level.title()} {leaf // 8**height}x"
            for level, height in zip(LEVELS, (3, 2, 1, 0), strict=True)
        )
        for leaf in range(leaves)
    ]


def taxonomy_files(folder, leaves):
    paths, nested = tree_paths(leaves), {}
    for order, family, genus, species in paths:
        nested.setdefault(order, {}).setdefault(family, {}).setdefault(genus, []).append(species)
    edges = dict.fromkeys(edge for path in paths for edge in zip(("Life", *path), path, strict=False))
    pd.DataFrame(paths, columns=LEVELS).to_csv(folder / "columns.csv", index=False)
    pd.DataFrame(paths, columns=LEVELS).to_excel(folder / "columns.xlsx", index=False)
    pd.DataFrame(edges.keys(), columns=["parent", "child"]).to_csv(folder / "edges.csv", index=False)
    (folder / "paths.txt").write_text("\n".join(map(" > ".join, paths)))
    (folder / "nested.json").write_text(json.dumps(nested))
    for file in sorted(folder.iterdir()):
        np.testing.assert_equal(Taxonomy.from_file(file).num_leaves, leaves)
        yield f"Read {file.name}", median_seconds(partial(Taxonomy.from_file, file), 3)


def write_photos(folder, count, size):
    """Smooth random JPEGs in class folders. Past the first 500, they are links to those."""
    generator, files = np.random.default_rng(0), []
    for number in range(count):
        file = folder / f"group {number % 5}" / f"class {number % 50}" / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if number < 500:
            coarse = Image.fromarray(generator.integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8))
            coarse.resize(size, Image.Resampling.BICUBIC).save(file, quality=90)
        else:
            os.link(files[number % 500], file)
        files.append(file)
    return files


def photos(folder, count, size):
    files, label = write_photos(folder, count, size), f"{size[0]}×{size[1]}"
    table = {
        "file": files,
        "group": [file.parts[-3] for file in files],
        "class": [f.parts[-2] for f in files],
    }
    pd.DataFrame(table).to_csv(folder / "photos.csv", index=False)
    yield f"Load a folder of {label} JPEGs", median_seconds(partial(load_small, folder), 1)
    yield f"The {label} folder again", median_seconds(partial(load_small, folder), 3)
    yield (
        f"Load a table of {label} JPEGs",
        median_seconds(partial(load_small, folder / "photos.csv"), 1),
    )


def answers(_, rows, leaves):
    taxonomy, generator = Taxonomy.from_paths(tree_paths(leaves), LEVELS), np.random.default_rng(0)
    scores = {level: generator.random((rows, len(names)), "f") for level, names in taxonomy.classes.items()}
    truth = generator.integers(0, leaves, rows)
    calls = {f"Decode, {method}": partial(hier_zoo.decode, taxonomy, scores, method) for method in METHODS}
    calls["Decode, top 5"] = partial(hier_zoo.decode, taxonomy, scores, top_k=5)
    calls["Score"] = partial(hier_zoo.score, taxonomy, truth, scores)
    for label, call in calls.items():
        yield f"{label}, {leaves:,} leaves", median_seconds(call, 3)


def reviews(folder, rows, leaves):
    """The model is tiny, so that the time is that of the work around it."""
    from hier_zoo.reporting.report import write_report

    taxonomy, generator = Taxonomy.from_paths(tree_paths(leaves), LEVELS), np.random.default_rng(0)
    count = 512 + rows
    images = generator.integers(0, 256, (count, 16, 16, 3), np.uint8)
    truth = generator.integers(0, leaves, count)
    train, validation, test = ((images[part], truth[part]) for part in np.split(np.arange(count), [256, 512]))
    data = hier_zoo.Dataset.from_arrays(*train, taxonomy, validation=validation, test=test)
    options = {"backbone": "base_b", "width": 0.06, "branch_units": 16, "epochs": 1, "verbose": False}
    run = hier_zoo.train("b_cnn", data, **options)
    calls = {
        "`evaluate`": partial(hier_zoo.evaluate, run, data),
        "Report": partial(write_report, run, test[0], path=folder / "report.html"),
    }
    for label, call in calls.items():
        yield f"{label}, {leaves:,} leaves", median_seconds(call, 3)


JOBS = [
    (taxonomy_files, 5000, "leaves"),
    (partial(photos, size=(32, 32)), 10_000, "photos"),
    (partial(photos, size=(1600, 1200)), 100, "photos"),
    (partial(answers, leaves=100), 10_000, "images"),
    (partial(answers, leaves=5000), 1000, "images"),
    (partial(reviews, leaves=100), 5000, "images"),
    (partial(reviews, leaves=5000), 2000, "images"),
]


def main():
    print("| Job | Usual size | Seconds | At ten times the size |")
    for job, size, unit in JOBS:
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            usual, tenfold = dict(job(Path(small), size)), dict(job(Path(large), 10 * size))
        for label, seconds in usual.items():
            print(f"| {label} | {size:,} {unit} | {seconds:.2g} | {tenfold[label]:.2g} |", flush=True)
