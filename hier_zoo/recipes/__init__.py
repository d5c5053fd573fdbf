"""Recipes: builder options plus training settings. Nothing here needs Keras."""

from hier_zoo.recipes.recipe import PRETRAINED_SIDE, Job, Recipe, is_pretrained, resolve

__all__ = ["PRETRAINED_SIDE", "Job", "Recipe", "is_pretrained", "resolve"]
