"""Following the first advice of a refusal, as a user would."""

import ast
import re

import pytest

from hier_zoo import InputError

_OPTION = r"(\w+)=(\[.*?\]|'.*?') / --[\w-]+ (?:'.*?'|\S+)"


def read_first_advice(message):
    """Returns the first option in a message, with the one that `with` joins to it."""
    match = re.search(rf"{_OPTION}(?: with {_OPTION})?", message)
    assert match, f"No option is advised: {message}"
    names, values = match.groups()[::2], match.groups()[1::2]
    return {name: ast.literal_eval(value) for name, value in zip(names, values, strict=True) if name}


def follow_refusal(read, match):
    """Expects `read()` to be refused, and returns its result with the advised options."""
    with pytest.raises(InputError, match=match) as refusal:
        read()
    return read(**read_first_advice(str(refusal.value)))
