"""Accuracy on real photos with the defaults, beside linear probes. docs/accuracy.md has the figures.

python experiments/photos.py PHOTOS [--taxonomy FILE] [--unrelated FOLDER] [--per-class 5,20] [--seeds 3]
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, StratifiedKFold
from sklearn.preprocessing import normalize

import hier_zoo
from hier_zoo.backbones import joined
from hier_zoo.training.pretrained.features import FeatureCache


def fit_probes(model, data):
    """Yields the test answers of scikit-learn's classifiers, on each backbone's features and on all."""
    cache = FeatureCache(model, verbose=False)
    splits = [split for split in (data.train, data.validation, data.test) if split is not None]
    tables = [cache.replace_images(split, "").images.reshape(len(split), -1) for split in splits]
    slots = [data.taxonomy.to_slots(split.labels)[:, -1] for split in splits]
    leaf_of_slot = np.argsort(data.taxonomy.leaf_slots[:, -1])
    known, known_slots = np.concatenate(tables[:-1]), np.concatenate(slots[:-1])
    is_validation = np.arange(len(known)) >= len(data.train)
    folds = PredefinedSplit(is_validation - 1) if data.validation else StratifiedKFold(3)
    parts = joined.find_columns(model, known.shape[1])
    for number, columns in enumerate([*parts, slice(None)] if len(parts) > 1 else parts):
        features, test = normalize(known[:, columns]), normalize(tables[-1][:, columns])
        search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [10, 100, 1000]}, cv=folds, refit=False)
        best = search.fit(features, known_slots).best_params_
        classifiers = {"regression": LogisticRegression(max_iter=300, **best)}
        if features.shape[1] <= 1536:  # scikit-learn's LDA holds a covariance for every class in turn.
            classifiers["LDA"] = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2)
        for name, classifier in classifiers.items():
            classifier.fit(features[~is_validation], slots[0])
            source = "all features" if number == len(parts) else f"backbone {number + 1}"
            yield f"{name}, {source}", leaf_of_slot[classifier.predict(test)]


def summarize(data, answers):
    metrics = hier_zoo.score(data.taxonomy, data.test.labels, answers)
    _, is_wrong, severity = hier_zoo.metrics.judge_answers(
        data.taxonomy, data.test.labels, data.taxonomy.encode(answers)
    )
    return {"exact_match": metrics["exact_match"], "severe": np.mean(is_wrong & (severity > 1))}


def measure(data, seed, arguments):
    for name in arguments.models.split(","):
        run = hier_zoo.train(name, data, seed=seed, effort=arguments.effort, verbose=False)
        slots, _ = hier_zoo.calibration.build_decoder(run.model)(run.held_out.scores)
        row = {"classifier": name, **summarize(data, data.taxonomy.to_ids(slots))}
        row["kept"] = 1 - run.metrics["unfamiliar"]
        if arguments.unrelated:
            row["turned_away"] = np.mean(hier_zoo.predict(run, arguments.unrelated)["status"] == "unfamiliar")
        yield row
    yield {"classifier": "the run's own probe", **summarize(data, run.held_out.probe_leaves)}
    for name, answers in fit_probes(run.model, data) if arguments.probes else ():
        yield {"classifier": name, **summarize(data, answers)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--taxonomy")
    parser.add_argument("--on-conflict", default="error")
    parser.add_argument("--effort")
    parser.add_argument("--models", default="ba_cnn")
    parser.add_argument("--unrelated", help="A folder of photos of other things.")
    parser.add_argument("--per-class", default="all", help="Draw so many training photos a class, per seed.")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--no-probes", dest="probes", action="store_false")
    arguments = parser.parse_args()
    whole = hier_zoo.load_dataset(
        arguments.photos, taxonomy=arguments.taxonomy, on_conflict=arguments.on_conflict
    )
    print(whole)
    for count in arguments.per_class.split(","):
        rows = []
        for seed in range(arguments.seeds):
            size = None if count == "all" else int(count) * whole.taxonomy.num_leaves
            rows += measure(whole.subset(train=size, seed=seed), seed, arguments)
        by_classifier = pd.DataFrame(rows).groupby("classifier", sort=False)
        table = by_classifier.agg(["mean", "std"]) if arguments.seeds > 1 else by_classifier.mean()
        print(f"\nPhotos a class: {count}", table.round(4).to_string(na_rep=""), sep="\n", flush=True)


if __name__ == "__main__":
    main()
