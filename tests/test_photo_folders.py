import shutil

import numpy as np
import pytest
from advice import follow_refusal, read_first_advice
from photo_files import labels_by_file, noise, write_folders, write_photo

from hier_zoo import InputError, Taxonomy, load_dataset

SHOP = Taxonomy.from_paths(
    [("Men", "Shoes"), ("Men", "Ties"), ("Women", "Shoes"), ("Women", "Tops/Tees"), ("Belts", "Belts")]
    + [("Belts", "Größe"), ("Belts", "3 Holes"), ("Belts", "<b>"), ("Belts", "007")]
)


def folder_labels(root, **options):
    labelled = labels_by_file(load_dataset(root, **options), root)
    return {file.rpartition("/")[0]: label for file, (_, label) in labelled.items()}


def test_nested_folders_are_the_tree(tmp_path):
    folders = ["animal", "animal/pet/cat", "animal/pet/NA", "animal/frog", "=1+1/cat", "<b>"]
    files = write_folders(tmp_path, folders)
    before = [(file.read_bytes(), file.stat().st_mtime_ns) for file in files], sorted(tmp_path.rglob("*"))
    data = load_dataset(tmp_path, levels=["kingdom", "sous groupe", "espèce"])
    assert data.taxonomy.level_names == ["kingdom", "sous groupe", "espèce"] and data.taxonomy.num_leaves == 5
    assert folder_labels(tmp_path) == {folder: folder.replace("/", " > ") for folder in folders}
    assert len(data.train) + len(data.test) == 30
    for split in (data.train, data.test):
        assert np.array_equal(split.images[:], [noise(file) for file in split.files])
    assert before == (
        [(file.read_bytes(), file.stat().st_mtime_ns) for file in files],
        sorted(tmp_path.rglob("*")),
    )
    assert list(load_dataset(tmp_path).test.files) == list(data.test.files)
    assert list(load_dataset(tmp_path, seed=1).test.files) != list(data.test.files)


def test_folder_names_match_as_people_spell_them(tmp_path):
    wanted = {
        "TIES": "Men > Ties",
        "012.Ties": "Men > Ties",
        "ties/spring 2024": "Men > Ties",
        "from Ann/ties": "Men > Ties",
        "tops_tees": "Women > Tops/Tees",
        "Tops-Tees": "Women > Tops/Tees",
        "men/shoes": "Men > Shoes",
        "Women": "Women",
        "Belts": "Belts > Belts",
        "Gro\u0308ße": "Belts > Größe",
        "3_holes": "Belts > 3 Holes",
        "<b>": "Belts > <b>",
        "007": "Belts > 007",
    }
    write_folders(tmp_path, wanted, 2)
    assert folder_labels(tmp_path, taxonomy=SHOP) == wanted


def test_a_folder_with_class_folders_in_it_is_the_inner_node(tmp_path):
    write_folders(tmp_path, ["Belts", "Belts/Belts"], 2)
    assert folder_labels(tmp_path, taxonomy=SHOP) == {"Belts": "Belts", "Belts/Belts": "Belts > Belts"}


def test_every_unmatched_folder_is_listed(tmp_path):
    others = [f"other{n}" for n in range(25)]
    write_folders(tmp_path, ["Shoes", "Tiez", "Men/Shoos", "Women/Ties", "5 Holes", *others], 1)
    with pytest.raises(InputError) as caught:
        load_dataset(tmp_path, taxonomy=SHOP)
    for text in [
        "'Shoes' is ambiguous; it could be 'Men > Shoes' or 'Women > Shoes'",
        "'Tiez' is not in the taxonomy; the nearest is 'Ties'",
        "'Shoos' is not in the taxonomy; the nearest is 'Shoes'",
        "'Ties' is not under 'Women'",
        "'5 Holes' is not in",
        *others,
    ]:
        assert text in str(caught.value)


def test_a_class_with_two_parents(tmp_path):
    graph = Taxonomy.from_paths(
        [("toy", "teddy"), ("bear", "teddy"), ("bear", "panda")], several_parents=True
    )
    write_folders(tmp_path, ["teddy", "bear/teddy"], 3)
    assert folder_labels(tmp_path, taxonomy=graph, test=0) == {"teddy": "teddy", "bear/teddy": "bear > teddy"}


@pytest.mark.parametrize(
    "layout",
    [
        {"Train/{}": "train", "TEST/{}": "test", "val/{}": "validation"},
        {"training_set/{}": "train", "test_set/{}": "test"},
        {"data/train/{}": "train", "data/valid/{}": "validation"},
        {"seg_train/seg_train/{}": "train", "seg_test/seg_test/{}": "test"},
        {"train_data/{}": "train", "Test Images/{}": "test"},
        {"{}/train": "train", "{}/test": "test"},
        {"{}": "train", "test/{}": "test"},
        {"images/{}": "train", "test_images/{}": "test"},
        {"data/{}": "train", "test/{}": "test", "valSet/{}": "validation"},
        {"all/birds/{}": "train", "all/birds_test/{}": "test"},
        {"{}": "train", "test_set/{}": "test"},
        {"{}": "train", "Held-out/{}": "test"},
        {"{}": "train", "{}/test": "test"},
        {"TrainingPhotos/{}": "train", "TestPhotos/{}": "test"},
        {"trainingphotos/{}": "train", "testphotos/{}": "test"},
        {"train2017/{}": "train", "val2017/{}": "validation"},
        {"train/{}": "train", "train/{}/val": "validation", "test/{}": "test"},
        {"train_val/{}": "train", "final test/{}": "test"},
    ],
)
def test_existing_splits_are_respected(tmp_path, layout):
    wanted = {form.format(name): (part, name) for form, part in layout.items() for name in ("bus", "tram")}
    write_folders(tmp_path, wanted)
    found = labels_by_file(load_dataset(tmp_path), tmp_path)
    assert found == {f"{folder}/{n}.png": label for folder, label in wanted.items() for n in range(5)}


@pytest.mark.parametrize(
    "folders",
    [["bus", "train", "test tube"], ["valid", "invalid"], ["car/van", "train/steam"], ["Testudo", "contest"]],
)
def test_train_may_be_a_class(tmp_path, folders):
    write_folders(tmp_path, folders)
    assert folder_labels(tmp_path) == {folder: folder.replace("/", " > ") for folder in folders}


@pytest.mark.parametrize(
    ("folders", "doubtful"),
    [
        (["bus", "train", "test"], "test"),
        (["cat", "dog", "test_images"], "test_images"),
        (["cat_train", "cat_test", "dog_train", "dog_test"], "cat_test"),
        (["cat_train/images", "cat_test/images", "dog_train/images", "dog_test/images"], "cat_test"),
        (["cat", "cat_test"], "cat_test"),
        (["cat/day", "dog/day", "test/day"], "test"),
        (["flask/clean", "test tube/clean"], "test tube"),
        (["valid/cat", "invalid/cat"], "valid"),
        (["data/cat", "test/dog"], "test"),
        (["cat/train", "cat/test", "cat/kitten"], "cat/test"),
    ],
)
def test_a_folder_that_may_be_a_split_or_a_class_is_refused(tmp_path, folders, doubtful):
    write_folders(tmp_path, folders)
    with pytest.raises(InputError, match=f"{tmp_path / doubtful} may be a split or a class.*--taxonomy"):
        load_dataset(tmp_path)
    taxonomy = Taxonomy.from_paths([folder.split("/") for folder in folders])
    assert folder_labels(tmp_path, taxonomy=taxonomy) == {path: path.replace("/", " > ") for path in folders}


def test_a_class_may_lack_its_test_folder(tmp_path):
    write_folders(tmp_path, ["cat/train", "cat/test", "dog/train"])
    data = load_dataset(tmp_path)
    assert data.taxonomy.leaves == [("cat",), ("dog",)] and (len(data.train), len(data.test)) == (10, 5)


def test_train_may_be_a_split_and_a_class(tmp_path):
    write_folders(tmp_path, ["train/train", "train/Red Bus", "test/train", "test/red_bus"])
    assert load_dataset(tmp_path).taxonomy.leaves == [("Red Bus",), ("train",)]


def test_unlabelled_photos_are_named_and_left_out(tmp_path):
    write_folders(tmp_path, ["train/A", "train/a", "test", "unsorted", "."])
    with pytest.warns(UserWarning, match=r"left out \(15\)"):
        data = load_dataset(tmp_path)
    assert (len(data.train) + len(data.test), data.taxonomy.num_leaves) == (10, 2)


def test_unreadable_files_are_all_named_and_can_be_skipped(tmp_path):
    files = write_folders(tmp_path, ["a", "b"], 20)
    for file in files[5:35]:
        file.write_text("broken")
    with pytest.raises(InputError, match="--skip-unreadable") as caught:
        load_dataset(tmp_path)
    assert all(str(file) in str(caught.value) for file in files[5:35])
    with pytest.warns(UserWarning, match="30 of 40"):
        data = load_dataset(tmp_path, skip_unreadable=True)
    assert {file[0] == label for file, (_, label) in labels_by_file(data, tmp_path).items()} == {True}
    assert np.array_equal(data.train.images[:], [noise(file) for file in data.train.files])


def test_copies_stay_together(tmp_path):
    for file in write_folders(tmp_path, ["a", "b"], 30):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    parts = labels_by_file(load_dataset(tmp_path).with_validation(0.25), tmp_path)
    assert len(set(parts.values())) == 6
    assert all(parts[file] == parts[file.replace(" copy", "")] for file in parts)


def test_flaws_of_a_given_split_are_reported(tmp_path):
    first, *_ = write_folders(tmp_path, ["train/a", "test/a", "test/b"])
    shutil.copy(first, tmp_path / "test/a/copy.png")
    with pytest.warns(UserWarning) as caught:
        assert len(load_dataset(tmp_path).test) == 11
    copies, unseen = (str(warning.message) for warning in caught)
    assert "copy.png" in copies and unseen.endswith("none to train on (1): b")


def test_image_size(tmp_path):
    write_folders(tmp_path, ["a", "b"], size=(12, 10))
    assert load_dataset(tmp_path).input_shape == (12, 10, 3)
    assert load_dataset(tmp_path, image_size=(6, 7, 1)).input_shape == (6, 7, 1)
    assert load_dataset(tmp_path, largest_side=11).input_shape == (11, 11, 3)
    write_photo(tmp_path / "a/other.png")
    assert load_dataset(tmp_path).input_shape == (224, 224, 3)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("cifar-10", {}, "Did you mean 'cifar10'"),
        ("cifar10", {"group_column": "site"}, "does not apply to the built-in"),
        ("photos/a", {}, "not in class folders"),
        ("photos/a/0.png", {}, "not a table"),
        ("empty", {}, "no images"),
        ("photos", {"image_size": 100_000}, "1 to 4096"),
        ("photos", {"test": 20}, "fraction"),
        ("photos", {"group_column": "site"}, r"\(--group-column\) does not apply to a folder"),
    ],
)
def test_wrong_sources_and_options(tmp_path, monkeypatch, source, options, message):
    write_folders(tmp_path, ["photos/a", "photos/b"], 1)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        load_dataset(source, **options)


def test_a_class_without_photos_is_named(tmp_path):
    write_folders(tmp_path / "photos", ["owl", "crow", "fox", "bird"])
    (tmp_path / "tree.csv").write_text("group,kind\nbird,owl\nbird,crow\nbird,wren\nmammal,fox\n")
    data = load_dataset(tmp_path / "photos", taxonomy=tmp_path / "tree.csv")
    assert data.leaves_without_images == [("bird", "wren")]
    assert str(data).endswith("Classes without training images (1): bird > wren")
    assert "without" not in str(load_dataset(tmp_path / "photos"))


def test_a_held_out_folder_that_is_filed_differently_joins_its_class_on_request(tmp_path):
    write_folders(tmp_path, ["train/Veg/Cep", "train/Veg/Leek", "val/Veg/Cep", "test/Veg/Leek"], 2)
    write_folders(tmp_path, ["test/Veg/Mushroom/cep"], 5)
    with pytest.warns(UserWarning) as caught:
        assert folder_labels(tmp_path)["test/Veg/Mushroom/cep"] == "Veg > Mushroom > cep"
    message = str(caught[0].message)
    assert "'Veg > Mushroom > cep' beside 'Veg > Cep'" in message
    with pytest.warns(UserWarning, match="'Veg > Mushroom > cep' as 'Veg > Cep'"):
        data = load_dataset(tmp_path, **read_first_advice(message))
    assert list(data.taxonomy.leaves) == [("Veg", "Cep"), ("Veg", "Leek")]
    assert labels_by_file(data, tmp_path)["test/Veg/Mushroom/cep/0.png"] == ("test", "Veg > Cep")


def test_folders_follow_every_conflict_policy(tmp_path):
    write_folders(tmp_path, ["Men/Shoes", "Women/Shoes", "Men/Ties"], 2)
    data = follow_refusal(
        lambda on_conflict="majority": load_dataset(tmp_path, on_conflict=on_conflict),
        "No folder has a majority",
    )
    assert data.taxonomy.classes["level2"] == ["Shoes", "Ties", "Shoes"]
    shared = load_dataset(tmp_path, on_conflict="several_parents")
    assert shared.taxonomy.classes["level2"] == ["Shoes", "Ties"]
    assert labels_by_file(shared, tmp_path)["Women/Shoes/0.png"][1] == "Women > Shoes"
    write_photo(tmp_path / "Women/Shoes/2.png")
    with pytest.warns(UserWarning, match="by majority"):
        assert folder_labels(tmp_path, on_conflict="majority")["Men/Shoes"] == "Women > Shoes"
    with pytest.raises(InputError, match="Did you mean 'majority'"):
        load_dataset(tmp_path, on_conflict="majorty")
