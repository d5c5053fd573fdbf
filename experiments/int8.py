"""What int8 features cost, on validation photos. The test split is left out.

python experiments/int8.py PHOTOS [--taxonomy FILE] [--effort fast] [--train 5000] [--validation 0.4]
"""

import argparse
from dataclasses import replace

import hier_zoo


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--taxonomy")
    parser.add_argument("--on-conflict", default="error")
    parser.add_argument("--effort")
    parser.add_argument("--train", type=int, help="Use only so many training photos.")
    parser.add_argument("--validation", type=float, default=0.4, help="The share to hold out, if none is.")
    arguments = parser.parse_args()
    data = hier_zoo.load_dataset(
        arguments.photos, taxonomy=arguments.taxonomy, on_conflict=arguments.on_conflict
    )
    data = replace(data, test=None).subset(train=arguments.train).with_validation(arguments.validation)
    for int8 in (True, False):
        run = hier_zoo.train("ba_cnn", data, effort=arguments.effort, int8_features=int8, verbose=False)
        print(f"int8_features={int8}: {run.metrics['exact_match']:.4f} on {len(data.validation):,} photos")


if __name__ == "__main__":
    main()
