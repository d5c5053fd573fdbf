"""Reading a split from the name of a folder, from a heading or from a cell."""

import re
import unicodedata
from typing import NamedTuple

from hier_zoo.data.listing import TEST, TRAIN, VALIDATION

_PARTS = {
    **dict.fromkeys(["train", "training", "trainings", "trainval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout"], TEST),
}
# These are everyday words too: a `valid` beside `invalid` is no split.
_EVERYDAY_WORDS = ("valid", "dev")
_FILLER = "(?:data|dataset|set|split|image|img|photo|picture|pic|file|sample|flag|is|daten|bilder|foto)s?"
_SPLIT_WORD = re.compile(rf"(?:{_FILLER})?({'|'.join(_PARTS)})(?:{_FILLER})?")


class SplitName(NamedTuple):
    """`rest` is what else the name says: nothing for `TestPhotos`, "tube" for `test tube`."""

    part: int
    rest: str
    is_everyday: bool


def parse_split_name(name: str) -> SplitName | None:
    """Returns the split that a name speaks of, if it speaks of exactly one.

    >>> parse_split_name("TrainingPhotos").part == TRAIN, parse_split_name("seg_test").rest
    (True, 'seg')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).casefold()
    spaced = re.sub(r"h[eo]ld[\s_-]?out", "holdout", spaced)
    spaced = re.sub(r"train[\s_+-]val\b", "trainval", spaced)
    spaced = re.sub(r"\bdo[\s_-]not\b.*", "", spaced)  # `test (do not use)` is no `not test`.
    split_words, rest = [], []
    for word in re.findall(r"[^\W\d_]+", spaced):
        if match := _SPLIT_WORD.fullmatch(word):
            split_words.append(match[1])
        elif not re.fullmatch(f"{_FILLER}|in|for|used?", word):
            rest.append(word)
    parts = {_PARTS[word] for word in split_words}
    if len(parts) != 1 or {"no", "non", "not"} & set(rest):
        return None
    return SplitName(parts.pop(), "".join(rest), split_words[0] in _EVERYDAY_WORDS)
