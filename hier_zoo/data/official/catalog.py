"""What is known of each dataset before any of it is read."""

from dataclasses import dataclass

SAMPLE = "fashion_mnist_sample"


@dataclass(frozen=True)
class Facts:
    """`shape` is the papers' input. `archives` are the names of the packed files in a local copy."""

    title: str
    shape: tuple[int, int, int]
    train: int
    test: int
    contents: str = ""
    origin: str = ""
    archives: tuple[str, ...] = ()


CATALOG = {
    "fashion_mnist": Facts(
        "Fashion-MNIST",
        (28, 28, 1),
        60_000,
        10_000,
        "the four idx files, such as train-images-idx3-ubyte.gz",
        "https://github.com/zalandoresearch/fashion-mnist or Debian's dataset-fashion-mnist",
    ),
    "cifar10": Facts(
        "CIFAR-10",
        (32, 32, 3),
        50_000,
        10_000,
        "cifar-10-binary.tar.gz or cifar-10-python.tar.gz",
        "https://www.cs.toronto.edu/~kriz/cifar.html",
        ("cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"),
    ),
    "cifar100": Facts(
        "CIFAR-100",
        (32, 32, 3),
        50_000,
        10_000,
        "cifar-100-binary.tar.gz or cifar-100-python.tar.gz",
        "https://www.cs.toronto.edu/~kriz/cifar.html",
        ("cifar-100-binary.tar.gz", "cifar-100-python.tar.gz"),
    ),
    "cub200": Facts(
        "CUB-200-2011",
        (64, 64, 3),
        5_994,
        5_794,
        "CUB_200_2011.tgz",
        "https://data.caltech.edu/records/65de6-vp158",
        ("CUB_200_2011.tgz",),
    ),
    "stanford_cars": Facts(
        "Stanford Cars",
        (64, 64, 3),
        8_144,
        8_041,
        "cars_train.tgz, cars_test.tgz, car_devkit.tgz and cars_test_annos_withlabels.mat "
        "(or car_ims.tgz and cars_annos.mat)",
        "a mirror, as Stanford's own address is reported dead",
        ("cars_train.tgz", "cars_test.tgz", "car_devkit.tgz", "car_ims.tgz"),
    ),
    "marine_tree": Facts(
        "Marine-tree",
        (64, 64, 3),
        134_387,
        26_798,
        "marine_images.zip, train_labels_comb.csv and test_labels_comb.csv",
        "the folder linked at https://github.com/tboone91/Marine-tree",
        ("marine_images.zip",),
    ),
    SAMPLE: Facts("the Fashion-MNIST sample", (28, 28, 1), 5_000, 1_000),
}
