"""The one gateway for data: a path or frame and its settings in, `Responses` out."""

from dataclasses import replace
from typing import Any

import numpy as np

from itemlens import limits
from itemlens.data.responses import Grouping, Responses
from itemlens.engines.arrays import Array
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.answers import score
from itemlens.io.formats import open_table
from itemlens.io.item_info import ItemInfo, read_testlets
from itemlens.io.names import Names, folded
from itemlens.io.people import Reading, grouping_columns, read_groupings, with_references
from itemlens.io.raw import LongTable, read_wide
from itemlens.io.sampling import check_design_settings, complete_labels, read_design
from itemlens.io.table import Table
from itemlens.parallel import announce
from itemlens.settings import DataSettings

_SINGLE_COLUMNS = ("booklet", "weight", "cluster", "jk_zone", "jk_rep", "ability")


def _person_columns(table: Table, settings: DataSettings) -> list[str]:
    """Every column that has a role other than item."""
    columns = [column for crossed in grouping_columns(table, settings).values() for column in crossed]
    for role in _SINGLE_COLUMNS:
        if name := getattr(settings, role):
            columns.append(table.names.one(name, f"--{role.replace('_', '-')}"))
    columns += table.names.find(settings.covariates, "--covariates")
    return list(dict.fromkeys(columns + table.names.find(settings.replicate_weights, "--replicate-weights")))


def _item_columns(table: Table, settings: DataSettings, taken: list[str]) -> list[str]:
    specs = settings.items or [entry.partition("=")[2] for entry in settings.factors] or ["*"]
    alike = set(map(folded, taken))
    for spec in table.names.parts(specs):
        if folded(spec) in alike and table.names.one(spec, "--items") in taken:
            raise InputError(f"{quoted(spec)} is named both as an item and in another role. Leave it out of --items.")
    items = [name for name in table.names.find(specs, "--items") if name not in taken]
    if not settings.items:
        items.sort(key={name: position for position, name in enumerate(table.header)}.__getitem__)
    if not items:
        raise InputError(f"{table.place} has no item columns beside {listing(taken)}. Name them with --items.")
    return items


def item_names(responses: Responses) -> Names:
    return Names(responses.items, "the test", "item")


def _loads(items: list[str], settings: DataSettings) -> tuple[Array, tuple[str, ...]]:
    if not settings.factors:
        return np.ones((len(items), 1), bool), ("ability",)
    names, factors = Names(items, "the test", "item"), dict[str, Array]()
    for entry in settings.factors:
        name, _, spec = (part.strip() for part in entry.partition("="))
        if not name or not spec:
            raise InputError(
                f"--factors {quoted(entry)} lacks a name or items. Write it as NAME=ITEMS, like 'A=A1:A5'."
            )
        factors[name] = factors.get(name, False) | names.mask([spec], "--factors")
    limits.require_at_most(len(factors), limits.FACTORS, "Factors", "Analyse the scales in separate runs.")
    loads = np.column_stack(list(factors.values()))
    if unloaded := [item for item, row in zip(items, loads, strict=True) if not row.any()]:
        raise InputError(f"No factor holds {listing(unloaded)}. Add them to --factors, or leave them out of --items.")
    for position, (name, own) in enumerate(factors.items()):
        if own.sum() < 2:
            raise InputError(f"The factor {quoted(name)} has {counted(own.sum(), 'item')}. It needs at least 2.")
        if (loads[:, :position] == own[:, None]).all(axis=0).any():
            raise InputError(f"The factor {quoted(name)} has the same items as another, so they cannot be told apart.")
    return loads, tuple(factors)


def _drop_ungrouped(reading: Reading, groupings: list[Grouping], items: list[str]) -> list[Grouping]:
    """Leave out the rows that have no group before their cells are judged: they may be blank, or a row of totals."""
    grouped = np.any([grouping.codes >= 0 for grouping in groupings], axis=0) if groupings else None
    if grouped is None or grouped.all():
        return groupings
    if not grouped.any():
        raise InputError(f"{listing(grouping.name for grouping in groupings)} is blank in every row. Check --group.")
    filled = np.zeros((~grouped).sum(), bool) if items else np.ones((~grouped).sum(), bool)
    for column in reading.table.columns(items, reading.rows[~grouped]):
        filled |= column.where(bool)
    if not filled.all():
        reading.note(f"{counted((~filled).sum(), 'empty row')} skipped.")
    if filled.any():
        names = " or ".join(grouping.name for grouping in groupings)
        reading.note(f"{counted(filled.sum(), 'person', 'people')} with no {names} left out.")
    reading.rows = reading.rows[grouped]
    return [grouping.take(grouped) for grouping in groupings]


def read(source: Any, settings: DataSettings) -> Responses:
    check_design_settings(settings)
    announce("Reading the data")
    wanted = [*(settings.long or settings.items), *settings.group, *settings.continuous, *settings.covariates]
    wanted += [name for role in _SINGLE_COLUMNS if (name := getattr(settings, role))]
    table = open_table(source, wanted, settings.sheet, settings.encoding)
    if not settings.long:
        limits.require_at_most(table.length, limits.PEOPLE, "People", "Analyse a random sample of them.")
    reading = Reading(table, settings, np.arange(table.length), list(table.notes))
    taken = _person_columns(table, settings)
    long = LongTable.index(reading, taken) if settings.long else None
    columns = [] if long else _item_columns(table, settings, taken)
    if long:
        reading.rows = long.person_rows
    groupings = _drop_ungrouped(reading, read_groupings(reading), columns)
    raw = long.read(reading.rows) if long else read_wide(reading, columns)

    booklet = reading.labels(table.names.one(settings.booklet, "--booklet"))[0] if settings.booklet else None
    groups = [grouping.codes for grouping in groupings if grouping.values is None]
    scored = score(raw, reading, booklet, groups)
    items = [item.name for item in raw.items]
    loads, factors = _loads(items, settings)
    info = ItemInfo.read(settings.item_info).about(items)
    responses = Responses(
        tuple(items),
        scored.answers,
        scored.lowest,
        tuple(groupings),
        loads,
        factors,
        forms=scored.forms,
        choices=scored.choices,
        rows=reading.rows,
        testlets=read_testlets(items, settings.testlets, info),
        reversed_items=frozenset(Names(items, "the test", "item").find(settings.reverse, "--reverse")),
        item_texts=info.column("text"),
        item_features=info.features,
    )
    responses = _with_people(_without(responses, reading, ~scored.has_answer, "no answers"), reading)
    groupings = list(with_references(responses.groupings, reading))
    for grouping in groupings:
        if unknown := responses.people - grouping.sizes.sum():
            reading.note(f"{counted(unknown, 'person', 'people')} with no {grouping.name} left out of its analysis.")
    answers = responses.answers if responses.people == len(scored.has_answer) else responses.answers.compacted()
    return replace(responses, answers=answers, groupings=tuple(groupings), notes=tuple(reading.notes))


def _without(responses: Responses, reading: Reading, dropped: Array, reason: str) -> Responses:
    if dropped.all():
        raise InputError(f"Every row of {reading.table.place} has {reason}. Check the columns that you named.")
    if dropped.any():
        reading.note(f"{counted(dropped.sum(), 'row')} with {reason} left out.")
        reading.rows = reading.rows[~dropped]
    return responses.take(~dropped)


def _with_people(responses: Responses, reading: Reading) -> Responses:
    """Add the design, ability and covariates."""
    settings, names = reading.settings, reading.table.names
    if settings.booklet:
        complete_labels(reading, settings.booklet, "--booklet")
    if design := read_design(reading):
        responses = _without(replace(responses, design=design), reading, design.weights == 0, "a weight of zero")
    if settings.ability:
        ability = reading.quantity(names.one(settings.ability, "--ability"))
        responses = _without(replace(responses, ability=ability), reading, np.isnan(ability), f"no {settings.ability}")
        if np.nanmin(ability) == np.nanmax(ability):
            raise InputError(f"{settings.ability} is the same for everyone. Choose another column for --ability.")
    return replace(responses, covariates=reading.covariates(names.find(settings.covariates, "--covariates")))
