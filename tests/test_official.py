import os
import pickle
import shutil
import struct
from functools import partial

import numpy as np
import official_layouts as layouts
import pytest

from hier_zoo.data import official
from hier_zoo.data.official import download, load_official, local
from hier_zoo.errors import InputError
from hier_zoo.taxonomy import Taxonomy
from hier_zoo.taxonomy.names import fold_name

pytestmark = pytest.mark.filterwarnings("ignore:This copy of")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    def refuse(name, folder):
        raise download.DownloadFailed("offline")

    monkeypatch.setattr(download, "download_files", refuse)
    monkeypatch.setattr(official, "DEBIAN_FASHION_MNIST", tmp_path_factory.getbasetemp() / "absent")
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))


def assert_holds(data, splits):
    for split, (images, labels) in zip((data.train, data.test), splits, strict=True):
        assert np.array_equal(split.labels, data.taxonomy.leaf_paths[labels])
        if split.images.shape == images.shape:
            assert np.array_equal(split.images[:], images)
        assert np.allclose(split.images[:].mean(axis=(1, 2, 3)), labels + 3, atol=0.45)


def test_sample_is_balanced_and_small():
    data = load_official("fashion_mnist_sample")
    assert data.input_shape == (28, 28, 1)
    assert np.bincount(data.train.labels[:, -1]).tolist() == [500] * 10
    assert np.bincount(data.test.labels[:, -1]).tolist() == [100] * 10


LAYOUTS = [
    ("fashion_mnist", layouts.fashion_mnist),
    ("fashion_mnist", partial(layouts.fashion_mnist, gzipped=False)),
    ("cifar10", partial(layouts.cifar, classes=10)),
    ("cifar10", partial(layouts.cifar, classes=10, kind="python")),
    ("cifar100", partial(layouts.cifar, classes=100)),
    ("cifar100", partial(layouts.cifar, classes=100, kind="python")),
    ("cub200", layouts.cub200),
    ("stanford_cars", layouts.stanford_cars),
    ("stanford_cars", partial(layouts.stanford_cars, joined=True)),
    ("marine_tree", layouts.marine_tree),
]


@pytest.mark.parametrize(("name", "write"), LAYOUTS)
def test_official_layouts_read_alike_by_folder_by_file_and_unpacked(tmp_path, name, write):
    splits = write(tmp_path)
    files = sorted(tmp_path.iterdir())
    for path in (tmp_path, files[0], files[-1]):
        assert_holds(load_official(name, path), splits)
    for file in files:
        if file.name.endswith((".tgz", ".tar.gz", ".zip")):
            shutil.unpack_archive(file, tmp_path / file.name.split(".")[0])
            file.unlink()
    assert_holds(load_official(name, tmp_path), splits)


def test_one_folder_serves_every_dataset(tmp_path):
    layouts.everything(tmp_path)
    for name in official.NAMES[:-1]:
        data = load_official(name, tmp_path)
        assert (data.name, data.input_shape) == (name, official.CATALOG[name].shape)
    assert data.taxonomy.leaves == layouts.MARINE_PATHS


@pytest.mark.parametrize(
    ("name", "folders"),
    [
        ("fashion_mnist", {"T-shirt_top": 0, "ANKLE BOOT": 9}),
        ("cub200", {"001.Black_footed_Albatross": 0, "003.Sooty_Albatross": 2}),
        ("stanford_cars", {"HUMMER H2 SUT Crew Cab 2009": 124, "Ram C-V Cargo Van Minivan 2012": 173}),
        ("cifar10", {str(label): label for label in range(10)}),
    ],
)
def test_folders_by_class(tmp_path, name, folders):
    for split in ("Train", "test"):
        for folder, label in folders.items():
            image = np.full((8, 8), label, np.uint8)
            layouts.write(tmp_path / split / folder / "a.png", layouts.picture(image))
        layouts.write(tmp_path / split / ".ipynb_checkpoints" / "a.png", "")
    with pytest.warns(UserWarning, match="the official one has"):
        data = load_official(name, tmp_path)
    assert sorted(data.test.labels[:, -1]) == sorted(folders.values())
    assert np.array_equal(data.test.images[:][:, 0, 0, 0], data.test.labels[:, -1])


@pytest.mark.parametrize("name", ["cifar100", "cub200", "stanford_cars", "fashion_mnist"])
def test_every_class_has_a_folder_name_of_its_own(name):
    taxonomy = Taxonomy.builtin(name)
    assert len({fold_name(path[-1], punctuation=True) for path in taxonomy.leaves}) == taxonomy.num_leaves


def test_other_data_is_not_taken_for_the_dataset(tmp_path):
    for split in ("train", "test"):
        layouts.write(tmp_path / split / "airplane" / "a.png", "")
    with pytest.raises(InputError, match="not its classes: airplane"):
        load_official("cifar100", tmp_path)
    layouts.cifar(tmp_path / "ten", 10)
    with pytest.raises(InputError, match="cifar-100-binary.tar.gz"):
        load_official("cifar100", tmp_path / "ten" / "cifar-10-binary.tar.gz")


def test_mnist_is_not_taken_for_fashion_mnist(tmp_path):
    layouts.fashion_mnist(tmp_path, gzipped=False)
    digits = np.random.default_rng(0).integers(0, 10, 60_000, np.uint8)
    layouts.write(tmp_path / "train-labels-idx1-ubyte", struct.pack(">2I", 2049, 60_000) + digits.tobytes())
    with pytest.raises(InputError, match="MNIST's digits"):
        load_official("fashion_mnist", tmp_path)


def test_image_size(tmp_path):
    splits = layouts.cifar(tmp_path, 10)
    data = load_official("cifar10", tmp_path, image_size=(40, 48))
    assert data.input_shape == (40, 48, 3)
    assert_holds(data, splits)
    assert load_official("fashion_mnist_sample", image_size=32).input_shape == (32, 32, 1)


def test_a_replaced_archive_is_read_anew_and_its_old_files_go(tmp_path):
    layouts.cub200(tmp_path)
    load_official("cub200", tmp_path)
    splits = layouts.cub200(tmp_path, train=8)
    assert_holds(load_official("cub200", tmp_path), splits)
    assert len(list(local.cache_folder().rglob("images.txt"))) == 1


@pytest.mark.parametrize(("name", "write"), LAYOUTS)
def test_a_file_cut_short_is_named(tmp_path, name, write):
    write(tmp_path)
    file = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(InputError, match=file.name):
        load_official(name, tmp_path)


def test_a_pickle_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for split in ("train", "test"):
        layouts.write(tmp_path / split, pickle.dumps(MakesFolder()))
    with pytest.raises(InputError, match="not the official file"):
        load_official("cifar100", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_archives_stay_in_their_folder_and_below_the_limit(tmp_path, monkeypatch):
    layouts.pack(tmp_path / "a.tgz", {"../outside": "x"})
    with pytest.raises(InputError, match="would land outside"):
        load_official("cub200", tmp_path / "a.tgz")
    monkeypatch.setattr(local, "MAX_UNPACKED_BYTES", 100)
    layouts.cub200(tmp_path)
    with pytest.raises(InputError, match="more than the limit"):
        load_official("cub200", tmp_path)


@pytest.mark.parametrize(("name", "wanted"), [("cifar10", "cifar-10-binary"), ("marine_tree", "labels_comb")])
def test_missing_data_says_what_to_put_where(tmp_path, name, wanted):
    for path in (None, tmp_path, tmp_path / "typo"):
        with pytest.raises(InputError, match=f"(?s){wanted}.*DATA=.*fashion_mnist_sample"):
            load_official(name, path)
