"""How the name of a class, column or folder is cleaned and compared."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

NamePath = tuple[str, ...]
PATH_SEPARATOR = " > "

_SPACES = re.compile(r"[\s_]+")
# Also what a file name cannot hold, and what people write in its place or leave out.
_PUNCTUATION = re.compile(r"""[\s_/\\:*?"<>|,.'’-]+""")
_LEADING_NUMBER = re.compile(r"^(?:\d+|n\d{8})[\s._-]+(?=.)")


def clean_name(text: str) -> str:
    """Puts a name on one line, with plain spaces and composed accents."""
    if not text.isprintable():
        text = " ".join(text.replace("\0", " ").split())
    return unicodedata.normalize("NFC", text).strip()


@lru_cache(maxsize=1 << 16)
def fold_name(name: str, *, punctuation: bool = False) -> str:
    """Returns the form in which names are compared: without case, spaces and underscores.

    With `punctuation`, the marks that a file name may have lost do not count either.

    >>> fold_name("Red_Fox"), fold_name("T-shirt/top"), fold_name("T-shirt/top", punctuation=True)
    ('redfox', 't-shirt/top', 'tshirttop')
    """
    lower = unicodedata.normalize("NFKC", name).casefold()
    folded = ""
    for part in (_PUNCTUATION if punctuation else _SPACES).split(lower):
        # Numbers stay apart, or 1/2 and 1.2 would be 12.
        folded += f"_{part}" if folded[-1:].isdigit() and part[:1].isdigit() else part
    return folded or lower


def drop_leading_number(name: str) -> str:
    """Removes the number or WordNet id that datasets put before a folder's name.

    >>> drop_leading_number("005.Oak_Tree"), drop_leading_number("n02085620-Chihuahua")
    ('Oak_Tree', 'Chihuahua')
    """
    return _LEADING_NUMBER.sub("", name)


def join_path(names: Sequence[str]) -> str:
    """Writes a path as `animal > pet > cat`."""
    return PATH_SEPARATOR.join(names)
