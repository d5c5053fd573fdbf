import pytest
from photo_files import labels_by_file, write_photo

from hier_zoo import InputError, Taxonomy, load_dataset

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
