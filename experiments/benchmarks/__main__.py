"""`make benchmark [CASES="ba_cnn head"]`: our training step against the plain formulation, in one run."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from experiments.benchmarks.workers import machine, measure


def isolated(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(name, label, result):
    figures = (
        f"{result['ms']:9.1f} ms  {result['peak_gib']:5.1f} GiB  compiled in {result['compile_s']:3.0f} s"
    )
    print(f"{name:<16}{label:<22}{figures}", flush=True)


def main():
    hardware, backend, gpu, fastest = isolated(machine)
    print(f"{hardware}; {backend}")
    for name in sys.argv[1:] or ["ba_cnn", "ht_capsnet", "head", *["efficientnet_b7"] * gpu]:
        baselines = []
        # On a CPU, TensorFlow may be faster without XLA. The baseline is whichever wins.
        for xla in (True,) if gpu or backend == "jax" else (False, True):
            try:
                baselines.append(isolated(measure, "theirs", name, xla))
                show(name, "plain, XLA" if xla else "plain", baselines[-1])
            except BrokenProcessPool:
                print(f"{name}: the plain formulation (XLA: {xla}) was killed, probably for memory")
        for dtype in dict.fromkeys([fastest, "float32"]):
            result = isolated(measure, "ours", name, dtype)
            show(name, f"ours, {dtype}", result)
            if best := min(baselines, key=lambda baseline: baseline["ms"], default=None):
                print(
                    f"{'':<16}{best['ms'] / result['ms']:.1f} times as fast, in "
                    f"{result['peak_gib'] / best['peak_gib']:.2f} of the memory; "
                    f"{result['ms'] / result['floor_ms']:.1f} times the floor of {result['floor_ms']:.1f} ms",
                    flush=True,
                )


if __name__ == "__main__":
    main()
