"""What a column's heading says about its role."""

import re
import unicodedata
from functools import lru_cache

# Biological ranks from coarse to fine, in English, Latin, German, French and Spanish.
_RANKS = (
    "kingdom regnum reich regne reino",
    "phylum stamm embranchement filo",
    "class classis klasse classe clase",
    "order ordo ordnung ordre orden",
    "family familia familie famille",
    "tribe tribus tribu",
    "genus gattung genre genero",
    "species art espece especie",
)
KINGDOM, PHYLUM, CLASS, ORDER, FAMILY, TRIBE, GENUS, SPECIES = range(len(_RANKS))
_RANK_PREFIXES = {"super": -0.3, "": 0.0, "sub": 0.2, "unter": 0.2, "infra": 0.4}
_RANK_PLACES = {
    prefix + word: place + shift
    for place, words in enumerate(_RANKS)
    for word in words.split()
    for prefix, shift in _RANK_PREFIXES.items()
} | {"specificepithet": SPECIES, "iconic": KINGDOM + 0.5}  # From Darwin Core and iNaturalist.
_COARSER = "super|ober|haupt|main|master|top|coarse|grand|parent"
_FINER = "sub|unter|sous|fine|leaf|child"
_LEVEL = (
    rf"(?:{_COARSER}|{_FINER}|product|article|item|waren)*"
    r"(?:[ck]ategor(?:y|ie|ia)[sn]?|level|lvl|tier|ebene|niveau|nivel|group|groupe|gruppe|grupo|type|typ|tipo|"
    r"kind|class|department|division|section|segment|coarse|medium|fine|leaf|label|taxon|make|model|breed|"
    r"parent|child)+"
)

# The words that mark a role, as patterns for `says`.
IDS = "id|ids|index|idx|no|nr|num|number|code|key|uid|uuid|sku|wnid|identifier|slug"
NAMES = "name|names|title|label|nom|nombre|bezeichnung"
VARIETIES = "variety|cultivar|breed|strain|morph|sorte|rasse"
ITEMS = f"object|product|item|article|artikel|produkt|variant|{VARIETIES}"
PARENTS = "parent|parents|broader|hypernym|pid|from"
CHILDREN = "child|children|narrower|hyponym|node|to|target"
PATHS = "path|paths|breadcrumb|breadcrumbs|hierarchy|taxonomy|lineage"
REMARKS = (
    "notes?|comments?|remarks?|description|bemerkung|notiz|kommentar|url|link|date|count|file|filename|"
    "filepath|image|photo|source|author|authorship|photographer|status|split"
)
# These may be levels of a plain tree, but beside named levels they describe the thing photographed.
TRAITS = (
    "site|locality|location|place|station|country|observer|recorder|collector|user|license|camera|sex|gender|"
    "age|stage|behaviou?r|colou?r|size|season|brand|vendor|guess|path|deployment|"
    "annotator|labell?er|by|prediction|predicted"
)
SCIENTIFIC = "scientific|sci|latin|binomial|canonical|wissenschaftlicher|scientifique|cientifico"
VERNACULAR = "common|com|english|vernacular|deutscher|vernaculaire|comun"


@lru_cache(maxsize=4096)
def split_words(heading: str) -> tuple[str, ...]:
    """Splits `masterCategory_2` into master, category and 2, without accents."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", heading))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain)
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def says(heading: str, *roles: str) -> bool:
    """Tells whether a word of the heading marks one of the roles."""
    return any(re.fullmatch(role, word) for word in split_words(heading) for role in roles)


def _find_core(heading: str) -> str:
    """Joins the words that matter: `taxon_family_name` and `Family (Latin)` are `family`."""
    before, _, remark = heading.partition("(")
    if says(remark, _COARSER, _FINER):  # `Category (sub)` is `subcategory`.
        before = f"{remark} {before}"
    for text in (before, heading):
        if words := [word for word in split_words(text) if not re.fullmatch(f"{NAMES}|dwc|taxon", word)]:
            return "".join(words)
    return "".join(split_words(heading)[:1])


def find_level_number(heading: str) -> int | None:
    match = re.fullmatch(rf"(?:l|cat|rank|depth|{_LEVEL})(\d\d?)(?:{NAMES})?", "".join(split_words(heading)))
    return int(match[1]) if match else None


def find_rank(heading: str) -> float | None:
    """Returns the place of a biological rank, from the top. Minor ranks lie between whole numbers."""
    # eBird writes ORDER1, since databases reserve the word ORDER.
    return _RANK_PLACES.get(_find_core(heading).removesuffix("1"))


def names_taxon(heading: str) -> bool:
    """Tells whether a column holds scientific names, which may be of any rank."""
    return bool(re.fullmatch(f"(?:{SCIENTIFIC}|taxon)(?:name)?", _find_core(heading)))


def names_level(heading: str) -> bool:
    if find_level_number(heading) is not None or find_rank(heading) is not None:
        return True
    return names_taxon(heading) or bool(re.fullmatch(_LEVEL, _find_core(heading)))


def names_leaf(heading: str) -> bool:
    """Tells whether a heading is that of a last level, such as `species`, `name` or `product`."""
    if names_level(heading):
        return find_rank(heading) == SPECIES or names_taxon(heading)
    return says(heading, NAMES, ITEMS)


def split_prefixes(heading: str) -> tuple[int, str]:
    """Splits `subcategory` into 1 and `category`, and `main group` into -1 and `group`."""
    core = _find_core(heading)
    fineness = len(re.findall(_FINER, core)) - len(re.findall(_COARSER, core))
    return fineness, re.sub(f"{_FINER}|{_COARSER}", "", core)


def is_heading(text: str) -> bool:
    """Tells whether a text is a familiar heading, judging by its last word."""
    last_word = "".join(split_words(text)[-1:])
    is_remark = says(last_word, IDS, PATHS, REMARKS, "target")
    return is_remark or names_level(text) or names_level(last_word) or names_leaf(last_word)
