"""The splits that we make: a photo's side depends on that photo alone, and its copies share the side."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hier_zoo import Dataset, Taxonomy, load_dataset
from hier_zoo.data import splits

TREE = Taxonomy.from_paths([("cat",), ("dog",), ("fox",)])


def write_scene(path, number, side=48, **options):
    """A smooth picture with some grain, as a camera gives."""
    generator = np.random.default_rng(number)
    coarse = Image.fromarray(generator.integers(20, 236, (5, 5, 3), np.uint8)).resize((48, 48))
    grainy = np.clip(np.asarray(coarse) + generator.normal(0, 4, (48, 48, 3)), 0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(grainy).resize((side, side)).save(path, **options)
    return path


def write_scenes(root, numbers, suffix=".png", **options):
    return [write_scene(root / "ab"[n % 2] / f"{n}{suffix}", n, **options) for n in numbers]


def list_parts(data):
    return {part: getattr(data, part) for part in ("train", "validation", "test") if getattr(data, part)}


def find_sides(source, **options):
    data = load_dataset(source, **options).with_validation(0.2)
    return {Path(file).name: part for part, split in list_parts(data).items() for file in split.files}


@pytest.mark.parametrize("seed", range(3))
def test_adding_and_removing_photos_moves_none(tmp_path, seed):
    files = write_scenes(tmp_path, range(40))
    sides = find_sides(tmp_path, seed=seed)
    assert set(sides.values()) == {"train", "validation", "test"}
    for added in ([100], range(1000, 1020)):
        write_scenes(tmp_path, added)
        assert sides.items() < find_sides(tmp_path, seed=seed).items()
    for file in np.random.default_rng(seed).choice(files, 15, replace=False):
        file.unlink()
        del sides[file.name]
    assert sides.items() < find_sides(tmp_path, seed=seed).items()


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_any_selection_of_arrays_in_any_order_gives_each_image_the_same_side(seed, grouped):
    generator = np.random.default_rng(seed)
    images = generator.integers(0, 256, (400, 4, 4, 1), np.uint8)
    labels, groups = generator.integers(0, 3, 400), generator.integers(0, 100, 400)
    sides = {}
    for count in (400, 399, 200, 120):
        rows = generator.permutation(400)[:count]
        options = {"groups": groups[rows] if grouped else None, "test": 0.2, "validation": 0.2, "seed": seed}
        data = Dataset.from_arrays(images[rows], labels[rows], TREE, **options)
        assert sum(map(len, list_parts(data).values())) == count
        for part, split in list_parts(data).items():
            assert all(sides.setdefault(image.tobytes(), part) == part for image in split.images)
    assert 30 < list(sides.values()).count("test") < 140


@pytest.mark.parametrize("seed", range(30))
def test_tiny_classes_leave_their_lots_only_to_have_one_image_to_train_on(seed):
    generator = np.random.default_rng(seed)
    labels, lots = generator.integers(0, 30, 60), generator.random(60)
    held = splits.hold_out_by_lot(labels, lots, 0.4)
    assert (lots[held] < 0.4).all()
    for label in set(labels):
        trained = lots[(labels == label) & ~held]
        assert len(trained) == max(1, (lots[labels == label] >= 0.4).sum())


def test_a_rare_class_does_not_pull_its_site_into_training():
    """The site would go back to testing as soon as the class is seen elsewhere."""
    labels, sites = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    held = splits.hold_out_by_lot(labels, np.array([0.9, 0.9, 0.1, 0.1]), 0.2, sites)
    assert held.tolist() == [False, False, True, True]


def test_moving_relabelling_tagging_and_resizing_change_no_side(tmp_path):
    files = write_scenes(tmp_path / "old", range(60), ".jpg")
    sides = find_sides(tmp_path / "old")
    tags = Image.Exif()
    tags[270] = "checked"
    for number, file in enumerate(files):
        write_scene(tmp_path / "new" / "xyz"[number % 3] / file.name, number, exif=tags, comment="seen")
    assert find_sides(tmp_path / "new", image_size=20) == sides
    table = "file,class\n" + "".join(f"{file},{file.parent.name}\n" for file in reversed(files))
    (tmp_path / "table.csv").write_text(table)
    assert find_sides(tmp_path / "table.csv") == sides


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".jpg", {}), (" copy.jpg", {"quality": 50}), (".webp", {}), (" large.png", {"side": 96})],
)
def test_a_photo_saved_again_joins_its_original_and_takes_none_out_of_training(tmp_path, suffix, options):
    write_scenes(tmp_path, range(100))
    before = find_sides(tmp_path, image_size=32)
    write_scenes(tmp_path, range(70), suffix, **options)
    after = find_sides(tmp_path, image_size=32)
    assert all(after[f"{n}.png"] == after[f"{n}{suffix}"] for n in range(70))
    assert all(after[name] == "train" for name in before if before[name] == "train")
    assert all(after[f"{n}.png"] == before[f"{n}.png"] for n in range(70, 100))


def test_look_alikes_from_a_fixed_camera_are_not_one_photo(tmp_path):
    scene = np.asarray(Image.open(write_scene(tmp_path / "scene.png", 0)))
    (tmp_path / "photos/empty").mkdir(parents=True)
    for number in range(60):
        frame = np.clip(scene + np.random.default_rng(number).normal(0, 5, scene.shape), 0, 255)
        Image.fromarray(frame.astype(np.uint8)).save(tmp_path / f"photos/empty/{number}.png")
    assert load_dataset(tmp_path / "photos").train.groups is None


def test_a_given_split_names_its_near_copies(tmp_path):
    write_scenes(tmp_path / "train", range(10))
    write_scenes(tmp_path / "test", range(9, 14), ".jpg")
    with pytest.warns(UserWarning, match=r"in training.*\(1\): .*9\.jpg"):
        load_dataset(tmp_path)
    shutil.rmtree(tmp_path / "test/b")
    with np.testing.assert_no_warnings():
        load_dataset(tmp_path)
