import csv
import math
from pathlib import Path

import keras
import pytest

import hier_zoo

NAMES = {"H-CNN (Seo & Shin)": "h_cnn_seo", "BA-CNN*": "ba_cnn"}
BACKBONES = {"Base-B": "base_b", "Base-C": "base_c", "four-block": "base_b"}


def rows(family):
    with (Path(__file__).parent / "golden" / f"{family}-parameter-counts.csv").open() as file:
        return [pytest.param(row, id=f"{row['model']}-{row['dataset']}") for row in csv.DictReader(file)]


@pytest.fixture(autouse=True)
def without_random_numbers(monkeypatch):
    """Drawing three billion starting values would take most of the time."""
    for initializer in (keras.initializers.VarianceScaling, keras.initializers.RandomNormal):
        monkeypatch.setattr(initializer, "__call__", keras.initializers.Zeros.__call__)


def numbers(text):
    values = [int(part) for part in text.split("/")]
    return values[0] if len(values) == 1 else values


def trainable_count(model, dataset, backbone=None, **options):
    name = NAMES.get(model, model.lower().replace("-", "_").replace(" ", "_"))
    options |= {"backbone": BACKBONES[backbone]} if backbone in BACKBONES else {}
    shape = (28, 28, 1) if dataset == "fashion_mnist" else (32, 32, 3)
    built = hier_zoo.build(name, hier_zoo.Taxonomy.builtin(dataset), input_shape=shape, **options)
    return sum(math.prod(weight.shape) for weight in built.trainable_weights)


@pytest.mark.parametrize("row", rows("cnn"))
def test_cnn_counts(row):
    options = {
        name: numbers(value) for name, value in (pair.split("=") for pair in row["options"].split(";"))
    }
    count = trainable_count(row["model"], row["dataset"], row["backbone"], **options)
    assert count == int(row["trainable_parameters"])


@pytest.mark.parametrize("row", rows("capsule"))
def test_capsule_counts(row):
    names = ("primary_dim", "capsule_dims", "num_heads", "key_dim", "decoder_units")
    options = {name: numbers(row[name]) for name in names if row[name]}
    assert trainable_count(row["model"], row["dataset"], row["backbone"], **options) == int(row["trainable"])


@pytest.mark.parametrize(
    ("model", "dataset", "backbone", "count"),
    [
        ("flat_cnn", "cifar10", None, 39_954_506),
        ("b_cnn", "cifar10", None, 49_671_251),
        ("b_cnn", "cifar10", "Base-B", 12_382_035),
        ("h_cnn", "cifar10", None, 108_391_507),
        ("h_cnn_seo", "cifar10", None, 52_687_699),
        ("add_net", "cifar10", None, 18_599_251),
        ("concat_net", "cifar10", None, 49_694_291),
        ("ba_cnn", "cifar10", None, 18_752_732),
        ("condition_cnn", "cifar10", None, 54_919_079),
        ("vgg16", "cifar10", None, 14_714_688 + 5130),
        ("capsnet", "fashion_mnist", None, 8_215_568),
        ("ml_capsnet", "cifar10", "Base-B", 5_311_808),
        ("buh_capsnet", "cifar10", "Base-B", 5_038_400),
        ("h_capsnet", "cifar10", None, 18_247_543),
        ("hd_capsnet", "cifar10", "Base-B", 5_229_632),
        ("ht_capsnet", "cifar10", "Base-B", 6_088_420),
    ],
)
def test_defaults_are_the_papers(model, dataset, backbone, count):
    assert trainable_count(model, dataset, backbone) == count
