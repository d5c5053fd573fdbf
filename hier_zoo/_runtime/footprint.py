"""Estimates of a model's size, made before it is allocated."""

from collections.abc import Iterable
from dataclasses import dataclass

from hier_zoo._runtime import hardware
from hier_zoo.errors import InputError

BATCH = 32
# The trunk, the data and the process itself need the rest.
USABLE_SHARE = 0.75


@dataclass(frozen=True)
class Footprint:
    """A number of weights, and of values that a training step keeps for each image."""

    weights: int
    values_per_image: int = 0

    @property
    def bytes(self) -> int:
        return hardware.TRAINING_BYTES_PER_WEIGHT * self.weights + 4 * BATCH * self.values_per_image

    def fits(self, share: float = USABLE_SHARE) -> bool:
        return self.bytes <= share * hardware.memory_bytes()

    def require_fit(self, part: str, *remedies: Iterable[tuple[str, "Footprint"]]) -> None:
        """Raises unless this fits. Each remedy lists ever smaller settings; the first with room is named."""
        if self.fits():
            return
        found = (next((entry for entry in remedy if entry[1].fits(0.4)), None) for remedy in remedies)
        advice = [f"\n  {text} ({size.weights:,} weights)" for text, size in filter(None, found)]
        raise InputError(
            f"{part} would have {self.weights:,} weights and need about {self.bytes / hardware.GIB:,.1f} GiB "
            f"to train at batch size {BATCH}; this machine has {hardware.memory_bytes() / hardware.GIB:.1f} "
            "GiB (HIER_ZOO_MEMORY_GIB overrides that)." + (" These fit:" if advice else "") + "".join(advice)
        )
