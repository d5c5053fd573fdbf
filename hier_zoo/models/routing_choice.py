"""Choosing between dense and sparse routing, before either is allocated."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hier_zoo._runtime.common import Tensor
from hier_zoo._runtime.footprint import Footprint, count_routing_values
from hier_zoo.backbones.trunk import spread
from hier_zoo.errors import require_known
from hier_zoo.layers.capsules import count_capsules
from hier_zoo.layers.sparse_routing import SHARED_CAPSULES, SHARED_DIM

ROUTINGS = ("dense", "sparse")

# From each level's class count and capsule size to the (count, size) of the capsules routed into it.
Wiring = Callable[[Sequence[int], Sequence[int]], list[tuple[int, int]]]
Estimate = Callable[[Sequence[int], Sequence[int]], Footprint]


def from_primary(*primaries: Tensor) -> Wiring:
    """Routes each level from primary capsules: one set for all, or a set each."""
    shapes = [primary.shape[1:] for primary in primaries]
    return lambda classes, _: spread(shapes, len(classes))


def from_children(primary: Tensor) -> Wiring:
    """Routes the finest level from the primary capsules, and each other from the next finer one."""
    return lambda classes, dims: [*zip(classes[1:], dims[1:], strict=True), primary.shape[1:]]


@dataclass(frozen=True)
class RoutingPlan:
    """What the size of a model's routing layers depends on.

    Attributes:
        reads_parents: Whether each level also reads the one above, beside what `wiring` gives it.
        heads: Of the attention, if there is any.
    """

    classes: Sequence[int]
    dims: Sequence[int]
    wiring: Wiring
    iterations: int
    reads_parents: bool = False
    heads: int = 0

    def choose(self, routing: str | None) -> str:
        """Returns `routing` or, for None, dense where it fits. Raises if the choice does not fit."""
        dense = self._estimate_dense(self.classes, self.dims)
        sparse = self._estimate_sparse(self.classes, self.dims)
        if routing is not None:
            require_known("routing", routing, ROUTINGS)
        chosen = routing or ("dense" if dense.fits() else "sparse")
        if chosen == "dense":
            self.require_dense_fit(("routing='sparse'", sparse))
            return chosen
        sparse.require_fit("The sparse capsule layers", *self._list_remedies(self._estimate_sparse))
        if routing is None:
            warnings.warn(
                f"Using routing='sparse', with about {sparse.weights:,} weights: the paper's dense routing "
                f"would have {dense.weights:,}, and does not fit this machine's memory.",
                stacklevel=4,
            )
        return chosen

    def require_dense_fit(self, *first_remedies: tuple[str, Footprint]) -> None:
        """Stops before allocating dense layers that cannot be trained on this machine."""
        remedies = [first_remedies, *self._list_remedies(self._estimate_dense)]
        self._estimate_dense(self.classes, self.dims).require_fit("The capsule layers", *remedies)

    def _estimate_dense(self, classes: Sequence[int], dims: Sequence[int]) -> Footprint:
        weights = values = 0
        for level, (inputs, input_dim) in enumerate(self.wiring(classes, dims)):
            count, dim = classes[level], dims[level]
            parents = classes[max(0, level - 1)]  # The top level attends to itself.
            if level and self.reads_parents:  # As `JoinParents` cuts them.
                inputs = count_capsules(inputs * input_dim, dims[level - 1]) + parents
                input_dim = dims[level - 1]
            weights += inputs * input_dim * count * dim
            values += count_routing_values(inputs, input_dim, count, dim, self.iterations)
            values += 3 * self.heads * count * parents  # Attention keeps three tables.
        return Footprint(weights, values)

    def _estimate_sparse(self, classes: Sequence[int], dims: Sequence[int]) -> Footprint:
        weights = values = 0
        for level, inputs_shape in enumerate(self.wiring(classes, dims)):
            count, dim = classes[level], dims[level]
            weights += SHARED_CAPSULES * SHARED_DIM * (math.prod(inputs_shape) + count * dim)
            values += count_routing_values(SHARED_CAPSULES + 1, SHARED_DIM, count, dim, self.iterations)
            if level and self.reads_parents:
                weights += count * dims[level - 1] * dim
                values += 3 * self.heads * SHARED_CAPSULES * classes[level - 1]
        return Footprint(weights, values)

    def _list_remedies(self, estimate: Estimate) -> list[Iterator[tuple[str, Footprint]]]:
        classes, dims = self.classes, self.dims

        def shrink_capsules() -> Iterator[tuple[str, Footprint]]:
            for halvings in range(1, 6):
                smaller = [max(4, dim // 2**halvings) for dim in dims]
                yield f"capsule_dims={smaller}", estimate(classes, smaller)

        def drop_levels() -> Iterator[tuple[str, Footprint]]:
            for depth in range(len(classes) - 1, 0, -1):
                advice = f"the top {depth} levels, taxonomy.truncated({depth})"
                yield advice, estimate(classes[:depth], dims[:depth])

        def leave_capsules() -> Iterator[tuple[str, Footprint]]:
            yield "the model 'ba_cnn'", Footprint(512 * sum(classes))

        return [shrink_capsules(), drop_levels(), leave_capsules()]
