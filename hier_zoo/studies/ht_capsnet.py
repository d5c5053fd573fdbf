"""Tables 1 to 5 of Noor et al. 2025. Run one with `hier-zoo reproduce --paper ht_capsnet --table N`."""

from hier_zoo.studies.study import Row, Study

MODELS = {
    "VGG16": "vgg16",
    "VGG19": "vgg19",
    "ResNet-50": "resnet50",
    "EfficientNetB7": "efficientnet_b7",
    "CapsNet": "capsnet",
    "B-CNN": "b_cnn",
    "H-CNN": "h_cnn_seo",
    "Condition-CNN": "condition_cnn",
    "ML-CapsNet": "ml_capsnet",
    "BUH-CapsNet": "buh_capsnet",
    "H-CapsNet": "h_capsnet",
    "HD-CapsNet": "hd_capsnet",
    "HT-CapsNet": "ht_capsnet",
}
ABLATIONS = {"HT-CapsNet-no-mask": {"mask": False}, "HT-CapsNet-no-agreement": {"agreement": False}}
LEVELS = {f"accuracy_level{level}": f"Level {level}" for level in range(1, 6)}
SCORES = {
    **dict(list(LEVELS.items())[:3]),
    "harmonic_accuracy_top1": "Acc@1",
    "harmonic_accuracy_top5": "Acc@5",
    "h_precision": "hP",
    "h_recall": "hR",
    "h_f1": "hF1",
    "consistency": "Consistency",
    "exact_match": "Exact match",
}
TIMED_BATCHES = 50
# Speed does not depend on the weights, so none are downloaded. The first epoch compiles and is not timed.
_TIMED = {"backbone": "efficientnet_b7", "weights": None, "top_capsule_dim": 64, "epochs": 4}


def _declare_comparison(table: int, subject: str, *datasets: str) -> Study:
    rows = []
    for dataset in datasets:
        rows += [Row(dataset, model, builder, depth=3) for model, builder in MODELS.items()]
        rows += [Row(dataset, model, "ht_capsnet", off, depth=3) for model, off in ABLATIONS.items()]
    return Study("ht_capsnet", table, subject, rows, SCORES, quick_images=800, quick_epochs=3)


TABLE1 = _declare_comparison(1, "Fashion-MNIST and Marine-tree", "fashion_mnist", "marine_tree")
TABLE2 = _declare_comparison(2, "CIFAR-10 and CIFAR-100", "cifar10", "cifar100")
TABLE3 = _declare_comparison(3, "CUB-200-2011 and Stanford Cars", "cub200", "stanford_cars")

TABLE4 = Study(
    "ht_capsnet",
    4,
    "depth of the taxonomy",
    [Row("marine_tree", "HT-CapsNet", "ht_capsnet", variant=f"levels={n}", depth=n) for n in range(2, 6)],
    LEVELS,
    quick_images=3000,
    quick_epochs=6,
)

TABLE5 = Study(
    "ht_capsnet",
    5,
    "cost of routing, by iterations R",
    [
        Row(dataset, model, MODELS[model], {**_TIMED, "routing_iterations": r}, variant=f"R={r}", depth=3)
        for dataset in ("fashion_mnist", "marine_tree", "cifar10", "cifar100", "cub200", "stanford_cars")
        for r in range(2, 6)
        for model in ("HT-CapsNet", "HD-CapsNet")
    ],
    {
        "mflops": "MFLOPs",
        "mflops_change_pct": "+%",
        "epoch_time_s": "Epoch, s",
        "epoch_time_change_pct": "+%",
        "sample_time_ms": "Sample, ms",
        "sample_time_change_pct": "+%",
        "latency_ms": "Latency, ms",
        "latency_change_pct": "+%",
        "throughput_per_s": "Images/s",
        "throughput_change_pct": "+%",
    },
    quick_images=64,
    quick_epochs=3,
    timed=True,
    baseline="HD-CapsNet",
    notes=(
        "+% is the change from plain routing. The paper does not name that model; ours is HD-CapsNet with "
        "the same backbone, capsule sizes and R.",
        f"An epoch is {TIMED_BATCHES} batches of 32. Published times are from an A100, and published MFLOPs "
        "from a formula that the authors' code does not reproduce.",
    ),
)
