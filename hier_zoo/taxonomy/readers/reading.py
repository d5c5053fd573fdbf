"""What the readers are given and what they return, within which limits."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hier_zoo.errors import InputError, listed, require_known
from hier_zoo.taxonomy.names import NamePath

MAX_DEPTH = 32
MAX_LEAVES = 200_000
FORMS = ("columns", "outline", "paths", "edges", "json")
POLICIES = ("error", "majority", "separate", "several_parents")
Levels = Sequence[str | int]


@dataclass
class Reading:
    """The options for reading one file, and what the readers found in it.

    Attributes:
        levels, on_conflict, form: As in `Taxonomy.from_file`.
        row_per_photo: True if the rows are photos, and not the classes of a taxonomy.
        paths: The paths of the tree. For photos there is one per row, which is empty without a label.
        layout: The form that was found, in words.
        notes: What was left out, filled in or settled.
        cautions: Notes on names that were changed or look mistyped. They are also warned of.
    """

    levels: Levels | None = None
    on_conflict: str = "error"
    form: str | None = None
    row_per_photo: bool = False
    paths: list[NamePath] = field(default_factory=list)
    level_names: list[str] | None = None
    layout: str = ""
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_known("on_conflict", self.on_conflict, POLICIES)
        if self.form is not None:
            require_known("form", self.form, FORMS)
        if isinstance(self.levels, str):
            self.levels = self.levels.split(",")
        self.levels = None if self.levels is None else list(self.levels) or None

    def warn(self, source: object) -> None:
        if self.cautions:
            warnings.warn(f"{source}:\n  " + listed(self.cautions, separator="\n  "), stacklevel=3)


def check_size(depth: int = 0, leaves: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"The taxonomy is deeper than the limit of {MAX_DEPTH} levels.")
    if leaves > MAX_LEAVES:
        raise InputError(f"The taxonomy has more than the limit of {MAX_LEAVES:,} leaves. Use a part of it.")


def find_repeated_names(paths: Iterable[NamePath]) -> dict[str, list[NamePath]]:
    """Returns the paths of each name that occurs at several. A class named like its parent is no repeat."""
    nodes = dict.fromkeys(path[: end + 1] for path in dict.fromkeys(paths) for end in range(len(path)))
    by_name: dict[str, list[NamePath]] = {}
    for node in nodes:
        if node[-1] not in node[:-1]:
            by_name.setdefault(node[-1], []).append(node)
    return {name: places for name, places in by_name.items() if len(places) > 1}


def describe_rows(rows: Sequence[int]) -> str:
    return f"row {rows[0]}" if len(rows) == 1 else f"{len(rows):,} rows ({listed(rows, most=3)})"


def refuse_form(found: str) -> InputError:
    return InputError(
        f"No taxonomy was recognised: {found}. Write it as a column per level, a path per line (A > B > C), "
        "parent-child edges or nested JSON."
    )
