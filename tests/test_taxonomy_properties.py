"""Random trees, written in every form, row order and column order."""

import csv
import io
import json
import random

import pytest
from advice import read_first_advice

from hier_zoo import InputError, Taxonomy
from hier_zoo.data.table import list_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = range(15)
AWKWARD = [
    "=1+1",
    "<b>",
    "$x$",
    "a/b",
    "007",
    "Größe",
    "Food, Drink",
    '5" nail',
    "a;b",
    "3D",
    "TV",
    "sum",
    "35mm Film",
    "120 Film",
]
HEADERS = [
    ["level1", "level2", "level3", "level4"],
    ["taxon_order_name", "taxon_family_name", "taxon_genus_name", "scientific_name"],
    ["main category", "category", "subcategory", "subsubcategory"],
]


def draw_tree(draw):
    """Returns the leaves of a ragged tree with distinct names, in which some class of each level branches."""
    names = [f"thing {letter}{number}" for letter in "abcdefgh" for number in range(12)]
    for name in draw.sample(AWKWARD, 5):
        names.insert(draw.randrange(20), name)
    depth = draw.randint(2, 4)

    def grow(path, is_full):
        if len(path) == depth or (path and not is_full and draw.random() < 0.25):
            return [path]
        children = [names.pop(0) for _ in range(draw.randint(2 if is_full else 1, 3))]
        return [leaf for child in children for leaf in grow((*path, child), is_full and child == children[0])]

    leaves = grow((), True)
    draw.shuffle(leaves)
    return leaves


def write_csv(rows, draw):
    text = io.StringIO()
    csv.writer(text, delimiter=draw.choice(",;\t"), lineterminator="\n").writerows(rows)
    return text.getvalue()


def shuffle_columns(rows, draw):
    order = draw.sample(range(len(rows[0])), len(rows[0]))
    return [[row[place] for place in order] for row in rows]


def pad(paths, depth):
    return [[*path, *[""] * (depth - len(path))] for path in paths]


def write_forms(leaves, draw):
    """Yields the name and text of each form, and whether it may be refused."""
    depth = max(map(len, leaves))
    rows = pad(leaves, depth)
    for header in HEADERS:
        yield header[0], write_csv(shuffle_columns([header[:depth], *rows], draw), draw), False
    yield "no header", write_csv(rows, draw), True
    yield "no header, reversed", write_csv([row[::-1] for row in rows], draw), True
    yield "no header, shuffled", write_csv(shuffle_columns(rows, draw), draw), True
    ordered = sorted(rows)
    outline = [
        ["" if row[: level + 1] == above[: level + 1] else name for level, name in enumerate(row)]
        for above, row in zip([[], *ordered], ordered, strict=False)
    ]
    yield "outline", write_csv([HEADERS[0][:depth], *outline], draw), True
    edges = list(dict.fromkeys(pair for leaf in leaves for pair in zip(("root", *leaf), leaf, strict=False)))
    draw.shuffle(edges)
    yield "edges", write_csv(shuffle_columns([("parent", "child"), *edges], draw), draw), False
    yield "edges, no header", write_csv(shuffle_columns(edges, draw), draw), True
    ids = {child: number for number, (_, child) in enumerate(edges, start=1)}
    numbered = [(ids[child], ids.get(parent), child) for parent, child in edges]
    yield "ids", write_csv(shuffle_columns([("id", "parent_id", "name"), *numbered], draw), draw), False
    lines = list(map(" > ".join, leaves))
    yield "paths", "\n".join(lines), False
    yield "paths with ids", "\n".join(f"{7 * number} - {line}" for number, line in enumerate(lines)), False
    yield (
        "path column",
        write_csv(shuffle_columns([("id", "category"), *enumerate(lines)], draw), draw),
        False,
    )

    def nest(name):
        return {"name": name, "children": [nest(child) for parent, child in edges if parent == name]}

    def key(name):
        return {child: key(child) for parent, child in edges if parent == name}

    yield "nodes", json.dumps(nest("root")), False
    yield "keys", json.dumps(key("root")), False
    yield "lists", json.dumps(leaves), False


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_reads_back_the_same_or_is_refused(tmp_path, seed):
    draw = random.Random(seed)
    leaves = draw_tree(draw)
    file = tmp_path / "tree.txt"
    for form, text, may_be_refused in write_forms(leaves, draw):
        file.write_text(text, encoding="utf-8")
        try:
            found = Taxonomy.from_file(file).leaves
        except InputError as refusal:
            assert may_be_refused, f"{form}\n{text}\n{refusal}"
            if " / --" in str(refusal):
                Taxonomy.from_file(file, **read_first_advice(str(refusal)))
        else:
            assert sorted(found) == sorted(leaves), f"{form}\n{text}"
            assert found == leaves or form in ("outline", "edges", "edges, no header", "ids", "nodes", "keys")


@pytest.mark.parametrize("seed", SEEDS)
def test_no_label_moves_to_another_class(tmp_path, seed):
    draw = random.Random(seed)
    leaves = draw_tree(draw)
    depth = max(map(len, leaves))
    labels = [*leaves, *leaves, *(leaf[: draw.randint(1, len(leaf))] for leaf in leaves)]
    draw.shuffle(labels)
    header = draw.choice(HEADERS)[:depth]
    details = [
        (f"{n}.png", n, draw.choice(["north", "south"]), draw.random() < 0.5) for n in range(len(labels))
    ]
    forms = {
        tuple(header): pad(labels, depth),
        ("label",): [[" > ".join(label)] for label in labels],
    }
    for headings, cells in forms.items():
        rows = [[*detail, *row] for detail, row in zip(details, cells, strict=True)]
        table = shuffle_columns([["file", "id", "site", "blurred", *headings], *rows], draw)
        (tmp_path / "photos.csv").write_text(write_csv(table, draw), encoding="utf-8")
        for taxonomy in (None, Taxonomy.from_paths(leaves, header), Taxonomy.from_paths(leaves)):
            columns = dict.fromkeys(["form", "image_column", "label_column", "group_column", "split_column"])
            listing = list_table(tmp_path / "photos.csv", None, taxonomy, None, "error", None, **columns)
            names = zip(*listing.taxonomy.names(listing.labels).values(), strict=True)
            assert [tuple(filter(None, path)) for path in names] == labels
