"""Read an item bank, and line its categories up with the answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from itemlens.data.bank import Bank, BankItem
from itemlens.data.responses import Responses
from itemlens.engines.links import Family
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.formats import open_table
from itemlens.io.header import Request
from itemlens.io.names import Names, folded
from itemlens.io.table import BLANKS, as_number
from itemlens.settings import DataSettings

_SPELLINGS = {
    "item": "item|item ?id|item ?name|id|name|label",
    "a": "a|a1|slope|discrimination",
    "b": "b|difficulty|location",
    "c": "c|g|guess|guessing",
    "upper": "u|upper",
    "model": "model|type|item ?type",
    "metric": "metric|scaling",
    "n": "n|people",
    "lowest": "lowest",
    "group": "group",
    "intercept": "d|intercept",
}
_NUMBERED = {"b": "b|difficulty|threshold|step", "d": "d", "tau": "tau"}
_BINARY_MODELS = ("rasch", "1pl", "2pl", "3pl", "1plm", "2plm", "3plm", "drm")
_ORDERED_MODELS: dict[str, Family] = {
    "graded": "graded",
    "grm": "graded",
    "gpcm": "gpcm",
    "pcm": "gpcm",
    "rsm": "gpcm",
    "rasch": "gpcm",
}
_FURTHEST_DIFFICULTY = 10.0
"""A median beyond this is a reporting scale, such as one with a mean of 500."""
_FEWEST_KNOWN = 2


def _role(header: str) -> str | None:
    """What a column holds, as one of our own names: a, b, b1, tau2 and so on."""
    if header == "D":  # d is an intercept
        return "metric"
    name = re.sub(r"[_.]", " ", folded(header))
    for role, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, name):
            return role
    for role, pattern in _NUMBERED.items():
        if found := re.fullmatch(rf"(?:{pattern}) ?([0-9]+)", name):
            return f"{role}{int(found[1])}"
    return None


@dataclass(frozen=True)
class _Entry:
    """One row of the bank."""

    place: str
    cells: Mapping[str, str]
    """By role, without the blank ones."""

    def fault(self, text: str) -> InputError:
        return InputError(f"{self.place}: {self.cells['item']} {text}")

    def number(self, role: str) -> float | None:
        if role not in self.cells:
            return None
        if (number := as_number(self.cells[role])) is None:
            raise self.fault(f"has {quoted(self.cells[role])} as its {role}. Give a number.")
        return number

    def numbered(self, stem: str) -> list[float]:
        places = sorted(int(role[len(stem) :]) for role in self.cells if re.fullmatch(rf"{stem}[0-9]+", role))
        if places and places != [*range(1, len(places) + 1)]:
            raise self.fault(f"has only {listing(f'{stem}{k}' for k in places)}. Number them from 1, with no gap.")
        return [self.number(f"{stem}{place}") or 0.0 for place in places]

    def difficulties(self, a: float) -> list[float]:
        """b1, b2, ...; Muraki's b - d_k; Andrich's b + tau_k; b; or -d / a."""
        if thresholds := self.numbered("b"):
            return thresholds
        if (b := self.number("b")) is not None:
            return [b - d for d in self.numbered("d")] or [b + tau for tau in self.numbered("tau")] or [b]
        if self.numbered("d"):
            raise self.fault("has d1, d2, ... but no b, and programs differ in what those mean. Give b1, b2, ...")
        intercept = self.number("intercept")
        return [] if intercept is None else [-intercept / a]

    def family(self, categories: int, guessing: float) -> Family:
        model = folded(self.cells.get("model", ""))
        if model and model not in _ORDERED_MODELS and (categories > 2 or model not in _BINARY_MODELS):
            raise self.fault(
                f"has the model {quoted(self.cells['model'])} and {categories} categories. Write rasch, 1pl, 2pl or "
                "3pl for a binary item, and graded or gpcm for an ordered one."
            )
        if categories == 2:
            return "3pl" if guessing else "graded"
        if guessing:
            raise self.fault(f"has {categories} categories and a c of {guessing:g}. Only binary items have a c.")
        return _ORDERED_MODELS.get(model, "graded" if {"a", "b1"} <= self.cells.keys() else "gpcm")

    def item(self, metric: float) -> BankItem | None:
        """None if it has not been calibrated."""
        a = self.number("a")
        if a == 0:
            raise self.fault("has a slope of 0, so it measures nothing. Mend it, or take the item out of the bank.")
        if not (difficulties := self.difficulties(a or 1.0)):
            return None
        guessing = self.number("c") or 0.0
        if not 0 <= guessing < 1:
            raise self.fault(f"has a c of {guessing:g}. Give the chance of a lucky guess, from 0 to below 1.")
        if self.number("upper") not in (None, 1):
            raise self.fault("has an upper asymptote below 1. Give the parameters of a model with at most three.")
        if (people := self.number("n")) is not None and people <= 0:
            raise self.fault(f"has an n of {people:g}. Give the people that it was calibrated on, or leave it blank.")
        family = self.family(len(difficulties) + 1, guessing)
        item = BankItem(
            family, metric * (a or 1.0), tuple(difficulties), guessing, people or np.inf, self.number("lowest")
        )
        if family == "graded" and not item.is_in_order:
            raise self.fault(
                f"has the thresholds {listing(f'{b:g}' for b in difficulties)}, and a graded item's must be in order. "
                "If it is a partial credit item, write gpcm in a column model."
            )
        return item


def _entries(source: Any) -> list[_Entry]:
    table = open_table(source, Request())
    headers: dict[str, str] = {}
    for name in table.names.names:
        if (role := _role(name)) and (role not in headers or folded(name) == role):
            headers[role] = name
    if any(re.fullmatch(r"a2|slope_(?!se$).+", folded(name)) for name in table.header):
        raise InputError(f"{table.place} has slopes on several factors. --bank takes one scale; give each its own run.")
    if "item" not in headers or not headers.keys() & {"b", "b1", "d1", "intercept"}:
        raise InputError(
            f"{table.place} has the columns {listing(table.header)}. --bank needs item and b (or b1, b2, ...), with "
            "any of a, c, model and D; or the parameters.csv of `itemlens fit`."
        )
    entries = []
    for row, values in enumerate(table.cells(list(headers.values()), slice(None))):
        cells = {role: value for role, value in zip(headers, values, strict=True) if folded(value) not in BLANKS}
        if "item" in cells:
            entries.append(_Entry(table.at(row), cells))
    if "a" in headers:
        for entry in entries:
            is_rasch = folded(entry.cells.get("model", "")) in ("rasch", "pcm", "rsm")
            if "a" not in entry.cells and entry.cells.keys() & {"b", "b1"} and not is_rasch:
                raise entry.fault("has a difficulty but no a. Fill it in, or take the item out of the bank.")
    return entries


def _metric(entries: list[_Entry], given: float | None) -> float:
    stated = {entry.number("metric") for entry in entries if "metric" in entry.cells}
    if len(stated) > 1 or not all(own and 1 <= own <= 2 for own in stated):
        raise InputError(
            f"The bank's D is {listing(sorted(f'{own:g}' for own in stated))}. Give one for all items: 1 or 1.7."
        )
    return given or next(iter(stated), None) or 1.0


def read_bank(source: Any, metric: float | None) -> Bank:
    """Of our own parameters.csv, an item that had parameters for each group is not taken as known."""
    entries = _entries(source)
    metric = _metric(entries, metric)
    items: dict[str, BankItem] = {}
    is_by_group = any(entry.cells.get("group") == "(all)" for entry in entries)
    for entry in entries:
        if is_by_group and entry.cells.get("group") != "(all)":
            continue
        if entry.cells["item"] in items:
            raise entry.fault("is listed again. Keep one row for each item.")
        if item := entry.item(metric):
            items[entry.cells["item"]] = item
    if not items:
        raise InputError("The bank has no item with a difficulty. Check the file that --bank names.")
    middle = np.median([b for item in items.values() for b in item.difficulties])
    if abs(middle) > _FURTHEST_DIFFICULTY:
        raise InputError(f"The bank's median difficulty is {middle:g}. Give its parameters in logits or in SDs.")
    return Bank(items, metric, has_common_slope=len({item.slope for item in items.values()}) == 1)


def _lowest_score(ranges: Mapping[str, tuple[float, float]], categories: int) -> float:
    """Whether items with this many categories are scored from 0 or from 1, by the (lowest, highest) scores of each."""
    fitting = {
        lowest: sum(lowest <= low and high < lowest + categories for low, high in ranges.values()) for lowest in (0, 1)
    }
    if fitting[0] == fitting[1] == len(ranges) and categories > 2:
        raise InputError(
            f"{listing(ranges, 4)}: the answers could be scored from 0 to {categories - 1} or from 1 to {categories}. "
            f"Say which with --levels 0:{categories - 1} or --levels 1:{categories}, or in a column lowest of the bank."
        )
    return max(fitting, key=fitting.__getitem__)


def _aligned(responses: Responses, bank: Bank, floors: Mapping[str, float]) -> Responses:
    """With each bank item's points counted from its lowest category, whether or not anyone chose that."""
    answers = responses.answers
    worth = responses.worth
    is_chosen = answers.cell_counts > 0
    scores = {
        name: worth[answers.cells_of(j)][is_chosen[answers.cells_of(j)]] for j, name in enumerate(responses.items)
    }
    lowest_of = {name: floors[name] for name in bank.items if name in floors}
    lowest_of |= {name: item.lowest for name, item in bank.items.items() if item.lowest is not None}
    unknown = [name for name in bank.items if name not in lowest_of and len(scores[name])]
    for categories in sorted({bank.items[name].categories for name in unknown}):
        alike = [name for name in unknown if bank.items[name].categories == categories]
        ranges = {name: (scores[name].min(), scores[name].max()) for name in alike}
        lowest_of |= dict.fromkeys(alike, _lowest_score(ranges, categories))

    lowest = np.array([lowest_of.get(name, own) for name, own in zip(responses.items, responses.lowest, strict=True)])
    strays = {
        name: scores[name][~np.isin(scores[name] - lowest_of[name], np.arange(item.categories))]
        for name, item in bank.items.items()
        if name in lowest_of
    }
    if disagreeing := [name for name, own in strays.items() if len(own)]:
        name = disagreeing[0]
        top = lowest_of[name] + bank.items[name].categories - 1
        raise InputError(
            f"The categories of {listing(disagreeing)} disagree with the bank's. It scores {name} from "
            f"{lowest_of[name]:g} to {top:g}, and the answers have {listing(f'{own:g}' for own in strays[name])}. "
            "Score them as the bank does, with --recode or --missing; or take them out of it, to be calibrated anew."
        )
    raised = np.where(answers.by_item(is_chosen) > 0, (responses.lowest - lowest) / responses.point, 0)
    points = answers.points + raised.round().astype(np.int64)[answers.item_of_cell]
    if (points == answers.points).all():
        return responses
    return replace(responses, answers=replace(answers, points=points), lowest=lowest.astype(responses.lowest.dtype))


def _notes(responses: Responses, whole: Bank, bank: Bank, unused: list[str]) -> list[str]:
    models = {"graded": "graded", "gpcm": "partial credit"}
    ordered = sorted({models[item.family] for item in bank.items.values() if item.categories > 2})
    read_as = f"The bank has {counted(len(whole.items), 'item')}, read with D = {bank.metric:g}"
    notes = [f"{read_as}; its ordered items are {' or '.join(ordered)}." if ordered else f"{read_as}."]
    if unused:
        notes.append(f"In the bank but not in the data: {listing(unused)}.")
    if new := [name for name in responses.items if name not in bank.items]:
        notes.append(f"Not in the bank, so to be calibrated onto its scale: {listing(new)}.")
    return notes


def with_bank(responses: Responses, settings: DataSettings, floors: Mapping[str, float]) -> Responses:
    """`floors` are the lowest scores of the items whose levels the user declared."""
    if settings.bank is None:
        if settings.bank_metric is not None:
            raise InputError("--bank-metric is the D of a bank's parameters. Give those with --bank.")
        return responses
    if len(responses.factors) > 1:
        raise InputError("A bank has one scale. Leave out --factors, and analyse each scale with its own bank.")
    whole = read_bank(settings.bank, settings.bank_metric)
    listed = Names(list(whole.items), "the bank", "item")
    spellings = {name: listed.one(name, "--bank") for name in responses.items if name in listed}
    if len(spellings) < _FEWEST_KNOWN:
        raise InputError(
            f"The bank holds {len(spellings) or 'none'} of the items, and its scale needs {_FEWEST_KNOWN}. It has "
            f"{listing(whole.items, 4)}; the test has {listing(responses.items, 4)}. Give them the same names."
        )
    bank = replace(whole, items={name: whole.items[spelling] for name, spelling in spellings.items()})
    used = set(spellings.values())
    notes = _notes(responses, whole, bank, [name for name in whole.items if name not in used])
    return replace(_aligned(responses, bank, floors), bank=bank, notes=(*responses.notes, *notes))
