"""Imports run one way, in the order of the table in docs/api.md. Those inside functions count too."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from small_models import run_python

import hier_zoo

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "hier_zoo"
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}
SOURCES = {module: file.read_text(encoding="utf-8") for module, file in MODULES.items()}


def resolve(dotted):
    """The module that defines a dotted name, which may be one of `hier_zoo`'s own."""
    name = dotted.removeprefix("hier_zoo.")
    if name in hier_zoo._HOMES:
        return f"hier_zoo.{hier_zoo._HOMES[name]}"
    return dotted if dotted in MODULES else dotted.rpartition(".")[0]


def imports(source):
    dotted = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            dotted |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            dotted |= {alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "hier_zoo":
            dotted.add(ast.unparse(node))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            dotted.add(str(getattr(node.args[0], "value", "")))
    return {resolve(name) for name in dotted} & MODULES.keys() - {"hier_zoo"}


@pytest.mark.parametrize(
    "source",
    [
        "import hier_zoo\ndef f(): hier_zoo.load('run')",
        "def f():\n    from hier_zoo import load",
        "from hier_zoo import runs",
        "import_module('hier_zoo.runs')",
    ],
)
def test_every_way_of_importing_is_seen(source):
    assert imports(source) == {"hier_zoo.runs"}


def test_no_imports_form_a_circle():
    graph = {module: imports(source) for module, source in SOURCES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_each_part_imports_only_from_those_before_it():
    table = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").partition("## Layout")[2]
    cells = re.findall(r"(?m)^\| (`.*?) \|", table.partition("\n#")[0])
    order = re.findall(r"`(\w+)/?`", " ".join(cells))
    for module in MODULES.keys() - {"hier_zoo", "hier_zoo.__main__"}:
        for imported in imports(SOURCES[module]):
            assert order.index(imported.split(".")[1]) <= order.index(module.split(".")[1]), (
                module,
                imported,
            )


def test_few_files_lie_at_the_top():
    assert len([file for file in PACKAGE.iterdir() if file.is_file()]) <= 14


def test_only_the_runtime_asks_for_the_backend():
    asking = re.compile(
        r"keras\.(backend|config)\.backend\(|^\s*(import|from) (tensorflow|jax)\b", re.MULTILINE
    )
    found = {module for module, source in SOURCES.items() if asking.search(source)}
    # A SavedModel is written with TensorFlow, whatever the backend.
    assert found and {module.split(".")[1] for module in found} <= {"_runtime", "serving"}


def test_every_dotted_path_of_the_manual_works_after_a_bare_import():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    paths = set(re.findall(r"\bhier_zoo(?:\.\w+)+", text))
    for module, names in re.findall(r"from (hier_zoo[\w.]*) import ([\w, ]+)", text):
        paths |= {f"{module}.{name.strip()}" for name in names.split(",")}
    released = "calibration.fit_calibration decoding.answer backbones.Trunk sheets.read_sheet"
    released += " data.splits.class_weights data.splits.stratified_folds objectives.Objective"
    paths |= {f"hier_zoo.{path}" for path in released.split()}
    code = "import sys, hier_zoo; print(len([eval(path) for path in sys.argv[1:]]))"
    assert run_python(code, *sorted(paths)) == len(paths)
