"""`make quickstart`: trains two small models on the packaged sample, scores them and exports them."""

from pathlib import Path

import hier_zoo
from hier_zoo.cli import start_keras

OUT = Path("runs/quickstart")
SHOWN = 5

data = hier_zoo.load_dataset("fashion_mnist_sample")
print(data.taxonomy, data, sep="\n")
start_keras()
for name in ("ba_cnn", "ht_capsnet"):
    print(f"\nTraining {name}")
    run = hier_zoo.train(name, data, out=OUT / name, backbone="base_b", width=0.125, epochs=6, shift=0.0)
    print(run)
    answers = hier_zoo.predict(run.model, data.test.images[:SHOWN])
    answers["truth"] = data.taxonomy.names(data.test.labels[:SHOWN])["level3"]
    print(answers.round(2).to_string(index=False))
    print("SavedModel:", hier_zoo.export(run.model, OUT / f"{name}_served"))
