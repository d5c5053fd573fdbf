"""`make benchmark [CASES="head score"]`. docs/performance.md gives the method and the figures."""

import os
import sys
import tempfile
from functools import partial
from itertools import product

from experiments.benchmarks import features, files, inputs, races, scoring
from experiments.benchmarks.timing import python_seconds
from experiments.benchmarks.worker import isolated

STEPS = ("ba_cnn", "ht_capsnet", "head", "efficientnet_b7")


def start():
    print(f"import hier_zoo  {python_seconds('-c', 'import hier_zoo', repeats=5):.2f} s")
    print(f"hier-zoo --help  {python_seconds('-m', 'hier_zoo', '--help', repeats=5):.2f} s")
    for name in ("ba_cnn", "ht_capsnet"):
        first, second = (isolated("steps.start_seconds", name, seed) for seed in (0, 1))
        print(
            f"{name:<16} starts through XLA in {first:.1f} s, and in {second:.1f} s the next time", flush=True
        )


def precision():
    for model, dtype in product(("ba_cnn", "ht_capsnet"), ("float32", "mixed_bfloat16")):
        mean, deviation = isolated("precision.exact_match", model, dtype)
        print(f"{model:<16}{dtype:<16}exact match {mean:.3f} ± {deviation:.3f}", flush=True)


def models(names):
    for number, name in enumerate(names):
        figures = isolated("interfaces.measure", name)
        if not number:
            print("| Model", *figures, sep=" | ", end=" |\n")
        print(
            f"| `{name}`", *(f"{value:.3g}" for value in figures.values()), sep=" | ", end=" |\n", flush=True
        )


def main():
    machine = isolated("steps.machine")
    print(f"{machine['hardware']}; {machine['backend']}")
    cases = {name: partial(races.race_pytorch, name, machine) for name in STEPS[:2]}
    cases |= {name: partial(races.race_plain_keras, name, machine) for name in STEPS[2:]}
    cases |= {f"plain/{name}": partial(races.race_plain_keras, name, machine) for name in STEPS[:2]}
    cases |= {name: partial(features.race, name) for name in features.BACKBONES}
    cases |= {"whole": features.race_whole_command, "files": files.main}
    cases |= {"start": start, "precision": precision, "score": scoring.main, "inputs": inputs.main}
    cases |= {"models": lambda: models(machine["models"])}
    cases |= {f"models/{name}": lambda name=name: models([name]) for name in machine["models"]}
    # The features' rivals are runtimes for a CPU, and get their graph from TensorFlow.
    backbones = features.BACKBONES if machine["backend"] == "tensorflow" and not machine["gpu"] else []
    chosen = sys.argv[1:] or [*STEPS[: 3 + machine["gpu"]], *backbones, "start", "score"]
    if unknown := set(chosen) - set(cases):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from: {' '.join(cases)}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as empty:
            os.environ["HIER_ZOO_CACHE"] = empty
            cases[name]()


if __name__ == "__main__":
    main()
