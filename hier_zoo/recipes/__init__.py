"""Recipes: builder options plus training settings. Nothing here needs Keras."""

from dataclasses import replace

from hier_zoo.errors import require_known
from hier_zoo.recipes import paper, tuned
from hier_zoo.recipes.recipe import Job, Recipe

__all__ = ["Job", "Recipe", "make_recipe"]

_MAKERS = {
    "tuned": tuned.make_recipe,
    "paper": paper.make_own_papers_recipe,
    "ba_cnn_paper": paper.make_ba_cnn_recipe,
    "ht_capsnet_paper": paper.make_ht_capsnet_recipe,
}


def make_recipe(name: str, job: Job) -> Recipe:
    """Returns the recipe of that name, fitted to the model, the data and the hardware of `job`."""
    require_known("recipe", name, _MAKERS)
    return replace(_MAKERS[name](job), name=name)
