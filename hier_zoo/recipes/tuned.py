"""The default recipe: the most accuracy per second that we have found."""

from dataclasses import replace
from typing import Any

from hier_zoo.recipes.recipe import Job, Recipe

MOST_VALIDATION_IMAGES = 5000
FEWEST_EPOCHS = 5
SMALLEST_BATCH = 8
# Their loss reads the images, so they cannot train on stored features.
RECONSTRUCTING = ("capsnet", "h_capsnet")


def make_recipe(job: Job) -> Recipe:
    """Fits the recipe to `job`. A CPU gets a narrower or a frozen backbone, and a shorter run."""
    options = _choose_options(job)
    recipe = Recipe(
        options=options,
        epochs=_choose_epochs(job),
        batch_size=min(256 if job.gpu else 64, max(SMALLEST_BATCH, job.train_images // 8)),
        learning_rate=0.003,
        weight_decay=0.05,
        label_smoothing=0.1,
        validation=min(0.1, MOST_VALIDATION_IMAGES / job.train_images),
    )
    if job.options.get("frozen", options.get("frozen")):
        blend = job.model not in RECONSTRUCTING
        if job.model == "ht_capsnet":  # On frozen features it is at least as accurate, and much faster.
            options["routing"] = "sparse"
        options |= {"dropout": 0.5}
        recipe = replace(recipe, learning_rate=0.001, options=options)
        return replace(recipe, blend=blend, use_names=blend, int8_features=True)

    recipe = replace(recipe, flip=True, shift=0.125 if job.gpu else 0.07, cutout=0.4 if job.gpu else 0.0)
    if job.pretrained and not job.papers_backbone:
        return replace(recipe, learning_rate=job.fine_tuning_rate)
    if not job.batch_norm:
        return replace(recipe, learning_rate=0.0001 if job.gpu else 0.0005)
    if job.family != "cnn" or not job.papers_backbone:
        return recipe
    if job.gpu:
        return replace(recipe, optimizer="sgd", learning_rate=0.1, weight_decay=0.005)
    return replace(recipe, learning_rate=0.006)


def _choose_options(job: Job) -> dict[str, Any]:
    options: dict[str, Any] = {"norm_first": True, "dropout": 0.1}
    backbone = job.options.get("backbone")
    if not job.gpu:
        if not job.pretrained and (job.papers_backbone or backbone is None):
            options["width"] = 0.25
        options |= {"num_heads": 4, "key_dim": 16, "top_capsule_dim": 32}
    if job.pretrained and not job.papers_backbone:
        options["frozen"] = not job.gpu
        if job.pretrained_side:
            options["backbone_size"] = job.pretrained_side
    return options


def _choose_epochs(job: Job) -> int:
    images_to_see, most_epochs = (2_000_000, 100) if job.gpu else (300_000, 30)
    if job.pretrained:
        images_to_see //= 8
    epochs = round(images_to_see / job.train_images)
    return min(max(epochs, FEWEST_EPOCHS), most_epochs)
