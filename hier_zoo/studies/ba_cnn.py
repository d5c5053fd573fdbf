"""Tables 2 to 7 of Pizarro et al. 2023. Run one with `hier-zoo reproduce --paper ba_cnn --table N`.

Tables 3 to 6 come with their Friedman and Wilcoxon tables (8 to 18).
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from hier_zoo.studies.study import Row, Study

BRANCHED = {
    "B-CNN": "b_cnn",
    "BA-CNN": "ba_cnn",
    "H-CNN": "h_cnn",
    "Add-net": "add_net",
    "Concat-net": "concat_net",
}
# BA-CNN*, the winner of the grid search: branch width, attention width and BT-Strategy.
STARRED = {"cifar10": (32, 2048, True), "cifar100": (256, 2048, False), "fashion_mnist": (16, 2048, True)}
WIDTHS = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
NARROWEST_BRANCH = {"cifar10": 16, "cifar100": 64, "fashion_mnist": 8}

SCORES = {
    "accuracy_level1": "Level 1",
    "accuracy_level2": "Level 2",
    "accuracy_level3": "Level 3",
    "hierarchical_accuracy": "H. accuracy",
    "hierarchical_consistency": "Consistency",
    "hierarchical_f1": "H. F1",
}


def _widths(branch: int, attention: int) -> dict[str, int]:
    return {"branch_units": branch, "attention_units": attention}


def _declare_comparison(
    table: int, subject: str, dataset: str, starred: bool = True, **options: Any
) -> Study:
    branch, attention, starred_bt = STARRED[dataset]
    rows = [Row(dataset, "Flat CNN", "flat_cnn", options)]
    for bt in (True, False):
        block = [Row(dataset, model, builder, options, bt) for model, builder in BRANCHED.items()]
        if starred and bt == starred_bt:
            block.insert(2, Row(dataset, "BA-CNN*", "ba_cnn", _widths(branch, attention), bt))
        rows += block
    metrics = {**SCORES, "parameters_millions": "M weights"}
    return Study(
        "ba_cnn", table, subject, rows, metrics, quick_images=6000, quick_epochs=6, seeds=10, tested=True
    )


def _list_grid_rows() -> Iterator[Row]:
    """Yields Table 2's rows. The quick profile keeps two branch widths and two attention widths."""
    for dataset, narrowest in NARROWEST_BRANCH.items():
        branches = [width for width in WIDTHS if width >= narrowest]
        attentions = [width for width in WIDTHS if 32 <= width <= 2048]
        for branch, attention, bt in product(branches, attentions, (True, False)):
            quick = branch in (narrowest, 256) and attention in (32, 2048)
            variant = f"D={branch} A={attention}"
            yield Row(dataset, "BA-CNN", "ba_cnn", _widths(branch, attention), bt, variant, quick=quick)


TABLE2 = Study(
    "ba_cnn",
    2,
    "grid search over branch width D and attention width A",
    list(_list_grid_rows()),
    {"hierarchical_accuracy": "H. accuracy", "parameters_millions": "M weights"},
    quick_images=1500,
    quick_epochs=6,
    folds=5,
)

TABLE3 = _declare_comparison(3, "CIFAR-10 on Base-C", "cifar10")
TABLE4 = _declare_comparison(4, "CIFAR-100 on Base-C", "cifar100")
TABLE5 = _declare_comparison(5, "Fashion-MNIST on Base-C", "fashion_mnist")
TABLE6 = _declare_comparison(
    6, "CIFAR-10 on Base-B", "cifar10", starred=False, backbone="base_b", weights=None
)

TABLE7 = Study(
    "ba_cnn",
    7,
    "cost at the branch width of BA-CNN*",
    [
        Row(dataset, model, builder, _widths(d, a) if builder == "ba_cnn" else {"branch_units": d})
        for dataset, (d, a, _) in STARRED.items()
        for model, builder in {"Flat CNN": "flat_cnn", **BRANCHED}.items()
    ],
    {
        "flops": "MFLOPs",
        "gpu_memory": "Memory, MB",
        "parameters": "M weights",
        "weight_memory": "Weights, MB",
        "training_time": "Training, min",
    },
    quick_images=3000,
    quick_epochs=3,
    timed=True,
    notes=(
        "The paper prints MFLOPs 100 times too small; its figures are multiplied by 100 here.",
        "Memory is the paper's estimate from layer sizes at batch 128, not a measurement. Our BA-CNN "
        "folds each attention scorer into one layer, so it needs about 10 MB less.",
        "Weights include batch-norm statistics. Published times are from an RTX 3060 Ti.",
    ),
)
