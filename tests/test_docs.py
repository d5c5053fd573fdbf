"""Runs the examples of the README and the manual, each page in a folder of its own."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from tiny_transformers import serve_from_a_tiny_hub

import hier_zoo
from hier_zoo.cli import main
from hier_zoo.models import registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_DOWNLOAD = re.compile(r"""imagenet|(?:load_dataset\(['"]|train |/data/)(?:cifar|cub)""")
SPECIES = [("Corvidae", "crow"), ("Corvidae", "jay"), ("Troglodytidae", "wren")]


def examples(page):
    """Each Python statement and each call of the command."""
    for language, block in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8")):
        if language == "python":
            found = map(ast.unparse, ast.parse(block).body)
        else:
            found = (line for line in block.splitlines() if line.startswith("hier-zoo "))
        yield from ((block, example) for example in found if not NEEDS_A_DOWNLOAD.search(example))


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    """The files that the examples speak of."""
    folder, generator, rows = tmp_path_factory.mktemp("birds"), np.random.default_rng(0), []
    for number in range(36):
        family, species = SPECIES[number % 3]
        (file := folder / "photos" / species / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 80, (16, 16, 3), np.uint8) + np.uint8(number % 3 * 80)).save(
            file
        )
        rows.append((file.relative_to(folder), family, species, number // 6))
    (folder / "new_photos").mkdir()
    shutil.copy(file, folder / "new_photos" / "wren.jpg")
    shutil.copy(file, folder / "new_photos" / "apple.jpg")
    for family, species in SPECIES:
        shutil.copytree(folder / "photos" / species, folder / "groceries" / "birds" / family / species)
    pd.DataFrame(SPECIES, columns=["family", "species"]).to_excel(folder / "species.xlsx", index=False)
    pd.DataFrame(rows, columns=["file", "category", "type", "product"]).to_csv(
        folder / "products.csv", index=False
    )
    data = hier_zoo.load_dataset(folder / "photos", taxonomy=folder / "species.xlsx")
    run = hier_zoo.train("b_cnn", data, out=folder / "trained", width=0.06, epochs=1)
    return folder, data, run


def names_in_use(data):
    """What a page takes for granted."""
    import keras

    taxonomy, (images, labels) = data.taxonomy, (np.asarray(data.train.images), data.train.labels)
    backbone = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Conv2D(4, 3)])
    return {
        "__name__": "manual",
        "hier_zoo": hier_zoo,
        **{"data": data, "taxonomy": taxonomy, "my_model": backbone},
        **{"images": images, "labels": labels, "test_images": images[:3], "test_labels": labels[:3]},
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.stem)
def test_the_examples_run(page, birds, tmp_path, monkeypatch):
    folder, data, _ = birds
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))
    serve_from_a_tiny_hub(tmp_path / "hub", monkeypatch)
    text, names = page.read_text(encoding="utf-8"), names_in_use(data)
    for run in set(re.findall(r"runs/(?:birds|first)", text)):
        if not re.search(rf"""out[ ="]+{run}""", text):
            shutil.copytree("trained", run)
    for block, example in examples(page):
        if not example.startswith("hier-zoo "):
            exec(example, names)
            continue
        arguments = shlex.split(example, comments=True)[1:]
        if "--import" in arguments:
            Path(arguments[1]).touch()  # The page has already run that file's code.
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, (block, result.output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
