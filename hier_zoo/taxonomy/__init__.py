"""Taxonomies: the type, its readers and the built-in trees."""

from hier_zoo.taxonomy.tree import Taxonomy

__all__ = ["Taxonomy"]
