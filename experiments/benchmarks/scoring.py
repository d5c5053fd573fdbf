"""`score` against HiClass's hierarchical F1, on a million rows."""

import numpy as np

import hier_zoo
from experiments.benchmarks.timing import median_seconds

ROWS = 1_000_000


def main():
    from hiclass.metrics import f1

    taxonomy, generator = hier_zoo.Taxonomy.builtin("cifar100"), np.random.default_rng(0)
    truth, guesses = generator.integers(0, taxonomy.num_leaves, (2, ROWS))
    ids = truth, np.where(generator.random(ROWS) < 0.7, truth, guesses)
    names = [np.array(taxonomy.leaves)[leaves] for leaves in ids]
    expected = []
    theirs = median_seconds(lambda: expected.append(f1(*names)), repeats=1)
    print(f"HiClass's F1     {theirs:.2f} s")
    for label, labels in {"ids": ids, "names": names}.items():
        np.testing.assert_allclose(hier_zoo.score(taxonomy, *labels)["h_f1"], expected[0])
        ours = median_seconds(lambda labels=labels: hier_zoo.score(taxonomy, *labels))
        print(f"score from {label:<6}{ours:.2f} s, {theirs / ours:.0f} times as fast", flush=True)
