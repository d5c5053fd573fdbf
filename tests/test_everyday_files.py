"""Files as ecologists and shops keep them, each with the reading that its owner expects."""

import pytest
from advice import follow_refusal
from photo_files import labels_by_file, write_folders, write_photo

from hier_zoo import InputError, Taxonomy, load_dataset


def read_leaves(tmp_path, text, **options):
    (tmp_path / "tree.csv").write_text(text, "utf-8")
    return [" > ".join(leaf) for leaf in Taxonomy.from_file(tmp_path / "tree.csv", **options).leaves]


def read_photos(tmp_path, text, files, **options):
    """Returns the split and the label of each of the files."""
    for file in files:
        write_photo(tmp_path / file)
    (tmp_path / "photos.csv").write_text(text, "utf-8")
    found = labels_by_file(load_dataset(tmp_path / "photos.csv", **options), tmp_path)
    return [found[file] for file in files]


def read_labels(tmp_path, text, files):
    return [label for _, label in read_photos(tmp_path, text, files)]


@pytest.mark.parametrize("heading", ["Variety", "Breed", "Cultivar name"])
def test_varieties_are_a_level_below_the_species(tmp_path, heading):
    text = f"Family,Species,{heading}\nRose,Apple,Gala\nRose,Apple,Fuji\nRose,Pear,Bosc\nRue,Orange,Navel"
    wanted = ["Rose > Apple > Gala", "Rose > Apple > Fuji", "Rose > Pear > Bosc", "Rue > Orange > Navel"]
    assert read_leaves(tmp_path, text) == wanted


def test_a_picture_of_each_class_does_not_cost_the_leaves(tmp_path):
    text = "Order,Family,Common name,Image\nP,Tits,Great tit,1.jpg\nP,Tits,Blue tit,2.jpg\nA,Ducks,Teal,3.jpg"
    assert read_leaves(tmp_path, text) == ["P > Tits > Great tit", "P > Tits > Blue tit", "A > Ducks > Teal"]


def test_a_remark_in_brackets_does_not_hide_a_heading(tmp_path):
    text = (
        "Order,Family (Latin),Family (English),Species (English),Species (Latin)\n"
        "P,Paridae,Tits,Great tit,Parus major\nA,Anatidae,Ducks,Teal,Anas crecca"
    )
    assert read_leaves(tmp_path, text) == ["P > Paridae > Parus major", "A > Anatidae > Anas crecca"]
    text = "Category (sub),Category (main)\nBoot,Shoes\nTote,Bags"
    assert read_leaves(tmp_path, text) == ["Shoes > Boot", "Bags > Tote"]


def test_a_bird_known_only_to_its_family_is_no_species(tmp_path):
    text = "ORDER,FAMILY,SCI_NAME\nA,Anatidae (Ducks),Anas crecca\nA,Anatidae (Ducks),Anatidae sp."
    with pytest.warns(UserWarning, match="stop one rank higher"):
        assert read_leaves(tmp_path, text) == ["A > Anatidae (Ducks) > Anas crecca"]


def test_the_first_advice_keeps_the_parents_of_a_short_outline(tmp_path):
    text = "Department,Product\nShoes,Boot\n,Clog\nBags,Tote"
    leaves = follow_refusal(lambda **options: read_leaves(tmp_path, text, **options), "is empty in row 3")
    assert leaves == ["Shoes > Boot", "Shoes > Clog", "Bags > Tote"]


@pytest.mark.parametrize("cell", ["{}.jpg", "https://photos.invalid/images/{}.jpg"])
def test_the_column_whose_photos_exist_holds_the_images(tmp_path, cell):
    text = f"background,img_file_name,label\nb.tif,{cell.format(1)},krill\nb.tif,{cell.format(2)},salp"
    assert read_labels(tmp_path, text, ["images/1.jpg", "images/2.jpg"]) == ["krill", "salp"]


def test_a_column_of_folders_tells_namesakes_apart_and_is_no_level(tmp_path):
    text = "File,RelativePath,Species\n1.jpg,north\\a,deer\n2.jpg,north\\a,boar\n1.jpg,south,fox"
    files = ["north/a/1.jpg", "north/a/2.jpg", "south/1.jpg"]
    assert read_labels(tmp_path, text, files) == ["deer", "boar", "fox"]


def test_a_column_with_one_value_is_no_level_of_a_photo_table(tmp_path):
    text = "file,survey,label\n1.jpg,Alps,deer\n2.jpg,Alps,fox\n3.jpg,Alps,fox"
    assert read_labels(tmp_path, text, ["1.jpg", "2.jpg", "3.jpg"]) == ["deer", "fox", "fox"]


@pytest.mark.parametrize("heading", ["annotator", "checked by", "prediction"])
def test_a_column_about_the_labelling_is_no_level(tmp_path, heading):
    text = f"file,label,{heading}\n1.jpg,cat,A\n2.jpg,dog,A\n3.jpg,owl,B\n4.jpg,owl,B"
    assert read_labels(tmp_path, text, ["1.jpg", "2.jpg", "3.jpg", "4.jpg"]) == ["cat", "dog", "owl", "owl"]


def test_several_labels_in_a_cell_are_not_taken_for_a_path(tmp_path):
    text = "file,labels\n1.jpg,cat|dog\n2.jpg,cat|owl\n3.jpg,dog"
    with pytest.raises(InputError, match="Row 2 lists several paths"):
        read_labels(tmp_path, text, ["1.jpg", "2.jpg", "3.jpg"])


def test_a_column_per_class_is_refused(tmp_path):
    with pytest.raises(InputError, match="a column of 0 and 1 for each class"):
        read_labels(tmp_path, "file,cat,dog\n1.jpg,1,0\n2.jpg,0,1", ["1.jpg", "2.jpg"])


@pytest.mark.parametrize(("yes", "no"), [("WAHR", "FALSCH"), ("VRAI", "FAUX"), ("ja", "nein")])
def test_flags_in_the_language_of_the_spreadsheet(tmp_path, yes, no):
    text = f"file,label,train\n1.jpg,cat,{yes}\n2.jpg,cat,{no}"
    assert read_photos(tmp_path, text, ["1.jpg", "2.jpg"]) == [("train", "cat"), ("test", "cat")]


@pytest.mark.parametrize(
    "cells", [("test", "", "✓"), ("is_train", "igen", "nem"), ("train/test", "tr", "te")]
)
def test_a_split_in_unknown_words_is_refused(tmp_path, cells):
    text = "file,label,{}\n1.jpg,cat,{}\n2.jpg,cat,{}".format(*cells)
    with pytest.raises(InputError, match=f"the split column '{cells[0]}' holds"):
        read_photos(tmp_path, text, ["1.jpg", "2.jpg"])


@pytest.mark.parametrize(("train", "test"), [("Trainingsdaten/", "Testdaten/"), ("", "test (do not use)/")])
def test_more_names_of_split_folders(tmp_path, train, test):
    write_folders(tmp_path, [f"{train}cat", f"{train}dog", f"{test}cat"], 1)
    found = labels_by_file(load_dataset(tmp_path), tmp_path)
    assert found[f"{train}cat/0.png"] == ("train", "cat")
    assert found[f"{test}cat/0.png"] == ("test", "cat")


def test_a_second_training_folder_does_not_replace_the_first(tmp_path):
    write_folders(tmp_path, ["train/cat", "train/dog", "train_old/cat", "test/cat"], 1)
    with pytest.warns(UserWarning, match="left out.*train_old"):
        found = labels_by_file(load_dataset(tmp_path), tmp_path)
    assert sorted(found) == ["test/cat/0.png", "train/cat/0.png", "train/dog/0.png"]


def test_a_folder_that_repeats_the_training_classes_is_refused_unless_they_are_listed(tmp_path):
    folders = ["train/red", "train/blue", "bus/red"]
    write_folders(tmp_path, folders, 2)
    with pytest.raises(InputError, match="bus may be a split or a class"):
        load_dataset(tmp_path)
    taxonomy = Taxonomy.from_paths([folder.split("/") for folder in folders])
    assert (
        labels_by_file(load_dataset(tmp_path, taxonomy=taxonomy), tmp_path)["bus/red/0.png"][1] == "bus > red"
    )
