import re
from functools import partial
from pathlib import Path

import pytest
from advice import follow_refusal
from photo_files import labels_by_file, write_photo

from hier_zoo import InputError, Taxonomy, load_dataset

TABLES = Path(__file__).parent / "tables"
PATHS = [("bird", "robin"), ("bird", "wren"), ("fish", "cod"), ("fish", "a/b")]
TREE = Taxonomy.from_paths(PATHS, ["group", "species"])
ROWS = [{"n": n, "group": PATHS[n % 4][0], "species": PATHS[n % 4][1], "site": n // 4} for n in range(20)]
WANTED = {f"img/{row['n']}.png": "{group} > {species}".format(**row) for row in ROWS}


@pytest.fixture
def load(tmp_path):
    for file in WANTED:
        write_photo(tmp_path / file)

    def load(header, line, extra="", **options):
        lines = [line(row) if callable(line) else line.format(**row) for row in ROWS]
        (tmp_path / "table.csv").write_text("\n".join([header, *lines, extra]))
        return labels_by_file(load_dataset(tmp_path / "table.csv", **options), tmp_path)

    return load


@pytest.mark.parametrize(
    ("header", "line", "options"),
    [
        ("file,group,species", "img/{n}.png,{group},{species}", {}),
        ("species;group;photo", r"{species};{group};.\img\{n}.png", {}),
        ("", "img/{n}.png,{group},{species}", {}),
        ("file,category,site", "img/{n}.png,{group} > {species},{site}", {}),
        ("url,file,group,species", "https://example.com/{n}.png,img/{n}.png,{group},{species}", {}),
        ("file,a,b,c", "img/{n}.png,{group},{species},x{site}", {"levels": ["a", "b"]}),
        ("File,Species,Group", "IMG/{n}.PNG,{species},{group}", {"taxonomy": TREE}),
        ("file,site,name", "{n}.png,{site},{species}", {"taxonomy": TREE}),
        ("id,group,name", "{n},{group},{species}", {"taxonomy": TREE}),
        ("file,fine,coarse", r"C:\Users\me\img\{n}.png,{species},{group}", {"taxonomy": TREE}),
        ("file,guess,label", "img/{n}.png,cod,{group}>{species}", {"taxonomy": TREE}),
        ("file,guess,My Name", "img/{n}.png,cod,{species}", {"taxonomy": TREE, "label_column": "my_name"}),
    ],
)
def test_forms_of_one_table(load, header, line, options):
    found = load(header, line, **options)
    assert {file: label for file, (_, label) in found.items()} == WANTED


@pytest.mark.parametrize(
    ("heading", "cells", "parts"),
    [
        ("Set", ["Train", "", "train", "VAL", "test"], ["train"] * 3 + ["validation", "test"]),
        ("is_train", [1, 1, 0, 1, 0], ["train", "train", "test", "train", "test"]),
        ("is_valid", [False] * 4 + [True], ["train"] * 4 + ["validation"]),
    ],
)
def test_a_split_column_is_respected(load, heading, cells, parts):
    found = load(
        f"file,group,species,{heading}",
        lambda row: "img/{n}.png,{group},{species},".format(**row) + str(cells[row["site"]]),
    )
    assert found == {file: (parts[n // 4], label) for n, (file, label) in enumerate(WANTED.items())}


@pytest.mark.parametrize("seed", range(3))
def test_a_group_column_keeps_photos_together(load, seed):
    found = load(
        "file,site,group,species", "img/{n}.png,s{site},{group},{species}", group_column="Site", seed=seed
    )
    tested = [row["site"] for row in ROWS if found[f"img/{row['n']}.png"][0] == "test"]
    assert tested and len(tested) == 4 * len(set(tested))


@pytest.mark.parametrize("taxonomy", [TREE, None])
def test_inner_labels_and_blank_cells(load, tmp_path, taxonomy):
    for name in "xy":
        write_photo(tmp_path / f"{name}.png")
    with pytest.warns(UserWarning) as caught:
        extra = "x.png,bird,\ny.png,,\n,fish,cod"
        found = load("file,group,species", "img/{n}.png,{group},{species}", extra, taxonomy=taxonomy)
    assert found["x.png"] == ("train", "bird") and len(found) == 21
    assert [str(warning.message).rpartition("without ")[2] for warning in caught] == [
        "an image are left out (1): row 24",
        "a label are left out (1): row 23",
    ]


def test_a_conflict_is_named_and_can_be_settled(load, tmp_path):
    write_photo(tmp_path / "x.png")
    table = "file,group,species", "img/{n}.png,{group},{species}", "x.png,fish,wren"
    with pytest.raises(InputError, match="(?s)wren.*22"):
        load(*table, levels=["group", "species"])
    assert load(*table, levels=["group", "species"], on_conflict="majority")["x.png"][1] == "bird > wren"


def test_a_missing_photo_is_not_replaced_by_a_namesake(load, tmp_path):
    write_photo(tmp_path / "old/x.png")
    with pytest.raises(InputError, match="x.png: there is no such file"):
        load("file,species", "img/{n}.png,{species}", "x.png,cod", taxonomy=TREE)


def test_namesakes_are_settled_by_the_image_folder(load, tmp_path):
    write_photo(tmp_path / "old/3.png")
    with pytest.raises(InputError, match="'3.png' could be"):
        load("file,species", "{n}.png,{species}", taxonomy=TREE)
    assert (
        load("file,species", "{n}.png,{species}", taxonomy=TREE, path=tmp_path / "img").keys()
        == WANTED.keys()
    )


@pytest.mark.parametrize(
    ("header", "line", "extra", "options", "message"),
    [
        (
            "file,name",
            "img/{n}.png,{species}",
            "img/0.png,robbin",
            {},
            "row 22: 'robbin'.*nearest is 'robin'",
        ),
        ("file,name", "img/{n}.png,{site}", "", {}, "'0' is not in the taxonomy"),
        (
            "file,ann,bob",
            "img/{n}.png,{species},cod",
            "",
            {},
            "'ann', 'bob' could hold the label.*--label-column",
        ),
        ("a,b,name", "img/{n}.png,img/0.png,{species}", "", {}, "'a', 'b' could hold.*--image-column"),
        ("group,species", "{group},{species}", "", {}, "If the file is a taxonomy"),
        ("file,name", "img/{n}.png,{species}", "", {"group_column": "nane"}, "Did you mean 'name'"),
        ("file,name,split", "img/{n}.png,{species},train", "img/0.png,cod,tset", {}, r"'tset' \(row 22\)"),
        ("file", "img/{n}.png", "", {}, "has no labels"),
    ],
)
def test_problems_name_their_cause(load, header, line, extra, options, message):
    with pytest.raises(InputError, match=message):
        load(header, line, extra, taxonomy=TREE, **options)


def read_labels(folder, text, **options):
    """Loads a table whose photos are p0.jpg, p1.jpg and so on, and returns their labels in that order."""
    (folder / "table.txt").write_text(text.replace(" // ", "\n"))
    files = re.findall(r"(?:img/)?p\d+\.jpg", text)
    for file in files:
        write_photo(folder / file)
    found = labels_by_file(load_dataset(folder / "table.txt", test=0, **options), folder)
    return [found[file][1] for file in files]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("levels", [None, slice(0, 3), slice(0, 3, 2)])
def test_a_photo_identified_to_its_genus_stops_there(tmp_path, levels):
    file = TABLES / "inaturalist_genus_only.csv"
    columns = ["taxon_family_name", "taxon_genus_name", "scientific_name"]
    taxonomy = Taxonomy.from_file(file, levels=columns[levels]) if levels else None
    options = {"label_column": "scientific_name"} if taxonomy and taxonomy.depth == 2 else {}
    labels = read_labels(tmp_path, file.read_text(), taxonomy=taxonomy, **options)
    genus = "Melittidae" if options else "Melittidae > Melitto"
    assert labels[5:9] == [f"{genus} > Melitto nigra", genus, genus, genus]


def test_a_blank_class_is_not_filled_from_the_photo_above(tmp_path):
    read = partial(read_labels, tmp_path, (TABLES / "fishes_without_class.csv").read_text())
    assert follow_refusal(read, "'class' is empty in 9 rows")[6] == "Squamiformes > Squamidae > Squama lata"


def test_blanks_repeat_the_photo_above_only_on_request(tmp_path):
    text = "file,group,kind // p0.jpg,a,x // p1.jpg,,y // p2.jpg,b,z // p3.jpg,,w"
    with pytest.raises(InputError, match="form='outline'"):
        read_labels(tmp_path, text)
    assert read_labels(tmp_path, text, form="outline") == ["a > x", "a > y", "b > z", "b > w"]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("img/p0.jpg 0 // img/p1.jpg 1 // img/p2.jpg 0", ["0", "1", "0"]),
        ("image label // p0.jpg red fox // p1.jpg  owl", ["red fox", "owl"]),
        ("p0.jpg 3 0 // p1.jpg 4 0 // p2.jpg 5 1", ["0 > 3", "0 > 4", "1 > 5"]),
        ("file,label,site // p0.jpg,0,x // p1.jpg,1,x // p2.jpg,1,y // p3.jpg,0,y", ["0", "1", "1", "0"]),
        ("file,label,label_name // p0.jpg,0,cat // p1.jpg,1,dog", ["cat", "dog"]),
        (
            "file,group,kind,title // p0.jpg,a,x,P // p1.jpg,a,x,P // p2.jpg,a,x,Q // p3.jpg,a,x,Q",
            ["a > x"] * 4,
        ),
    ],
)
def test_label_columns_without_a_taxonomy(tmp_path, text, labels):
    assert read_labels(tmp_path, text) == labels


def test_an_unfamiliar_column_is_not_made_a_level(tmp_path):
    text = "file,label,weather // p0.jpg,a,sun // p1.jpg,a,rain // p2.jpg,b,sun // p3.jpg,b,rain"
    assert follow_refusal(partial(read_labels, tmp_path, text), "not clear") == ["a", "a", "b", "b"]


@pytest.mark.parametrize("header", ["group,name", "coarse,fine", "group,species", "group,Tier"])
def test_leaves_that_are_spelled_otherwise_are_named(tmp_path, header):
    text = f"file,{header},site // p0.jpg,bird,robins,x // p1.jpg,bird,wrens,x // p2.jpg,fish,cod,y"
    read = partial(read_labels, tmp_path, text, taxonomy=TREE)
    assert follow_refusal(read, "(?s)row 2: 'robins'.*'robin'.*row 3: 'wrens'") == ["bird", "bird", "fish"]
    corrected = text.replace("ns,", "n,")
    assert read_labels(tmp_path, corrected, taxonomy=TREE) == ["bird > robin", "bird > wren", "fish > cod"]


def test_a_prediction_does_not_stand_in_for_misspelled_labels(tmp_path):
    with pytest.raises(InputError, match="'robins' is not in the taxonomy"):
        read_labels(tmp_path, "file,label,predicted // p0.jpg,robins,cod // p1.jpg,wrens,cod", taxonomy=TREE)


def test_rival_label_columns_are_settled_as_advised(tmp_path):
    read = partial(read_labels, tmp_path, "file,ann,bob // p0.jpg,wren,cod // p1.jpg,cod,cod", taxonomy=TREE)
    assert follow_refusal(read, "could hold the label") == ["bird > wren", "fish > cod"]


@pytest.mark.parametrize("label", ["1.5 mm", "1/5 mm", "1_5 mm"])
def test_numbers_are_not_run_together(tmp_path, label):
    sizes = Taxonomy.from_paths([("bolt", "15 mm"), ("bolt", "20 mm")])
    with pytest.raises(InputError, match="is not in the taxonomy"):
        read_labels(tmp_path, f"file,label // p0.jpg,{label}", taxonomy=sizes)


def test_misspelled_leaves_are_named_where_most_branches_end_early(tmp_path):
    shop = Taxonomy.from_paths([("TV",), ("GPS",), ("Audio", "Speaker")], ["category", "kind"])
    text = "file,category,item // p0.jpg,TV, // p1.jpg,GPS, // p2.jpg,Audio,Speakers"
    with pytest.raises(InputError, match="row 4: 'Speakers' is not in the taxonomy"):
        read_labels(tmp_path, text, taxonomy=shop)
    assert read_labels(tmp_path, text.removesuffix("s"), taxonomy=shop) == ["TV", "GPS", "Audio > Speaker"]
