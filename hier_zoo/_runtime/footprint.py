"""Estimates of the memory that training takes, made before it is allocated."""

from collections.abc import Iterable
from dataclasses import dataclass

from hier_zoo._runtime import hardware
from hier_zoo.errors import InputError

# A weight, its gradient, two optimiser slots and one temporary, in float32.
BYTES_PER_WEIGHT = 20
BYTES_PER_VALUE = 4
# `build` knows no batch size. It refuses only what would not train even at a small one.
SMALL_BATCH = 8
# The data, the backend's workspace and the process itself need the rest.
USABLE_SHARE = 0.75
# A part that we advise must leave room for the other parts.
ADVISED_SHARE = 0.4


@dataclass(frozen=True)
class Footprint:
    """A number of weights, and of values that a training step keeps for each image."""

    weights: int
    values_per_image: int = 0

    def bytes_at(self, batch_size: int) -> int:
        return BYTES_PER_WEIGHT * self.weights + BYTES_PER_VALUE * batch_size * self.values_per_image

    def fits(self, batch_size: int = SMALL_BATCH, share: float = USABLE_SHARE) -> bool:
        return self.bytes_at(batch_size) <= share * hardware.memory_bytes()

    def require_fit(self, part: str, *remedies: Iterable[tuple[str, "Footprint"]]) -> None:
        """Raises unless this fits. Each remedy lists ever smaller settings; the first with room is named."""
        if self.fits():
            return
        advice = ""
        for remedy in remedies:
            for setting, smaller in remedy:
                if smaller.fits(share=ADVISED_SHARE):
                    advice += f"\n  {setting} ({smaller.weights:,} weights)"
                    break
        needed, available = self.bytes_at(SMALL_BATCH), hardware.memory_bytes()
        raise InputError(
            f"{part} would have {self.weights:,} weights and need about {needed / hardware.GIB:,.1f} GiB "
            f"to train at batch size {SMALL_BATCH}; this machine has {available / hardware.GIB:.1f} GiB "
            f"(HIER_ZOO_MEMORY_GIB overrides that).{advice and ' These fit:'}{advice}"
        )


def count_routing_values(inputs: int, input_dim: int, classes: int, dim: int, iterations: int) -> int:
    """Returns how many values routing keeps for one image: two sums and six scalars a vote and round."""
    return inputs * classes * iterations * (2 * min(input_dim, dim) + 6)
