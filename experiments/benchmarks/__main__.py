"""`make benchmark [CASES="head score"]`. docs/performance.md gives the method and the figures."""

import os
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool

from experiments.benchmarks import inputs, scoring
from experiments.benchmarks.timing import isolated, python_seconds

STEPS = ("ba_cnn", "ht_capsnet", "head", "efficientnet_b7")


def step(name, machine):
    def show(label, result):
        figures = (
            f"{result['ms']:9.1f} ms {result['peak_gib']:5.1f} GiB, compiled in {result['compile_s']:3.0f} s"
        )
        print(f"{name:<16}{label:<22}{figures}", flush=True)

    baselines = []
    # On a CPU, TensorFlow may be faster without XLA. The baseline is whichever wins.
    for xla in (True,) if machine["gpu"] or machine["backend"] == "jax" else (False, True):
        try:
            baselines.append(isolated("steps.theirs", name, xla))
            show("plain, XLA" if xla else "plain", baselines[-1])
        except BrokenProcessPool:
            print(f"{name}: the plain formulation (XLA: {xla}) was killed, probably for memory")
    for dtype in dict.fromkeys([machine["dtype"], "float32"]):
        result = isolated("steps.ours", name, dtype)
        show(f"ours, {dtype}", result)
        if best := min(baselines, key=lambda baseline: baseline["ms"], default=None):
            print(
                f"{'':<16}{best['ms'] / result['ms']:.1f} times as fast, in "
                f"{result['peak_gib'] / best['peak_gib']:.2f} of the memory; "
                f"{result['ms'] / result['floor_ms']:.1f} times the floor of {result['floor_ms']:.1f} ms",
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
    cases |= {"start": start, "score": scoring.main, "inputs": inputs.main}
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
