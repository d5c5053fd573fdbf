"""Species lists and photo sheets as biologists keep them."""

import numpy as np
import pytest
from PIL import Image

import hier_zoo
from hier_zoo import InputError, Taxonomy

SPECIES = [
    ("Mammalia", "Canidae", "Canis lupus", "Wolf"),
    ("Mammalia", "Canidae", "Vulpes vulpes", "Red fox"),
    ("Mammalia", "Castoridae", "Castor fiber", "Beaver"),
    ("Aves", "Paridae", "Parus major", "Great tit"),
    ("Aves", "Picidae", "Dendrocopos major", "Great spotted woodpecker"),
]
PATHS = [row[:3] for row in SPECIES]


def sheet(folder, header, rows):
    (file := folder / "sheet.csv").write_text("\n".join([header, *map(";".join, rows)]))
    return file


def photo(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(str(file).encode())).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).save(file)
    return file.name


def labels(source, **options):
    data = hier_zoo.load_dataset(source, test=0, **options)
    names = zip(*data.taxonomy.names(data.train.labels).values(), strict=True)
    return [" > ".join(filter(None, path)) for path in names]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("Class;Family;Scientific name;Common name", (0, 1, 2, 3)),
        ("English name;Latin name;Family;Group", (3, 2, 1, 0)),
        ("Class;Family;Taxon;Common name", (0, 1, 2, 3)),
    ],
)
def test_the_scientific_name_is_the_species(header, columns, tmp_path):
    file = sheet(tmp_path, header, [[row[at] for at in columns] for row in SPECIES])
    assert Taxonomy.from_file(file).leaves == PATHS


def test_a_genus_with_one_species_keeps_it(tmp_path):
    rows = [(family, name.split()[0], name) for _, family, name in PATHS]
    assert Taxonomy.from_file(sheet(tmp_path, "Family;Genus;Scientific name", rows)).leaves == rows


def test_section_headings_are_refused_until_deleted(tmp_path):
    rows = [path[1:] for path in PATHS]
    cluttered = [
        ("MAMMALS", ""),
        *rows[:3],
        ("BIRDS", ""),
        *rows[3:],
        ("", ""),
        ("Names follow GBIF 2025", ""),
    ]
    with pytest.raises(InputError, match=r"2 rows \(2, 6\), such as MAMMALS.*Delete the headings"):
        Taxonomy.from_file(sheet(tmp_path, "Family;Species", cluttered))
    deleted = [row for row in cluttered if not row[0].isupper()]
    assert Taxonomy.from_file(sheet(tmp_path, "Family;Species", deleted)).leaves == rows


@pytest.mark.parametrize("on_conflict", ["error", "majority"])
def test_an_epithet_belongs_to_its_genus(on_conflict, tmp_path):
    rows = [(family, *name.split()) for _, family, name in PATHS]
    file = sheet(tmp_path, "Family;Genus;Species", [*rows, rows[-1]])
    assert Taxonomy.from_file(file, on_conflict=on_conflict).leaves == rows
    for name in ("Parus major", "Dendrocopos_major", "Canis sp"):
        photo(tmp_path / "photos" / name / "1.png")
    expected = ["Canidae > Canis", "Picidae > Dendrocopos > major", "Paridae > Parus > major"]
    assert labels(tmp_path / "photos", taxonomy=file) == expected


WRITTEN = {
    "Canis lupus": "Canidae > Canis lupus",
    "Canis lupus Linnaeus, 1758": "Canidae > Canis lupus",
    "Canis lupus (L.)": "Canidae > Canis lupus",
    "Canis sp.": "Canidae",
    "Canis\u00a0spp.": "Canidae",
    "Canis cf. lupus": "Canidae",
    "Canis lupus?": "Canidae",
    "indet.": "Canidae",
    "Unknown": "Canidae",
}


def test_open_identifications_stop_at_the_family(tmp_path):
    written = WRITTEN | {
        name: f"Canidae > {name}" for name in ("Vulpes sp.", "Canis sp. 2", "Canis lupus L. subsp. arctos")
    }
    rows = [
        (photo(tmp_path / f"{n}.png"), f"Site {n % 2}", "Canidae", name) for n, name in enumerate(written)
    ]
    with pytest.warns(match="stop one rank higher: 'Canis sp.'"):
        assert labels(sheet(tmp_path, "Photo;Site;Family;Species", rows)) == list(written.values())


@pytest.mark.parametrize("authority", ["", " L., 1758"])
def test_open_identifications_match_a_species_list(authority, tmp_path):
    taxonomy = Taxonomy.from_paths(
        [(family, name + authority) for _, family, name in PATHS], ["Family", "Species"]
    )
    written = [
        "Castor fiber",
        "Canis sp." if authority else "Canis lupus?",
        "unknown",
        "Parus_major",
        "Vulpes vulpes (Linnaeus, 1758)",
    ]
    rows = [(photo(tmp_path / f"{n}.png"), name) for n, name in enumerate(written)]
    with pytest.warns(match="without a label are left out .1.: row 4"):
        found = labels(sheet(tmp_path, "Photo;Species", rows), taxonomy=taxonomy)
    species = ["Castoridae > Castor fiber", "Paridae > Parus major", "Canidae > Vulpes vulpes"]
    assert found == [species[0] + authority, "Canidae", *(name + authority for name in species[1:])]
    with pytest.raises(InputError, match="'Felis sp.' is not in the taxonomy"):
        labels(sheet(tmp_path, "Photo;Species", [*rows, ("0.png", "Felis sp.")]), taxonomy=taxonomy)


def test_outside_biology_unknown_is_a_class(tmp_path):
    rows = [("Shoes", "Boots"), ("Shoes", "Unknown"), ("Bags", "Totes")]
    assert Taxonomy.from_file(sheet(tmp_path, "Category;Subcategory", rows)).leaves == rows


def test_typos_moves_and_disputed_photos_are_told(tmp_path):
    rows = [*[("Canidae", "Vulpes vulpes")] * 3, ("Canidae", "Vulpes vulpse"), ("Felidae", "Vulpes vulpes")]
    rows = [(photo(tmp_path / f"{n}.png"), *row) for n, row in enumerate(rows)] + [
        ("0.png", "Felidae", "Lynx lynx")
    ]
    with pytest.warns() as caught:
        labels(sheet(tmp_path, "Photo;Family;Species", rows), on_conflict="majority")
    told = "\n".join(str(warning.message) for warning in caught)
    for text in ("'Vulpes vulpse' is a class of its own", "under 'Canidae' by majority", "another label (1)"):
        assert text in told
