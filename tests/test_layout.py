"""Imports run one way, in the order of the table in docs/api.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "hier_zoo"
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}
# `Taxonomy.from_file` is the one way back up, and imports the readers when it is called.
CONVENIENCE = ("hier_zoo.taxonomy.tree", "hier_zoo.taxonomy.readers")


def imports(module):
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return {
        name for name in found if name in MODULES and name != "hier_zoo" and (module, name) != CONVENIENCE
    }


def test_no_imports_form_a_cycle():
    graph = {module: imports(module) for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_each_row_imports_only_from_the_rows_above():
    table = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").partition("## Layout")[2]
    cells = re.findall(r"(?m)^\| (`.*?) \|", table)
    rows = {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)/?`", cell)}
    for module in MODULES.keys() - {"hier_zoo", "hier_zoo.__main__"}:
        for imported in imports(module):
            assert rows[imported.split(".")[1]] <= rows[module.split(".")[1]], (module, imported)
