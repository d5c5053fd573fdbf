"""In the sample files, ` // ` stands for a line break."""

import json
import re

import openpyxl
import pandas as pd
import pytest

from hier_zoo import InputError, Taxonomy
from hier_zoo.data.table_labels import read_own_labels
from hier_zoo.taxonomy.description import describe_reading
from hier_zoo.taxonomy.readers import read_file
from hier_zoo.taxonomy.readers.reading import Reading

TREE = [("animal", "pet", "cat"), ("animal", "pet", "dog"), ("animal", "frog"), ("plant", "tree", "oak")]
ROWS = "animal,pet,cat // animal,pet,dog // animal,frog, // plant,tree,oak"
EDGES = "animal,pet // pet,cat // pet,dog // animal,frog // plant,tree // tree,oak"
IDS = "1,,animal // 2,1,pet // 3,2,cat // 4,2,dog // 5,1,frog // 6,,plant // 7,6,tree // 8,7,oak"
PATHS = "animal > pet > cat // animal > pet > dog // animal > frog // plant > tree > oak"
SHOES = "level1,level2,level3 // men,shoes,boot // men,shoes,clog // women,shoes,pump // women,bags,tote"


@pytest.fixture
def save(tmp_path):
    def save(text):
        file = tmp_path / "tree.txt"
        file.write_text(text.replace(" // ", "\n"), encoding="utf-8")
        return file

    return save


def describe(file, **options):
    reading = Reading(**options)
    read_file(file, None, reading)
    return describe_reading(reading, Taxonomy.from_reading(reading))


def read_photo_rows(frame, **options):
    return read_own_labels(frame, True, "photos.csv", Reading(row_per_photo=True, **options))


def each_row(text, template):
    rows = text.split(" // ")
    return " // ".join(template.format(*row.split(","), row=row, n=n) for n, row in enumerate(rows, 1))


def node(name, *children):
    return {"name": name, "children": list(children)} if children else {"name": name, "size": 1}


NODES = [
    node("animal", node("pet", node("cat"), node("dog")), node("frog")),
    node("plant", node("tree", node("oak"))),
]
KEYS = {"animal": {"pet": ["cat", "dog"], "frog": None}, "plant": {"tree": {"oak": {}}}}


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace("frog,", "frog"),
        "My tree //  // " + ROWS,
        "animal // animal,pet // " + ROWS,
        "level1,level2,level3 // " + ROWS,
        "Tree,, // L1,L2,L3 // " + ROWS,
        "Upper,,Lower // level1,level2,level3 // " + ROWS,
        "level1,level2,level3,level4 // " + ROWS,
        "level1,level2,level3 // " + ROWS.replace("animal,pet,dog", "Animal ,PET,dog"),
        "level2,level3,level1 // " + each_row(ROWS, "{1},{2},{0}"),
        "level1,level2,level3,index1,index2 // " + each_row(ROWS, "{row},0,{n}"),
        "class,Species,Family,Order,notes // " + each_row(ROWS, "{n},{2},{1},{0},seen {n}"),
        "order,family,common name // " + ROWS,
        "group,family,species // " + ROWS,
        "class,group,family // " + each_row(ROWS, "{2},{1},{0}"),
        "# of photos,level1,level2,level3 // " + each_row(ROWS, "{n},{row}"),
        "product,subcategory,category // " + each_row(ROWS, "{2},{1},{0}"),
        "id,Gebiet,Sorte,Ding // " + each_row(ROWS, "{n},{row}"),
        "Bereich;Warengruppe;Artikel // " + ROWS.replace(",", ";"),
        "category,subcategory,type,blurb,file // " + each_row(ROWS + " // " + ROWS, "{row},nice {n},{n}.jpg"),
        each_row(ROWS, "{2},{1},{0}"),
        each_row(ROWS, "{n},{row}"),
        "|level 1|level 2|level 3| // |---|---|---| // " + each_row(ROWS, "|{0}|{1}|{2}|"),
        "animal,pet,cat // ,,dog // ,frog, // plant,tree,oak",
        "group,subgroup,name // animal,pet,cat // ,,dog // ,frog, // plant,tree,oak",
        "name,subgroup,group // cat,pet,animal // dog,, // ,frog, // oak,tree,plant",
        "animal,, // ,pet, // ,,cat // ,,dog // ,frog, // plant,, // ,tree, // ,,oak",
        "level1,level2,level3 // animal // ,pet // ,,cat // ,,dog // ,frog // plant // ,tree // ,,oak",
        PATHS,
        *(PATHS.replace(" > ", mark) for mark in (">", "/", " / ", "|", "::", " -> ", " » ", "\\")),
        PATHS.replace("pet > dog", "pet>dog"),
        "# Version: 3 // 9 - animal // " + each_row(PATHS, "{n} - {row}"),
        *(each_row(PATHS, f"{{n}}{mark}{{row}}") for mark in (",", "\t", " ", ". ", ": ")),
        each_row(PATHS, "gid://shop/{n}a    : {row}"),
        each_row(PATHS, '"{row}"'),
        "path // " + PATHS,
        "My tree, 2024 //  // " + PATHS,
        "sku,category,colour // " + each_row(PATHS, "a{n},{row},red"),
        EDGES,
        "life,animal // life,plant // " + EDGES,
        "life, // life,animal // life,plant // " + EDGES,
        "life,life // life,animal // life,plant // " + EDGES,
        each_row(EDGES, "{1},{0}"),
        *(EDGES.replace(",", mark) for mark in (" ", "\t", " -> ")),
        EDGES.replace("pet,dog", "Pet,dog"),
        "Life,animal // LIFE,plant // " + EDGES,
        "parent,child // " + EDGES,
        "source,target // " + EDGES,
        "Name,Parent // animal,NULL // " + each_row(EDGES, "{1},{0}"),
        "id,parent,name,notes // " + each_row(EDGES, "{n},{row},x"),
        "parent_category,category // " + EDGES,
        IDS,
        "id,parent_id,name // " + IDS,
        "id,parent_id,name // " + IDS.replace(",,", ",0,"),
        "id,parent_id,name // " + re.sub(r",(\d),", r",\1.0,", IDS),
        "name,slug,parentId,id // " + each_row(IDS, "{2},s{n},{1},{0}"),
        json.dumps(NODES),
        json.dumps(node("life", *NODES)),
        json.dumps({"children": NODES}),
        json.dumps({"version": "2", "categories": NODES}),
        json.dumps(node("life", *NODES)).replace("name", "LabelName").replace("children", "Subcategory"),
        json.dumps(KEYS),
        json.dumps({"life": KEYS}),
        json.dumps({"animal": ["pet", "frog"], "pet": ["cat", "dog"], "plant": ["tree"], "tree": ["oak"]}),
        json.dumps({child: parent for parent, child in (row.split(",") for row in EDGES.split(" // "))}),
        json.dumps(TREE),
        json.dumps(PATHS.split(" // ")),
        json.dumps(
            [dict(zip(("id", "parent", "name"), row.split(","), strict=True)) for row in IDS.split(" // ")]
        ),
    ],
)
def test_every_form_gives_the_same_tree(save, text):
    assert sorted(Taxonomy.from_file(save(text)).leaves) == sorted(TREE)


def test_merged_cells_and_sheets(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [
        ["Art", "Familie", "Ordnung"],
        ["cat", "pet", "animal"],
        ["dog"],
        [None, "frog"],
        ["oak", "tree", "plant"],
    ]
    for row in rows:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.active.merge_cells("C2:C4")
    other = workbook.create_sheet("Paths")
    for line in PATHS.split(" // ")[:2]:
        other.append([line])
    workbook.save(file := tmp_path / "tree.xlsx")
    assert Taxonomy.from_file(file) == Taxonomy.from_paths(TREE, ["Ordnung", "Familie", "Art"])
    assert Taxonomy.from_file(file, sheet="Paths").leaves == TREE[:2]
    assert "--sheet Paths" in describe(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("T-shirt/top // Trouser // Ankle boot", "plain list"),
        ("animal //   cat //   dog", "plain list"),
        ('{"animal": {"frog": {"id": 4}}}', "animal > frog holds"),
        ("animal: //   - cat //   - dog", "YAML"),
        ("<tree> // <a>b</a> // </tree>", "XML"),
        ('["cat", "dog"]', "plain list"),
        ('{"cat": 0, "dog": 1}', "no class in it has children"),
        ('{"0": "cat", "1": "dog"}', "plain list"),
        ('{"a": ["b",]}', "comma after the last item"),
        ('{"a": ["b"], "a": ["c"]}', "stands twice"),
        ("{}", "no class in it has children"),
        ("gender,category,type // m,a,x // w,a,x // m,a,y // w,b,z", "(?s:.*)--levels gender,category,type"),
        ("level1,level2", "no rows"),
        ("My tree // " + ROWS, "title or a class"),
        ("level1,level2,level3 // a,x,p // a,,q", "'level2' is empty in row 3"),
        ("level1,level2 // a,x // a,y // ,z", "'level1' is empty in row 4"),
        ("level1,level2 // a,x // #N/A,y", "#N/A in row 3"),
        ("a > b // a >  > c", "row 2 has an empty name"),
        ("parent,child // r,a // a,b // b,c // c,a", r"cycle: a > b > c > a \(row 3, 4, 5\)"),
        ("parent,child // r,a // a,a", "cycle: a > a"),
        ("id,parent_id,name // " + IDS + " // 9,77,elm", "parent id 77 in row 10"),
        ("id,parent_id,name // " + IDS + " // 8,7,elm", "names both 'oak'"),
        (" > ".join(f"n{i}" for i in range(33)), "limit of 32"),
        ("\n".join(f"n{i},n{i + 1}" for i in range(2000)), "limit of 32"),
        ('{"a":' * 40 + "1" + "}" * 40, "limit of 32"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "limit of 32"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_file_and_the_cause(save, text, message):
    with pytest.raises(InputError, match=f"tree.txt.*{message}"):
        Taxonomy.from_file(save(text))


@pytest.mark.parametrize("on_conflict", ["separate", "several_parents"])
def test_paths_that_double_at_every_level_are_counted_first(save, on_conflict):
    edges = [f"{up}{level},{down}{level + 1}" for level in range(30) for up in "ab" for down in "ab"]
    with pytest.raises(InputError, match="limit of 200,000 leaves"):
        Taxonomy.from_file(save("\n".join(edges)), on_conflict=on_conflict)


def test_conflicts_are_named_with_their_rows(save):
    with pytest.raises(
        InputError, match=r"'shoes' is under 'men' in 2 rows \(2, 3\) and under 'women' in row 4"
    ):
        Taxonomy.from_file(save(SHOES))
    with pytest.raises(InputError, match="'dog' is under 'pet' in row 3 and under 'tree' in row 7"):
        Taxonomy.from_file(save(EDGES + " // tree,dog"))


@pytest.mark.parametrize(
    ("on_conflict", "counts", "leaves", "pump"),
    [
        ("majority", [2, 2, 4], 4, "men"),
        ("separate", [2, 3, 4], 4, "women"),
        ("several_parents", [2, 2, 4], 7, "women"),
    ],
)
def test_rows_get_their_settled_ids(on_conflict, counts, leaves, pump):
    header, *rows = (row.split(",") for row in SHOES.split(" // "))
    frame = pd.DataFrame([*rows, ["men", "", ""], ["", "", ""]], columns=header)
    taxonomy, ids = read_photo_rows(frame, on_conflict=on_conflict)
    assert (taxonomy.class_counts, taxonomy.num_leaves) == (counts, leaves)
    names = taxonomy.names(ids)
    assert names["level1"].tolist() == ["men", "men", pump, "women", "men", ""]
    assert names["level3"].tolist() == ["boot", "clog", "pump", "tote", "", ""]


def test_a_caption_per_photo_is_not_a_level():
    rows = [("a", "xy"[number % 2], f"nice {number}") for number in range(8)]
    frame = pd.DataFrame(rows, columns=["category", "subcategory", "blurb"])
    assert read_photo_rows(frame)[0].leaves == [("a", "x"), ("a", "y")]


def test_edges_follow_the_policy(save):
    file = save(EDGES + " // tree,dog // tree,dog")
    leaves = {
        policy: Taxonomy.from_file(file, on_conflict=policy)
        for policy in ("majority", "separate", "several_parents")
    }
    assert [path for path in leaves["majority"].leaves if "dog" in path] == [("plant", "tree", "dog")]
    assert leaves["separate"].classes["level3"].count("dog") == 2
    assert leaves["several_parents"].classes["level3"].count("dog") == 1


@pytest.mark.parametrize("text", [EDGES + " // tree,dog", "level1,level2 // a,x // b,x"])
def test_a_tie_is_not_guessed(save, text):
    with pytest.raises(InputError, match="No parent has a majority"):
        Taxonomy.from_file(save(text), on_conflict="majority")


@pytest.mark.parametrize(
    "text",
    [
        "Men > Shoes // Women > Shoes",
        '{"Men": ["Shoes"], "Women": ["Shoes"]}',
        "id,parent_id,name // 1,,Men // 2,,Women // 3,1,Shoes // 4,2,Shoes",
    ],
)
def test_stated_paths_make_two_classes_and_say_so(save, text):
    with pytest.warns(UserWarning, match="more than one path.*Shoes"):
        taxonomy = Taxonomy.from_file(save(text))
    assert taxonomy.leaves == [("Men", "Shoes"), ("Women", "Shoes")]
    assert "Shoes: Men > Shoes; Women > Shoes" in describe(save(text))


def test_names_that_only_look_alike_stay_apart(save):
    text = "level1,level2 // belts,belts // belts,Co // belts,CO // letters,A // letters,a"
    assert Taxonomy.from_file(save(text)).classes["level2"] == ["belts", "Co", "CO", "A", "a"]


def test_description(save):
    text = describe(save(SHOES + " // women,hats"), on_conflict="majority")
    assert "a column per level (level1, level2, level3)" in text
    assert re.search(r"level2 +3 +1\nlevel3 +4 +4\nAll +9 +5", text)
    assert "put under 'men' by majority" in text


def test_an_unfamiliar_level_between_two_ranks_is_kept(tmp_path):
    rows = ["Species,Life form,Kingdom", "oak,tree,plant", "ash,tree,plant", "rose,shrub,plant"]
    (tmp_path / "tree.csv").write_text("\n".join([*rows, "fox,mammal,animal", "bee,insect,animal"]))
    assert Taxonomy.from_file(tmp_path / "tree.csv").leaves[0] == ("plant", "tree", "oak")
