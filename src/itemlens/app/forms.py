"""Form fields, made from the same settings as the flags, and the way back from a form to keywords."""

import dataclasses
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from starlette.datastructures import FormData

from itemlens.app.outline import Values
from itemlens.errors import InputError, quoted
from itemlens.options import Options
from itemlens.settings import SECTIONS, RescoreSettings, Settings

Kind = Literal["file", "switch", "choice", "column", "columns", "lines", "text"]
_KEY_AS_TEXT = re.compile(r"first-row|[A-Za-z0-9|, ]{2,}")
"""Options such as DBAC. No path has this form."""
_LABELS = {
    "group": "Groups to compare",
    "continuous": "Quantities to compare by",
    "reference": "Reference group",
    "key": "Answer key",
    "cut_score": "Pass mark or cut-off",
    "missing": "Codes for no answer",
    "id": "Identifier",
    "keep_na": "Keep NA as a group",
    "jk_zone": "Jackknife zone",
    "jk_rep": "Jackknife half",
    "alpha": "Significance level",
    "jobs": "Cores",
}
"""Where the flag's name would not do."""
LAYOUT = ("sheet", "encoding", "no_header", "skip_rows", "layout", "split")
"""The settings that decide which columns a file has. So does `people`, with `id`."""


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    about: str
    default: Any
    choices: tuple[str, ...]
    placeholder: str
    section: str

    @classmethod
    def of(cls, setting: dataclasses.Field[Any]) -> "Field":
        declared = setting.type
        shown = setting.metadata["shown"]
        literals = [own for own in (declared, *get_args(declared)) if get_origin(own) is Literal]
        choices = get_args(literals[0]) if literals else ()
        kind: Kind = "text"
        if declared is Any or "FILE" in shown:  # the library would take text as a path
            kind = "file"
        elif declared is bool:
            kind = "switch"
        elif choices:
            kind = "choice"
        elif get_origin(declared) is tuple:
            kind = "columns" if shown in ("COLUMN", "COLUMNS", "ITEMS") else "lines"
        elif shown == "COLUMN":
            kind = "column"
        about = re.sub(r"; repeat( for several)?", "; one to a line", setting.metadata["about"])
        return cls(setting.name, kind, about, setting.default, choices, shown, setting.metadata["section"])

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, self.name.replace("_", " ").capitalize())

    @property
    def is_list(self) -> bool:
        return self.kind in ("columns", "lines")


def _fields_of(options: type[Options]) -> dict[str, Field]:
    return {setting.name: Field.of(setting) for setting in dataclasses.fields(options)}


FIELDS = _fields_of(Settings)
RESCORE_FIELDS = {name: field for name, field in _fields_of(RescoreSettings).items() if name in ("id", "cut_score")}
"""The others say where files have moved, which they do not here."""


def folded_sections(shown: Collection[str]) -> dict[str, list[Field]]:
    """The other fields, under the headings of `--help`."""
    sections: dict[str, list[Field]] = {name: [] for name in (*SECTIONS, "")}
    for field in FIELDS.values():
        if field.name not in shown:
            sections[field.section].append(field)
    return {name or "Running": own for name, own in sections.items() if own}


def read_values(form: FormData, fields: dict[str, Field]) -> Values:
    """A field may have several controls, such as boxes to tick and lines to type."""
    values = {}
    for name, field in fields.items():
        texts = [text for text in form.getlist(name) if isinstance(text, str)]
        entries = list(dict.fromkeys(line.strip() for text in texts for line in text.splitlines() if line.strip()))
        if not field.is_list:
            entries = entries[-1:]  # a switch sends "false", and then "true" if it is ticked
        if entries and entries != [str(field.default).lower()] and entries != [str(field.default)]:
            values[name] = entries
        elif entries and field.default is None:
            values[name] = entries  # a column may be named None
    return values


def _without_leftovers(values: Values, columns: Collection[str]) -> Values:
    """Drop what a form sends without meaning it: a tick on an item that has another role, and the reference of a
    column that is not compared."""
    roles = [name for name in values if FIELDS[name].placeholder in ("COLUMN", "COLUMNS") and name != "split"]
    taken = {entry for name in roles for entry in values[name]}
    if "long" in values or "occasion" in values:  # the items are then not named by their columns
        taken = set(columns)
    compared = set(values.get("group", [])) - set(values.get("continuous", []))
    idle = tuple(f"{column}=" for column in columns if column not in compared)
    return values | {
        "items": [entry for entry in values.get("items", []) if entry not in taken],
        "reference": [entry for entry in values.get("reference", []) if not entry.startswith(idle)],
    }


def keywords(values: Values, uploads: dict[str, str], columns: Collection[str] = ()) -> dict[str, Any]:
    """For `analyze` and `check`. A file is only ever one that was uploaded."""
    settings: dict[str, Any] = {}
    for name, entries in _without_leftovers(values, columns).items():
        field = FIELDS[name]
        if not entries or name in uploads:
            continue
        if field.kind == "file" and not (name == "key" and _KEY_AS_TEXT.fullmatch(entries[0])):
            raise InputError(f"{field.flag}: {quoted(entries[0])} cannot be typed here. Choose a file to upload.")
        settings[name] = entries if field.is_list else entries[0]
    return settings | uploads
