"""The one error that a user's input can cause, and the wording its messages share."""

import difflib
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A file, label, option or array that cannot be used. The message names it and the fix."""


def install_command(extra: str) -> str:
    """Returns the command that adds one of the package's extras to the running environment."""
    from importlib import metadata  # Slow to import.

    # The extra's own requirements are named, because no index has a package called hier_zoo.
    marker = f'extra == "{extra}"'
    wanted = [line.partition(";")[0] for line in metadata.requires("hier_zoo") or [] if marker in line]
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])


@contextmanager
def naming_missing_backend() -> Iterator[None]:
    """Turns Keras' failure to import JAX, as it is imported itself, into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("jax", "jaxlib"):
            raise
        raise InputError(f"The JAX backend needs the jax extra: {install_command('jax')}") from error


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Returns the known name that `name` most resembles, if any does."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def listed(items: Sequence[object], most: int = 20, separator: str = ", ") -> str:
    """Joins the first `most` items, and says how many more there are."""
    rest = f"{separator}and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(map(str, items[:most])) + rest


def option(name: str, value: str | Sequence[str | int] | None = None) -> str:
    """Spells an option as Python and the command take it."""
    flag = f"--{name.replace('_', '-')}"
    if value is None:
        return f"{name}= ({flag})"
    typed = value if isinstance(value, str) else ",".join(map(str, value))
    shown = typed if re.fullmatch(r"[\w,.-]+", typed) else shlex.quote(typed)
    return f"{name}={value if isinstance(value, str) else list(value)!r} / {flag} {shown}"


def require_known(kind: str, name: object, known: Collection[str]) -> None:
    """Raises unless `name` is one of `known`; `kind` says what it names."""
    if isinstance(name, str) and name in known:
        return
    guess = nearest(str(name), known)
    hint = f" Did you mean {guess!r}?" if guess else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed(list(known), most=60)}.")
