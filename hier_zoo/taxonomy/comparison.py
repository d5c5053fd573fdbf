"""Telling whether a model's taxonomy is the data's."""

from itertools import zip_longest

from hier_zoo.errors import InputError
from hier_zoo.taxonomy.tree import Taxonomy


def require_same_taxonomy(of_model: Taxonomy, of_data: Taxonomy) -> None:
    """Raises unless both give the same meaning to every output of the model."""
    if of_model == of_data:
        return
    pairs = zip_longest(of_model.leaves, of_data.leaves, fillvalue=("absent",))
    detail = next(
        (
            f"leaf {leaf} is {' > '.join(own)} in the model and {' > '.join(other)} in the data"
            for leaf, (own, other) in enumerate(pairs)
            if own != other
        ),
        f"its levels are {of_model.level_names}, with other names or class ids in the data",
    )
    raise InputError(
        f"The model was built for another taxonomy: {detail}. Load the data with "
        "taxonomy=model.taxonomy, in that tree's names; to learn new classes, train a new model."
    )
