"""What the benchmark's child processes run. Keras is imported only there, so the parent holds no GPU."""

import hier_zoo  # noqa: F401  Both sides get the same TensorFlow settings.


def measure(side, name, setting):
    from experiments.benchmarks import steps

    return getattr(steps, side)(steps.CASES[name], setting)


def machine():
    import keras

    from hier_zoo import hardware

    return hardware.describe(), keras.backend.backend(), hardware.has_gpu(), hardware.fastest_dtype()
