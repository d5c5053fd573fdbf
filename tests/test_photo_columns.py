"""The columns of a table that say where a photo is, and in which split."""

import pandas as pd
import pytest
from photo_files import labels_by_file, write_photo

from hier_zoo import InputError, load_dataset

TRAIN_AND_TEST = ["train", "train", "test", "test"]
ALL_THREE = ["train", "train", "validation", "test"]


@pytest.fixture
def load(tmp_path):
    def load(columns, **options):
        """Each cell stands for two photos, one of each class."""
        files = [write_photo(tmp_path / f"{n}.png").name for n in range(8)]
        table = pd.DataFrame({"file": files, "class": ["owl", "fox"] * 4})
        for heading, cells in columns.items():
            table[heading] = [cell for cell in cells for _ in range(2)]
        table.to_csv(tmp_path / "table.csv", index=False)
        found = labels_by_file(load_dataset(tmp_path / "table.csv", **options), tmp_path)
        return [found[file] for file in files[::2]]

    return load


@pytest.mark.parametrize(
    ("columns", "parts"),
    [
        ({"set": ["", "", "test", "Test"]}, TRAIN_AND_TEST),
        ({"set": ["train_set", "train_set", "test_set", "test_set"]}, TRAIN_AND_TEST),
        ({"anything": ["TrainingPhotos", "train", "val", "held-out"]}, ALL_THREE),
        ({"Usage": ["Training", "Training", "PublicTest", "PrivateTest"]}, TRAIN_AND_TEST),
        ({"is_train": ["Y", "y", "N", "n"]}, TRAIN_AND_TEST),
        ({"is_train": [1.0, 1.0, 0.0, 0.0]}, TRAIN_AND_TEST),
        ({"use for training": ["1,0", "1E+00", "0", "0.00"]}, TRAIN_AND_TEST),
        ({"is_test_v2": ["no", "no", "yes", "yes"]}, TRAIN_AND_TEST),
        ({"is_training_image": [1, 1, 0, 0]}, TRAIN_AND_TEST),
        ({"train": ["TRUE", "TRUE", "FALSE", "FALSE"]}, TRAIN_AND_TEST),
        ({"Test?": ["", "", "x", "x"]}, TRAIN_AND_TEST),
        ({"train": [1, 1, 0, 0], "val": [0, 0, 1, 0], "test": [0, 0, 0, 1]}, ALL_THREE),
        ({"isVal": ["", "no", "yes", "no"], "isTest": ["", "no", "no", "yes"]}, ALL_THREE),
        ({"set": TRAIN_AND_TEST, "is_test": [0, 0, 1, 1]}, TRAIN_AND_TEST),
        ({"split": ALL_THREE, "old": TRAIN_AND_TEST}, ALL_THREE),
    ],
)
def test_a_split_is_read_and_is_no_level(load, columns, parts):
    assert load(columns) == [(part, "owl") for part in parts]


@pytest.mark.parametrize(
    "columns",
    [
        {"vehicle": ["train", "bus", "tram", "train"]},
        {"status": ["valid", "valid", "", "valid"]},
        {"set": ["Castle", "Space", "Space", "City"]},
        {"test": ["positive", "negative", "negative", "positive"]},
        {"item": ["test tube", "flask", "flask", "train set"]},
        {"split": ["test"] * 4},
    ],
)
def test_other_columns_divide_nothing(load, columns):
    assert load(columns, label_column="class", test=0) == [("train", "owl")] * 4


@pytest.mark.parametrize(
    ("columns", "message", "advised"),
    [
        ({"note": ["", "", "test", "test"]}, "split_column='note'", "note"),
        ({"valid": [0, 0, 1, 1]}, "split_column='valid'", "valid"),
        ({"a": TRAIN_AND_TEST, "b": ALL_THREE}, "any of 'a', 'b'.*--split-column", "a"),
        ({"train": [1, 1, 0, 0], "test": [1, 0, 1, 1]}, "row 2 needs a yes.*--split-column", "train"),
    ],
)
def test_a_doubtful_column_is_refused_and_the_advice_works(load, columns, message, advised):
    with pytest.raises(InputError, match=message):
        load(columns, label_column="class")
    found = load(columns, label_column="class", split_column=advised)
    assert [part == "train" for part, _ in found] == [True, True, False, False]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"set": ["fit", "fit", "test", "test"]}, r"'fit' \(row 2\)"),
        ({"stage": ["learn", "learn", "test", "test"]}, r"'learn' \(row 2\)"),
        ({"split": [0, 0, 1, 2]}, r"'0' \(row 2\)"),
        ({"is_train": [1, 1, 0, "?"]}, r"'\?' \(row 8\)"),
        ({"is_train": [1, 1, 0, ""]}, r"'' \(row 8\)"),
    ],
)
def test_a_cell_that_names_no_split_is_refused(load, columns, message):
    with pytest.raises(InputError, match=message):
        load(columns)


def test_a_class_may_be_called_test(load):
    columns = {"kind": ["control", "control", "test", "test"]}
    with pytest.raises(InputError, match="--label-column"):
        load(columns)
    assert load(columns, label_column="kind", test=0) == [("train", kind) for kind in columns["kind"]]


@pytest.mark.parametrize(
    ("folders", "parts"),
    [
        (["train", "val", "test"], ["train", "validation", "test"]),
        (["test/images", "test/more", "test/test_images"], ["train", "train", "test"]),
        (["owl", "valid", "test tube"], ["train", "train", "train"]),
    ],
)
def test_without_a_split_column_the_photos_folders_give_the_split(tmp_path, folders, parts):
    rows = [(f"{folder}/{name}.png", name) for folder in folders for name in ("owl", "valid")]
    for file, _ in rows:
        write_photo(tmp_path / file)
    pd.DataFrame(rows, columns=["file", "class"]).to_csv(tmp_path / "table.csv", index=False)
    found = labels_by_file(
        load_dataset(tmp_path / "table.csv", test=None if "test" in parts else 0), tmp_path
    )
    assert [found[file][0] for file, _ in rows[::2]] == parts


def load_addresses(root, addresses):
    rows = [f"{address},{'Owl' if 'owls' in address else 'Fox'}" for address in addresses]
    (root / "export.csv").write_text("\n".join(["image,label", *rows]))
    return labels_by_file(load_dataset(root / "export.csv", test=0), root)


@pytest.mark.parametrize("folder", ["", "downloads/"])
@pytest.mark.parametrize(
    "address",
    ["http://photos.invalid/{}", "https://photos.invalid/a/b/{}?w=800#top", "s3://bucket/{}", "/mnt/{}"],
)
def test_addresses_are_found_by_their_ending(tmp_path, folder, address):
    names = [f"{kind}/{n}.jpg" for kind in ("owls", "red foxes") for n in range(3)]
    wanted = {folder + name: ("train", "Owl" if "owls" in name else "Fox") for name in names}
    for file in wanted:
        write_photo(tmp_path / file)
    escaped = [name.replace(" ", "%20") if "://" in address else name for name in names]
    assert load_addresses(tmp_path, map(address.format, escaped)) == wanted


def test_an_address_is_not_given_a_namesake(tmp_path):
    for file in ("owls/0.jpg", "foxes/0.jpg", "foxes/1.jpg"):
        write_photo(tmp_path / file)
    addresses = [f"http://photos.invalid/{name}" for name in ("owls/0.jpg", "foxes/0.jpg", "owls/1.jpg")]
    with pytest.raises(InputError, match="1 of 3 .*\n *http://photos.invalid/owls/1.jpg: .*not downloaded"):
        load_addresses(tmp_path, addresses)
    write_photo(tmp_path / "flat/0.jpg")
    with pytest.raises(InputError, match="2 of 2 images cannot be read"):
        load_addresses(tmp_path / "flat", addresses[:2])
