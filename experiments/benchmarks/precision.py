"""Whether the GPU's fast settings move accuracy by more than a seed does."""

import statistics

import hier_zoo
from hier_zoo.training import reusing_compilation

SEEDS = 5
SMALL = {"backbone": "base_b", "width": 0.125, "epochs": 6, "shift": 0.0, "verbose": False}


def exact_match(model, dtype):
    """The mean and standard deviation over seeds, on the packaged sample's validation images."""
    data = hier_zoo.load_dataset("fashion_mnist_sample").with_validation(0.2)
    xla = True if dtype == "mixed_bfloat16" else None
    with reusing_compilation():
        runs = [
            hier_zoo.train(model, data, seed=seed, dtype=dtype, jit_compile=xla, **SMALL)
            for seed in range(SEEDS)
        ]
    found = [run.history["val_exact_match"].iloc[-1] for run in runs]
    return statistics.mean(found), statistics.stdev(found)
