"""The papers' own protocols, to the letter."""

from dataclasses import replace
from typing import Any

from hier_zoo.recipes.recipe import Job, Recipe

BA_CNN_PAPER_MODELS = ("flat_cnn", "b_cnn", "h_cnn", "add_net", "concat_net", "ba_cnn")
FASHION = ("fashion_mnist", "fashion_mnist_sample")
CIFAR = ("cifar10", "cifar100")
FINE_GRAINED = ("cub200", "stanford_cars")
AUTHORS_START: dict[str, Any] = {"momentum": 0.99, "fast_start": False}


def _choose_authors_options(job: Job) -> dict[str, Any]:
    return AUTHORS_START | ({"routing": "dense"} if job.family == "capsule" else {})


def make_own_papers_recipe(job: Job) -> Recipe:
    """Returns the protocol of the paper that the model comes from."""
    if job.model in BA_CNN_PAPER_MODELS:
        return make_ba_cnn_recipe(job)
    recipe = make_ht_capsnet_recipe(job)
    if job.model not in ("h_capsnet", "hd_capsnet"):
        return recipe
    # These two have published protocols of their own.
    shift = 0.1 if job.dataset in (*FASHION, *CIFAR) else 0.0
    recipe = replace(recipe, epochs=100, planned_epochs=100, decay_start=9, shift=shift)
    if job.model == "hd_capsnet":
        return replace(recipe, batch_size=16 if job.dataset in FINE_GRAINED else 64)
    return recipe


def make_ba_cnn_recipe(job: Job) -> Recipe:
    """Follows Pizarro et al. 2023, as their code runs it. Other datasets get CIFAR-10's schedule."""
    options = _choose_authors_options(job)
    if job.dataset in CIFAR and job.model in BA_CNN_PAPER_MODELS:
        options |= {"backbone": "base_c", "weights": "imagenet"}
    recipe = Recipe(
        options=options,
        epochs=60,
        optimizer="sgd",
        learning_rate=0.003,
        schedule="steps",
        rate_drops=((43, 1 / 6), (53, 1 / 30)),
        level_weights="equal",
        bt_strategy=True,
        validation=0.0,
        decoder="independent",
    )
    if job.dataset == "cifar100":
        drops = ((56, 0.2), (71, 0.05))
        return replace(recipe, epochs=80, planned_epochs=80, learning_rate=0.001, rate_drops=drops)
    if job.dataset in FASHION:
        drops = ((43, 0.2), (53, 0.05))
        return replace(
            recipe, learning_rate=0.001, rate_drops=drops, bt_epochs=(16, 26, 36), standardize=False
        )
    return recipe


def make_ht_capsnet_recipe(job: Job) -> Recipe:
    """Follows Noor et al. 2025, who have one protocol for HT-CapsNet and all its baselines."""
    options = _choose_authors_options(job)
    if job.model == "ht_capsnet":
        options |= {"backbone": "efficientnet_b7", "weights": "imagenet"}
    elif job.model in ("b_cnn", "ml_capsnet", "buh_capsnet", "hd_capsnet"):
        options["backbone"] = "base_b"
    if job.model == "hd_capsnet" and job.dataset in (*FINE_GRAINED, "marine_tree"):
        options["top_capsule_dim"] = 64
    return Recipe(
        options=options,
        epochs=200,
        planned_epochs=200,
        batch_size=32,
        schedule="exponential",
        level_weights="dynamic" if job.family == "capsule" else "equal",
        reserved_weight=0.0005 if job.model == "h_capsnet" else 0.0,
        mixup=0.2,
        validation=0.0,
        decoder="independent",
    )
