"""How many planted faults `hier_zoo.audit` finds. docs/audit.md has the figures.

python experiments/audit.py PHOTOS [--taxonomy FILE] [--unrelated FOLDER] [--seeds 3]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

import hier_zoo
from hier_zoo.data.dataset import Split

PARTS = ("train", "validation", "test")


def change_labels(data, share, seed, to_siblings):
    """Returns the data with that share of each split's labels changed, and the files that were."""
    generator, leaves = np.random.default_rng(seed), data.taxonomy.leaves
    splits, changed = {}, {}
    for part in filter(lambda part: getattr(data, part), PARTS):
        split = getattr(data, part)
        labels, left = split.labels.copy(), round(share * len(split))
        for row in generator.permutation(len(split)):
            is_own = (data.taxonomy.leaf_paths == labels[row]).all(axis=1)
            own = leaves[is_own.argmax()]
            others = [leaf for leaf in leaves if leaf != own and (leaf[:-1] == own[:-1] or not to_siblings)]
            if left and others:
                labels[row] = data.taxonomy.encode([others[generator.integers(len(others))]])[0]
                changed[split.files[row]] = own[-1]
                left -= 1
        splits[part] = replace(split, labels=labels)
    return replace(data, **splits), pd.Series(changed)


def measure_labels(data, seed, to_siblings):
    noisy, true_names = change_labels(data, 0.05, seed, to_siblings)
    table = hier_zoo.audit(noisy, verbose=False)
    listed = table[table["problem"] == "wrong label"]
    found = listed[listed["file"].isin(true_names.index)]
    return {
        "changed": len(true_names),
        "first rows": table["file"][: len(true_names)].isin(true_names.index).sum() / len(true_names),
        "listed": len(listed),
        "found": len(found),
        "right suggestion": np.mean(found["suggested"] == found["file"].map(true_names)),
    }


def measure_strays(data, folder, count=50):
    """Audits the training photos beside some from `folder`, which get random labels."""
    others = hier_zoo.load_dataset(folder, image_size=data.input_shape).subset(train=count).train
    labels = np.random.default_rng(0).choice(data.train.labels, len(others))
    mixed = replace(data, validation=None, test=Split(others.images, labels, others.files))
    table = hier_zoo.audit(mixed, verbose=False)
    strays = table[table["problem"] == "no class"]
    return {"added": len(others), "listed": len(strays), "found": int(sum(strays["split"] == "test"))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--taxonomy")
    parser.add_argument("--on-conflict", default="error")
    parser.add_argument("--unrelated", help="A folder with class folders of photos of other things.")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    data = hier_zoo.load_dataset(
        arguments.photos, taxonomy=arguments.taxonomy, on_conflict=arguments.on_conflict
    )
    for seed in range(arguments.seeds):
        print("At random:", measure_labels(data, seed, to_siblings=False), flush=True)
    print("To a sibling:", measure_labels(data, 0, to_siblings=True), flush=True)
    if arguments.unrelated:
        print("Unrelated photos:", measure_strays(data, arguments.unrelated))


if __name__ == "__main__":
    main()
