"""What the classes' names give: alone, with one photo a class, and for a tenth of the classes.

python experiments/names.py PHOTOS [--taxonomy FILE] [--seeds 3]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

import hier_zoo


def judge(run):
    """Marks the test photos that are right at every level."""
    slots, _ = hier_zoo.calibration.build_decoder(run.model)(run.held_out.scores)
    return (run.taxonomy.to_ids(slots) == run.held_out.labels).all(axis=1)


def measure_one_photo(data, seed):
    """There is no validation split, so these are all the labels that the run sees."""
    few = replace(data.subset(train=data.taxonomy.num_leaves, seed=seed), validation=None)
    for use_names in (False, True):
        run = hier_zoo.train("ba_cnn", few, seed=seed, use_names=use_names, verbose=False)
        yield f"one photo a class, use_names={use_names}", judge(run).mean()


def measure_missing_classes(data, seed):
    taxonomy = data.taxonomy
    missing = np.random.default_rng(seed).permutation(taxonomy.slot_counts[-1])[: taxonomy.num_leaves // 10]

    def is_missing(split):
        return np.isin(taxonomy.to_slots(split.labels)[:, -1], missing)

    known = {part: getattr(data, part) for part in ("train", "validation") if getattr(data, part)}
    rest = replace(data, **{part: split.take(~is_missing(split)) for part, split in known.items()})
    for use_names in (False, True):
        right = judge(hier_zoo.train("ba_cnn", rest, seed=seed, use_names=use_names, verbose=False))
        yield f"classes without photos, use_names={use_names}", right[is_missing(data.test)].mean()
        yield f"the other classes, use_names={use_names}", right[~is_missing(data.test)].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--taxonomy")
    parser.add_argument("--on-conflict", default="error")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    loading = {"taxonomy": arguments.taxonomy, "on_conflict": arguments.on_conflict}
    data = hier_zoo.load_dataset(arguments.photos, **loading)
    alone = hier_zoo.evaluate(hier_zoo.build_from_names(data.taxonomy), data)["exact_match"]
    rows = [("names alone", alone)]
    for seed in range(arguments.seeds):
        rows += measure_one_photo(data, seed)
        rows += measure_missing_classes(data, seed)
    by_case = pd.DataFrame(rows, columns=["case", "exact match"]).groupby("case", sort=False)
    print(by_case.agg(["mean", "std"]).round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
