"""`make benchmark [CASES="head score"]`. docs/performance.md gives the method and the figures."""

import os
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from itertools import product

import pandas as pd

from experiments.benchmarks import inputs, scoring
from experiments.benchmarks.timing import isolated, python_seconds

TURNS = 3
STEPS = ("ba_cnn", "ht_capsnet", "head", "efficientnet_b7")


def step(name, machine):
    def timed(side, setting):
        result = isolated(f"steps.{side}", name, setting)
        label = f"ours, {setting}" if side == "ours" else "plain, XLA" if setting else "plain"
        figures = "{ms:9.1f} ms {peak_gib:5.1f} GiB, compiled in {compile_s:3.0f} s".format(**result)
        print(f"{name:<16}{label:<22}{figures}", flush=True)
        return result

    tried = {}
    # On a CPU, TensorFlow may be faster without XLA. The baseline is whichever wins.
    for xla in (True,) if machine["gpu"] or machine["backend"] == "jax" else (False, True):
        try:
            tried[xla] = timed("theirs", xla)
        except BrokenProcessPool:
            print(f"{name}: the plain formulation (XLA: {xla}) was killed, probably for memory")
    if not tried:
        return
    xla = min(tried, key=lambda setting: tried[setting]["ms"])
    theirs, ours = [tried[xla]], {dtype: [] for dtype in machine["dtypes"]}
    # The sides take turns, so that a busy neighbour slows both. One turn of a very slow case is enough.
    is_slow = tried[xla]["ms"] > 5000 or tried[xla]["compile_s"] > 45
    for turn in range(1 if machine["gpu"] or is_slow else TURNS):
        theirs += [timed("theirs", xla)] if turn else []
        for dtype, results in ours.items():
            results.append(timed("ours", dtype))
    plain = pd.DataFrame(theirs).median()
    for dtype, results in ours.items():
        own = pd.DataFrame(results).median()
        print(
            f"{name} in {dtype}: {plain.ms / own.ms:.1f} times as fast ({own.ms:.1f} : {plain.ms:.1f} ms), "
            f"in {own.peak_gib / plain.peak_gib:.2f} of the memory; {own.ms / own.floor_ms:.1f} times the "
            f"floor of {own.floor_ms:.1f} ms",
            flush=True,
        )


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
    cases = {name: lambda name=name: step(name, machine) for name in STEPS}
    cases |= {"start": start, "precision": precision, "score": scoring.main, "inputs": inputs.main}
    cases |= {"models": lambda: models(machine["models"])}
    cases |= {f"models/{name}": lambda name=name: models([name]) for name in machine["models"]}
    chosen = sys.argv[1:] or [*STEPS[: 3 + machine["gpu"]], "start", "score"]
    if unknown := set(chosen) - set(cases):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from: {' '.join(cases)}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as empty:
            os.environ["HIER_ZOO_CACHE"] = empty
            cases[name]()


if __name__ == "__main__":
    main()
