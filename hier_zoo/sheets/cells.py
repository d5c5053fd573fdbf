"""A cell as text that no spreadsheet program runs."""

import re
from typing import Any

NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


def cell_text(value: object) -> str:
    """Writes a value as a spreadsheet shows it: 12, not 12.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def guard_formula(value: Any) -> Any:
    risky = isinstance(value, str) and _FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def unguard_formula(cell: str) -> str:
    return cell[1:] if guard_formula(cell[1:]) == cell else cell
