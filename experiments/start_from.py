"""A run that starts from an earlier tree's, beside a fresh one. docs/changing-trees.md has the figures.

python experiments/start_from.py PHOTOS [--taxonomy FILE] [--model NAME] [--seeds 3] [--set NAME=VALUE ...]
"""

import argparse
import ast
import tempfile
import time
from dataclasses import replace

import numpy as np

import hier_zoo

NEW_SHARE = 0.1
MOVED_SHARE = 0.05


def make_earlier_data(data, seed):
    """Returns the data without a tenth of its leaves, and with a twentieth of them under another parent."""
    generator, leaves = np.random.default_rng(seed), data.taxonomy.leaves
    kept = generator.permutation(len(leaves))[round(NEW_SHARE * len(leaves)) :]
    paths = {leaf: leaves[leaf] for leaf in sorted(kept)}
    for leaf in kept[: round(MOVED_SHARE * len(leaves))]:
        parents = sorted({path[:-1] for path in paths.values()} - {paths[leaf][:-1]})
        paths[leaf] = (*parents[generator.integers(len(parents))], paths[leaf][-1])
    taxonomy = hier_zoo.Taxonomy.from_paths(paths.values(), data.taxonomy.level_names)
    leaf_of_slot = np.argsort(data.taxonomy.leaf_slots[:, -1])

    def relabel(split):
        leaf_ids = leaf_of_slot[data.taxonomy.to_slots(split.labels)[:, -1]]
        rows = np.flatnonzero(np.isin(leaf_ids, kept))
        return replace(split.take(rows), labels=taxonomy.encode([paths[leaf] for leaf in leaf_ids[rows]]))

    validation = data.validation and relabel(data.validation)
    return replace(data, taxonomy=taxonomy, train=relabel(data.train), validation=validation, test=None)


def time_run(name, model, data, **options):
    began = time.process_time()
    run = hier_zoo.train(model, data, verbose=False, **options)
    seconds, epochs = time.process_time() - began, len(run.history)
    print(
        f"{name}: exact match {run.metrics['exact_match']:.4f} on {len(run.held_out.labels)} images, "
        f"{epochs} epochs, {seconds:.1f} s of processor time",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--taxonomy")
    parser.add_argument("--on-conflict", default="error")
    parser.add_argument("--model", default="ba_cnn")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", nargs="*", default=[], help="Options of train, such as width=0.125.")
    arguments = parser.parse_args()
    options = {name: ast.literal_eval(value) for name, value in (text.split("=") for text in arguments.set)}
    data = hier_zoo.load_dataset(
        arguments.photos, taxonomy=arguments.taxonomy, on_conflict=arguments.on_conflict
    )
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            earlier_data = make_earlier_data(data, seed)
            hier_zoo.train(arguments.model, earlier_data, out=folder, seed=seed, verbose=False, **options)
            time_run("Fresh", arguments.model, data, seed=seed, **options)
            time_run("Continued", arguments.model, data, seed=seed, start_from=folder)


if __name__ == "__main__":
    main()
