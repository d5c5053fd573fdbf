"""The Fashion-MNIST figures of docs/accuracy.md.

python experiments/accuracy.py MODEL    # about 10 minutes on a CPU
"""

import sys

import hier_zoo


def fashion_mnist(model):
    """A narrow model on all of Fashion-MNIST, through XLA."""
    data = hier_zoo.load_dataset("fashion_mnist")
    narrow = {"backbone": "base_b", "width": 0.125, "epochs": 5, "shift": 0.0, "flip": False}
    run = hier_zoo.train(model, data, jit_compile=True, **narrow)
    cautious = hier_zoo.evaluate(run, data, precision=0.97)
    print(run, f"Calibration error: {run.metrics['calibration_error']:.3f}", sep="\n")
    print({name: round(cautious[name], 3) for name in ("answer_precision", "answered_at_leaf")})


fashion_mnist(sys.argv[1])
