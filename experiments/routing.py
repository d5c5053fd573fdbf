"""Sparse routing: its accuracy beside dense routing's, and its cost on a large tree.

python experiments/routing.py accuracy PHOTOS [--taxonomy FILE] [--on-conflict majority] [--seeds 3]
python experiments/routing.py step TAXONOMY [--leaves 1000,10000]
python experiments/routing.py run TAXONOMY [--out runs/large] [--epochs 1]

docs/large-trees.md has the figures.
"""

import argparse
import resource
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import hier_zoo

BATCH_SIZE = 64
TIMED_STEPS = 8
TEST_IMAGES = 1000


def compare_routings(arguments):
    """Scores HT-CapsNet's heads on the default frozen backbone, without the blend that would hide them."""
    data = hier_zoo.load_dataset(
        arguments.source, taxonomy=arguments.taxonomy, on_conflict=arguments.on_conflict
    )
    rows = []
    for seed in range(arguments.seeds):
        for routing in ("dense", "sparse"):
            began = time.process_time()
            run = hier_zoo.train("ht_capsnet", data, routing=routing, blend=False, seed=seed, verbose=False)
            figures = {name: run.metrics[name] for name in ("exact_match", "train_seconds", "parameters")}
            rows.append({"routing": routing, **figures, "cpu_seconds": time.process_time() - began})
            print(rows[-1], flush=True)
    print(pd.DataFrame(rows).groupby("routing").agg(["mean", "std"]).round(4).to_string())


def time_steps(arguments):
    """Times a step of the default model on random subsets of the leaves, each with its ancestors."""
    whole = hier_zoo.Taxonomy.from_file(arguments.source)
    shuffled = np.random.default_rng(0).permutation(whole.num_leaves)
    for count in map(int, arguments.leaves.split(",")):
        taxonomy = hier_zoo.Taxonomy.from_paths(whole.leaves[leaf] for leaf in np.sort(shuffled[:count]))
        images, leaves = paint_images(taxonomy, np.arange(BATCH_SIZE) % count, seed=0)
        for width in (1.0, 0.25):
            model = hier_zoo.build("ht_capsnet", taxonomy, routing="sparse", width=width)
            model.compile("adam")
            seconds = []
            for _ in range(1 + TIMED_STEPS):
                began = time.perf_counter()
                model.train_on_batch(images, leaves)
                seconds.append(time.perf_counter() - began)
            print(
                f"{count:,} leaves, {sum(taxonomy.slot_counts):,} classes, width {width}: "
                f"{model.count_params():,} weights, {1000 * np.median(seconds[1:]):.0f} ms a step, "
                f"peak so far {measure_peak_gib():.2f} GiB",
                flush=True,
            )


def use_large_run(arguments):
    """Trains with the defaults on a painted image of each leaf, and then uses the run in every way."""
    taxonomy, out = hier_zoo.Taxonomy.from_file(arguments.source), Path(arguments.out)
    test_leaves = np.random.default_rng(0).integers(taxonomy.num_leaves, size=TEST_IMAGES)
    data = hier_zoo.Dataset.from_arrays(
        *paint_images(taxonomy, np.arange(taxonomy.num_leaves), seed=0),
        taxonomy,
        validation=paint_images(taxonomy, test_leaves[::-1], seed=1),
        test=paint_images(taxonomy, test_leaves, seed=2),
    )
    with reporting_cost("train"):
        run = hier_zoo.train("ht_capsnet", data, out=out / "run", epochs=arguments.epochs)
    print(run, f"Its steps took {run.metrics['train_seconds']:.0f} s", sep="\n")
    with reporting_cost("report"):
        hier_zoo.figures.write_report(run, data.test.images, path=out / "report.html")
    with reporting_cost("predicted_tree"):
        hier_zoo.figures.predicted_tree(run).savefig(out / "tree.png")
    with reporting_cost("load"):
        model = hier_zoo.load(out / "run")
    with reporting_cost("predict"):
        hier_zoo.predict(model, data.test)
    with reporting_cost("evaluate"):
        hier_zoo.evaluate(model, data)
    with reporting_cost("export"):
        hier_zoo.export(model, out / "served")


def paint_images(taxonomy, leaves, seed):
    """Returns noisy images in which every class on a leaf's path adds its own pattern, and the leaves."""
    patterns = np.random.default_rng(0)
    coarse = np.zeros((len(leaves), 4, 2, 3), np.float32)
    for level, slots in enumerate(taxonomy.leaf_slots[leaves].T):
        coarse += patterns.standard_normal((taxonomy.slot_counts[level], 4, 2, 3), np.float32)[slots]
    mirrored = np.concatenate([coarse, coarse[:, :, ::-1]], axis=2)  # The recipe flips images.
    pixels = 128 + 16 * mirrored.repeat(8, axis=1).repeat(8, axis=2)
    pixels += 8 * np.random.default_rng([1, seed]).standard_normal(pixels.shape, np.float32)
    return pixels.clip(0, 255).astype(np.uint8), leaves


def measure_peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB.


@contextmanager
def reporting_cost(name):
    began = time.perf_counter()
    yield
    print(
        f"{name}: {time.perf_counter() - began:.1f} s, peak so far {measure_peak_gib():.2f} GiB", flush=True
    )


def main():
    commands = {"accuracy": compare_routings, "step": time_steps, "run": use_large_run}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("source")
    parser.add_argument("--taxonomy")
    parser.add_argument("--on-conflict", default="error")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--leaves", default="1000,10000")
    parser.add_argument("--out", default="runs/large")
    parser.add_argument("--epochs", type=int, default=1)
    arguments = parser.parse_args()
    hier_zoo.tune_process()
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
