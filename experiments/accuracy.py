"""The accuracy figures of docs/training.md.

python experiments/accuracy.py fashion_mnist MODEL    # about 10 minutes on a CPU
python experiments/accuracy.py frozen CIFAR100_COPY   # about 10 minutes on a CPU
"""

import sys
import time

import hier_zoo


def fashion_mnist(model):
    """A narrow model on all of Fashion-MNIST, through XLA."""
    data = hier_zoo.load_dataset("fashion_mnist")
    narrow = {"backbone": "base_b", "width": 0.125, "epochs": 5, "shift": 0.0, "flip": False}
    run = hier_zoo.train(model, data, jit_compile=True, **narrow)
    cautious = hier_zoo.evaluate(run, data, precision=0.97)
    print(run, f"Calibration error: {run.metrics['calibration_error']:.3f}", sep="\n")
    print({name: round(cautious[name], 3) for name in ("answer_precision", "answered_at_leaf")})


def frozen(path):
    """Heads on frozen DINOv2 features of 50 CIFAR-100 images a class, scored on 2,000 test images."""
    began = time.monotonic()
    data = hier_zoo.load_dataset("cifar100", path=path).subset(train=5000, test=2000)
    table = hier_zoo.compare(["ba_cnn", "ht_capsnet"], data, backbone="dinov2_small", frozen=True)
    print(table[["model", "exact_match", "accuracy_level1", "calibration_error", "train_seconds"]])
    print(f"{time.monotonic() - began:.0f} s in all")


{"fashion_mnist": fashion_mnist, "frozen": frozen}[sys.argv[1]](sys.argv[2])
