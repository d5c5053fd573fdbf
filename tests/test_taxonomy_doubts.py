"""Exports and doubtful files: each is read rightly, or refused with advice that works the first time.

In the sample files, ` // ` stands for a line break.
"""

from functools import partial
from pathlib import Path

import pytest
from advice import follow_refusal

from hier_zoo import InputError, Taxonomy

TABLES = Path(__file__).parent / "tables"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def read(tmp_path):
    """Reads a text as a file, and returns its leaves as `a/b, a/c`."""

    def read(text, **options):
        (tmp_path / "tree.txt").write_text(text.replace(" // ", "\n"), encoding="utf-8")
        return ", ".join(map("/".join, Taxonomy.from_file(tmp_path / "tree.txt", **options).leaves))

    return read


@pytest.mark.parametrize(
    ("file", "counts", "last_leaf"),
    [
        ("inaturalist_one_each.csv", [4, 4, 4], "Melittidae/Melitto/Melitto aurea"),
        ("inaturalist_two_in_a_genus.csv", [4, 4, 5], "Melittidae/Melitto/Melitto nigra"),
        ("inaturalist_genus_only.csv", [2, 3, 4], "Floridae/Herba/Herba minor"),
        ("ebird.csv", [2, 3, 5], "Vadiformes/Vadidae (Waders)/Vadus limosus"),
        ("darwin_core.txt", [1, 1, 1, 2, 3, 5], "Animalia/Melittoptera/Gallidae/Rosini/Rosula/acuta"),
    ],
)
def test_exports_are_read_by_their_ranks(file, counts, last_leaf):
    taxonomy = Taxonomy.from_file(TABLES / file)
    assert (taxonomy.class_counts, taxonomy.num_leaves) == (counts, counts[-1])
    assert "/".join(taxonomy.leaves[-1]) == last_leaf


def test_synonyms_stay_out_when_the_levels_are_named():
    taxonomy = Taxonomy.from_file(TABLES / "darwin_core.txt", levels=["genus", "scientificName"])
    assert taxonomy.class_counts == [3, 5]


@pytest.mark.parametrize(
    ("text", "leaves"),
    [
        # No row vanishes, and no two names merge.
        (
            "category,subcategory // TV, // Audio,Amps // GPS, // Phones,iPhone",
            "TV, Audio/Amps, GPS, Phones/iPhone",
        ),
        ("category,subcategory // Digit,0 // Digit,1 // Sum,", "Digit/0, Digit/1, Sum"),
        ("category,subcategory,count // a,x,3 // a,y,4 // Sum,,5", "a/x, a/y, Sum"),
        ("category,subcategory,count // a,x,3 // a,y,4 // Sum,,7", "a/x, a/y"),
        ("35mm Film > a // 120 Film > b // 4K Film > c", "35mm Film/a, 120 Film/b, 4K Film/c"),
        ("4K - Cameras > a // 8K - Cameras > b", "4K - Cameras/a, 8K - Cameras/b"),
        ("Bags > Extras // Extras > Belts", "Bags/Extras, Extras/Belts"),
        ("level1,level2 // 1 2,a // 12,b // 12,c", "1 2/a, 12/b, 12/c"),
        ("make,model // Peugeot,206 // Peugeot,308 // Fiat,500", "Peugeot/206, Peugeot/308, Fiat/500"),
        ("group,kind // a,red\u00a0fox // a,red\0deer", "a/red fox, a/red deer"),
        ("kingdom,group,animal // a,x,p // a,x,q // a,y,r // b,z,s", "a/x/p, a/x/q, a/y/r, b/z/s"),
        (
            "category,subcategory // bolts,M > 5 // bolts,M > 8 // nuts,hex",
            "bolts/M > 5, bolts/M > 8, nuts/hex",
        ),
        # A checklist of parent ids has synonyms too.
        (
            "taxonID,parentNameUsageID,scientificName,taxonomicStatus // 1,,Aus,accepted // "
            "2,1,Aus albus,accepted // 3,1,Aus vetus,synonym // 4,,Bus,accepted",
            "Aus/Aus albus, Bus",
        ),
        # Headings outrank the number of values.
        ("subcategory,category // x,a // x2,b // y,b", "a/x, b/x2, b/y"),
        ("species,genus,family // Aus albus,Aus,F // Bus niger,Bus,G", "F/Aus/Aus albus, G/Bus/Bus niger"),
        # Flags, ids and sentences are no levels.
        ("sold,group,kind // yes,a,x // yes,a,y // yes,b,z // no,c,w", "a/x, a/y, b/z, c/w"),
        ("group,kind,label // a,x,0 // a,y,1 // b,z,2", "a/x, a/y, b/z"),
        ("group,kind,blurb // a,x,It is our very finest. // a,x,Get one while stocks last.", "a/x"),
        # A minor rank counts only where it is complete, and an epithet needs its genus.
        ("family,tribe,genus // F,T,Aus // F,,Bus // G,U,Cus", "F/Aus, F/Bus, G/Cus"),
        (
            "family,species,scientific name // F,major,Aus major // F,major,Bus major",
            "F/Aus major, F/Bus major",
        ),
        # A row stops where its identification does.
        ("family,species // F,Aus albus // F,Aus // F,Bus", "F/Aus albus, F/Bus"),
        (
            "family,species // F,Red fox // F,Red // F,Grey wolf",
            "F/Red fox, F/Red, F/Grey wolf",
        ),
        (
            "family,genus,scientific_name // F,Aus,Aus albus // F,,Ainae // G,,G // F,Bus,Bus",
            "F/Aus/Aus albus, G, F/Bus",
        ),
        ("order,family,sci_name // O,F,Aus albus // O,F,Aus albus/niger // ,,O/P sp.", "O/F/Aus albus"),
        # iNaturalist's default export has no ranks, but an iconic taxon.
        (
            "url,quality_grade,a,b,c,d,species_guess,scientific_name,common_name,iconic_taxon_name,id // "
            "http://a.invalid/1,research,,,,,Jay,Aus albus,Jay,Aves,7 // "
            "http://a.invalid/2,casual,,,,,Oak,Bus niger,Oak,Plantae,8",
            "Aves/Aus albus, Plantae/Bus niger",
        ),
        # A shop's export, whose `Parent` is a product and whose `Type` is no level.
        (
            "ID,Type,Parent,Categories // 1,simple,,Wear > Tees // 2,variable,1,Wear > Caps",
            "Wear/Tees, Wear/Caps",
        ),
    ],
)
def test_files_that_invite_a_wrong_guess(read, text, leaves):
    assert read(text) == leaves


@pytest.mark.parametrize(
    ("text", "message", "leaves"),
    [
        ("Raum,Ding // x,a // x,b", "may be a header", "x/a, x/b"),
        ("Ding,Raum // a,x // b,x // c,y", "may be a header", "x/a, x/b, y/c"),
        ("id,name // 1,cat // 2,dog", "plain list", "cat, dog"),
        ("a/x // b/y", "plain list", "a/x, b/y"),
        ("a,b // a,v // b,w // c,x // d,y // e,z", "levels or edges", "a/b, a/v, b/w, c/x, d/y, e/z"),
        (
            '{"a": ["b"], "b": ["w"], "c": ["x"], "d": ["y"], "e": ["z"]}',
            "or edges",
            "a/b, b/w, c/x, d/y, e/z",
        ),
        (
            "id,parent_id,de,en // 1,,Tier,animal // 2,1,Kuh,cow // 3,,Pilz,fungus",
            "hold the names",
            "Tier/Kuh, Pilz",
        ),
        ("category,new path // a > x,b > x // a > y,b > y", "all hold paths", "a/x, a/y"),
        ("35 Film > a // 120 Film > b", "may be an id", "35 Film/a, 120 Film/b"),
        ("Wear > Tees // Sale, Wear > Caps", "several paths", "Wear/Tees, Sale, Wear/Caps"),
        (
            "gender,category,type // m,a,x // w,a,x // m,a,y // w,b,z",
            "not clear",
            "m/a/x, w/a/x, m/a/y, w/b/z",
        ),
        ("id,group,subgroup,Ding // 1,a,x,p // 2,a,x,q // 3,b,y,r", "not clear", "a/x/p, a/x/q, b/y/r"),
        ("level1,level2 // a,x // a,x // b,x // b,y", "several parents", "a/x, b/y"),
        ("level1,level2 // a,x // b,x", "several parents", "a/x, b/x"),
        (
            "class,order,family // Aves,O,F // Mammalia,P,G // ,Q,H // ,R,I",
            "'class' is empty",
            "O/F, P/G, Q/H, R/I",
        ),
        (
            "level1,level2,level3,level4 // a,b,c,d // a,,e,f // a,b,,g",
            "'level2' is.* 'level3' is",
            "a/d, a/f, a/g",
        ),
    ],
)
def test_the_first_advice_of_a_refusal_works(read, text, message, leaves):
    assert follow_refusal(partial(read, text), message) == leaves


@pytest.mark.parametrize(
    ("text", "options", "leaves"),
    [
        ("Raum,Ding // x,a // x,b", {"levels": [1, 2]}, "Raum/Ding, x/a, x/b"),
        ("a,b // a,v // b,w // c,x // d,y // e,z", {"form": "edges"}, "a/v, a/b/w, c/x, d/y, e/z"),
        ("group,kind // a,x // ,y // b,z", {"form": "outline"}, "a/x, a/y, b/z"),
    ],
)
def test_the_second_advice_works_too(read, text, options, leaves):
    [(name, value)] = options.items()
    with pytest.raises(InputError) as refusal:
        read(text)
    assert f"{name}={value!r}" in str(refusal.value)
    assert read(text, **options) == leaves


@pytest.mark.parametrize(
    ("text", "message", "mistake", "correction", "leaves"),
    [
        ("Tree // a,x // a,y", "Put an empty row under a title", "Tree", "Tree // ", "a/x, a/y"),
        ("group,kind // a,x // #N/A,y", "Write the name", "#N/A", "b", "a/x, b/y"),
        ("group,kind // a,x // a,y // ,z", "Write the missing names", " ,z", " b,z", "a/x, a/y, b/z"),
        ("a > b // a >  > c", "has an empty name", ">  >", "> d >", "a/b, a/d/c"),
        ("7 a > x // 19 a > y", "write ' - ' after each", " a >", " - a >", "a/x, a/y"),
        ("parent,child // r,a // a,b // b,a", "Remove one of these rows", " // b,a", "", "a/b"),
        ("id,parent_id,name // 1,,a // 2,9,x", "Add one", "2,9", "9,,b // 2,9", "a, b/x"),
        ('{"a": ["x",], "b": []}', "remove the comma", ",]", "]", "a/x, b"),
        ('{"a": ["x"], "b": "y"}', "Write a class as", '"y"', '["y"]', "a/x, b/y"),
    ],
)
def test_a_file_reads_once_it_is_corrected_as_advised(read, text, message, mistake, correction, leaves):
    with pytest.raises(InputError, match=message):
        read(text)
    assert read(text.replace(mistake, correction)) == leaves
