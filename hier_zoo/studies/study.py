"""What a table's declaration consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Only a clone has it.
MAKEFILE = Path(__file__).parents[2] / "Makefile"
PAPERS = {"ba_cnn": "BA-CNN", "ht_capsnet": "HT-CapsNet"}


@dataclass(frozen=True)
class Row:
    """One configuration to train. `model` is its name in the paper, and `builder` its name in the zoo.

    `variant` tells apart rows of one model. `depth` keeps only the top levels of the taxonomy.
    A row that is not `quick` is left out of that profile.
    """

    dataset: str
    model: str
    builder: str
    options: Mapping[str, Any] = field(default_factory=dict)
    bt_strategy: bool | None = None
    variant: str = ""
    depth: int | None = None
    quick: bool = True

    @property
    def key(self) -> dict[str, str]:
        """The columns that identify this row among results and published figures."""
        bt_strategy = "" if self.bt_strategy is None else str(self.bt_strategy).lower()
        return {
            "dataset": self.dataset,
            "model": self.model,
            "bt_strategy": bt_strategy,
            "variant": self.variant,
        }

    @property
    def label(self) -> str:
        strategy = {None: "", True: "with BT", False: "without BT"}[self.bt_strategy]
        return ", ".join(filter(None, [self.model, self.variant, strategy]))


@dataclass(frozen=True)
class Study:
    """One table of a paper.

    Attributes:
        metrics: Column headings by metric, named and scaled as in the published files.
        quick_images, quick_epochs: The training images and epochs of a run in the quick profile.
        seeds: Runs of each row in the paper profile.
        folds: If not 0, rows are scored by cross-validation within the training split.
        tested: Whether the paper compares the rows by significance tests.
        timed: Whether the figures depend on the hardware.
        baseline: A model from whose figures the others' percent changes are taken.
    """

    paper: str
    table: int
    subject: str
    rows: Sequence[Row]
    metrics: Mapping[str, str]
    quick_images: int
    quick_epochs: int
    seeds: int = 1
    folds: int = 0
    tested: bool = False
    timed: bool = False
    baseline: str | None = None
    notes: Sequence[str] = ()

    @property
    def name(self) -> str:
        return f"{self.paper}_table{self.table}"

    @property
    def recipe(self) -> str:
        return f"{self.paper}_paper"

    @property
    def title(self) -> str:
        return f"{PAPERS[self.paper]} Table {self.table}: {self.subject}"

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(row.dataset for row in self.rows))

    def command(self, **options: str) -> str:
        """Writes what a user types to run this study with some options."""
        if self.table == 3 and MAKEFILE.exists():
            variables = options if self.paper == "ba_cnn" else {"paper": self.paper, **options}
            words = [f"{name.upper()}={value}" for name, value in variables.items()]
            return " ".join(["make reproduce-table3", *words])
        flags = {"paper": self.paper, "table": self.table, **options}
        words = [f"--{name} {value}" for name, value in flags.items()]
        return " ".join(["hier-zoo reproduce", *words])
