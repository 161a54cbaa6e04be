"""The errors that itemlens raises on purpose, and the phrases that they share."""

import difflib
from collections.abc import Iterable


class ItemlensError(Exception):
    """Base class of every error that itemlens raises on purpose."""


class InputError(ItemlensError, ValueError):
    """The data or the options are at fault. The message gives the place, the value and the remedy."""


class FitError(ItemlensError):
    """A model cannot be fitted to these data. The message says why."""


def quoted(value: object, longest: int = 60) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(value)[: longest + 1])
    return f'"{text if len(text) <= longest else text[: longest - 1] + "…"}"'


def listing(values: Iterable[object], most: int = 8) -> str:
    texts = [str(value) for value in values]
    if len(texts) > most:
        return f"{', '.join(texts[:most])} and {len(texts) - most:,} more"
    return ", ".join(texts)


def counted(number: float, noun: str, plural: str = "") -> str:
    return f"{int(number):,} {noun if number == 1 else plural or noun + 's'}"


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known name, or else some of them."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(wanted.casefold().strip(), folded, n=1)
    if nearest:
        return f"Did you mean {quoted(folded[nearest[0]])}?"
    return f"Found: {listing((quoted(name) for name in folded.values()), 12)}."
