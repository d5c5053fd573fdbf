"""Every model, narrow, on the packaged sample: the accuracy column of docs/models.md.

python experiments/zoo_on_sample.py [MODEL ...]
"""

import sys

import hier_zoo

COMMON = {"width": 0.125, "epochs": 3, "shift": 0.0, "flip": False, "verbose": False}
# Without batch norm, the VGGs need a lower rate; the deepest networks need more epochs.
OWN = {
    "vgg16": {"learning_rate": 0.001, "epochs": 6},
    "vgg19": {"learning_rate": 0.001, "epochs": 8},
    "resnet50": {"epochs": 4},
    "efficientnet_b7": {"width": 0.0625, "epochs": 5},
}

data = hier_zoo.load_dataset("fashion_mnist_sample")
for name in sys.argv[1:] or hier_zoo.list_models():
    run = hier_zoo.train(name, data, **COMMON | OWN.get(name, {}))
    print(
        f"{name:<16} validation {run.history['val_exact_match'].iloc[-1]:.3f}  "
        f"test {run.metrics['exact_match']:.3f}  {run.metrics['train_seconds']:.0f} s",
        flush=True,
    )
