"""An error's place on the form, and its remedies as buttons.

The library words a remedy as flags that work when pasted, so both are read from the message.
"""

import re
import shlex
from dataclasses import dataclass

from itemlens.app.forms import FIELDS
from itemlens.app.outline import Values

_BY_FLAG = {field.flag: field for field in FIELDS.values()}
_FLAG = re.compile(r"--[a-z][a-z-]*")
_VALUE = r"""(?:'[^']*'(?:"'"'[^']*')*|(?!--)[\w@%+=:,./-]*[\w@%+=/-])"""
"""As `shlex.quote` writes it, less the sentence's own punctuation."""
_SWITCHES = "|".join(flag for flag, field in _BY_FLAG.items() if field.kind == "switch")
_SETTING = rf"(?:(?:{_SWITCHES})\b|--[a-z][a-z-]* {_VALUE})"
_OFFER = re.compile(
    rf"(?:\b((?:[Ii]f|[Ff]or|[Tt]o) [^.;:]*?), (?:and )?)?\b([Aa]dd|[Uu]se) ({_SETTING}(?: {_SETTING})*)"
)
_CALL = re.compile(r"^(analyze|check|rescore): ")


@dataclass(frozen=True)
class Remedy:
    label: str
    added: Values
    replaces: bool = False
    """Whether a list's entries give way to these."""

    def applied(self, values: Values) -> Values:
        changed = dict(values)
        for name, entries in self.added.items():
            kept = values.get(name, []) if FIELDS[name].is_list and not self.replaces else []
            changed[name] = list(dict.fromkeys([*kept, *entries]))
        return changed


@dataclass(frozen=True)
class Problem:
    message: str
    field: str | None
    """None if it is with the file itself."""
    remedies: list[Remedy]

    @classmethod
    def of(cls, error: Exception, values: Values) -> "Problem":
        message = _CALL.sub("", str(error))
        offers = [remedy for found in _OFFER.finditer(message) if (remedy := _offer(*found.groups()))]
        field = _field_at_fault(message, values)
        return cls(message, field, [*offers, *_respellings(message, field, values)])


def _offer(condition: str | None, verb: str, flags: str) -> Remedy | None:
    added: Values = {}
    words = iter(shlex.split(flags))
    for flag in words:
        if (field := _BY_FLAG.get(flag)) is None:
            return None
        value = "true" if field.kind == "switch" else next(words)
        if value == field.placeholder:  # as in "Add --group COLUMN"
            return None
        added.setdefault(field.name, []).append(value)
    label = f"{condition}: {verb} {flags}" if condition else f"{verb} {flags}"
    return Remedy(label[0].upper() + label[1:], added, replaces=verb.lower() == "use")


def _field_at_fault(message: str, values: Values) -> str | None:
    """The one that the message opens with; or that holds a name which it does not know; or its first flag's."""
    opening = re.match(r"(?:--)?([a-z_-]+)(?::| is )", message)
    if opening and opening[1].replace("-", "_") in FIELDS:
        return opening[1].replace("-", "_")
    if unknown := re.search(r'\bno \w+ "(.+?)"', message):
        for name, entries in values.items():
            if any(unknown[1] in (entry, *re.split("[=:,*]", entry)) for entry in entries):
                return name
    return next((_BY_FLAG[flag].name for flag in _FLAG.findall(message) if flag in _BY_FLAG), None)


def _respellings(message: str, field: str | None, values: Values) -> list[Remedy]:
    found = re.search(r'\bno \w+ "(.+?)".*Did you mean "(.+)"\?', message)
    if not found or field not in values:
        return []
    wrong = re.compile(rf"(?<![^=:,*]){re.escape(found[1])}(?![^=:,*])")
    mended = [wrong.sub(lambda _: found[2], entry) for entry in values[field]]
    return [Remedy(f'Use "{found[2]}"', {field: mended}, replaces=True)] if mended != values[field] else []
