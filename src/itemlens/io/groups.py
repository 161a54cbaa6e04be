"""The grouping variables, and the reference of each."""

from collections.abc import Sequence

import numpy as np

from itemlens import limits
from itemlens.data.responses import FEWEST_TO_SHOW, Grouping
from itemlens.errors import InputError, counted, listing, quoted, suggestion
from itemlens.io.names import folded, natural_key, typed
from itemlens.io.quantities import read_quantity
from itemlens.io.reading import Reading, code_flags
from itemlens.io.table import Table, as_number, same_value
from itemlens.settings import DataSettings


def grouping_columns(table: Table, settings: DataSettings) -> dict[str, list[str]]:
    """Each grouping variable's name, and the columns that it crosses."""
    variables = {}
    time = [settings.time] if settings.time else []
    for flag, specs in (("--group", settings.group), ("--continuous", settings.continuous), ("--time", time)):
        for spec in table.names.parts(specs):
            parts = [spec] if spec in table.names else spec.split("*")
            columns = [table.names.one(part, flag) for part in parts]
            variables["*".join(columns)] = columns
    return variables


def read_groupings(reading: Reading) -> list[Grouping]:
    """The grouping variables, with their labels in natural order."""
    table = reading.table
    groupings = []
    quantities = table.names.find(reading.settings.continuous, "--continuous")
    for name, columns in grouping_columns(table, reading.settings).items():
        if name in quantities:
            values = read_quantity(reading, name)
            known = ~np.isnan(values)
            if len(np.unique(values[known])) < 2:
                raise InputError(f"{name} does not vary, so there is nothing to compare. Choose another column.")
            codes = np.where(known, values > values[known].mean(), -1)
            groupings.append(Grouping(name, (f"lower {name}", f"higher {name}"), codes, values))
            continue
        codes, labels = reading.labels(columns[0])
        parts = [[label] for label in labels]
        for column in columns[1:]:
            more_codes, more = reading.labels(column)
            crossed = np.where((codes < 0) | (more_codes < 0), -1, codes * len(more) + more_codes)
            present = np.unique(crossed[crossed >= 0])
            codes = np.where(crossed < 0, -1, np.searchsorted(present, crossed))
            parts = [[*parts[code // len(more)], more[code % len(more)]] for code in present]
            labels = [" & ".join(own) for own in parts]
        by_column = {column: {" & ".join(own): own[k] for own in parts} for k, column in enumerate(columns)}
        groupings.append(Grouping(name, tuple(labels), codes, crossed=by_column if len(columns) > 1 else {}))
    return groupings


def _found(grouping: Grouping) -> str:
    return listing(f"{quoted(label)} ({size:,})" for label, size in zip(grouping.labels, grouping.sizes, strict=True))


def _reordered(grouping: Grouping, order: list[int], pooled: bool = False) -> Grouping:
    if order == [*range(len(grouping.labels))] and not pooled:
        return grouping
    lookup = np.full(len(grouping.labels) + 1, -1)
    lookup[order] = np.arange(len(order))
    labels = tuple(grouping.labels[k] for k in order)
    return Grouping(grouping.name, labels, lookup.take(grouping.codes), pooled=pooled, crossed=grouping.crossed)


def _checked(grouping: Grouping) -> Grouping:
    grouping = _reordered(grouping, np.flatnonzero(grouping.sizes).tolist())
    name = grouping.name
    count = len(grouping.labels)
    if count < 2:
        found = f"only {_found(grouping)}" if count else "no values"
        raise InputError(f"{name} has {found}. A comparison needs two groups; choose another column with --group.")
    remedy = f"Merge the small groups or, if it is a quantity, add {typed('--continuous', name)}."
    if count > 12 and np.median(grouping.sizes) < 20 and all(as_number(label) is not None for label in grouping.labels):
        raise InputError(f"{name} has {count:,} different numbers, most of them shared by few people. {remedy}")
    limits.require_at_most(count, limits.GROUPS, f"Groups in {name}", remedy)
    return grouping


def _point_out_strays(grouping: Grouping, reading: Reading) -> None:
    common = [label for label, size in zip(grouping.labels, grouping.sizes, strict=True) if size >= FEWEST_TO_SHOW]
    for label, size in zip(grouping.labels, grouping.sizes, strict=True):
        if size < FEWEST_TO_SHOW and len(common) > 1 and grouping.name in reading.table.names:
            hint = suggestion(label, common)
            reading.note(
                f"{grouping.name}: {quoted(label)} is a group of {counted(size, 'person', 'people')}. "
                f"{hint + ' ' if hint.startswith('Did') else ''}To leave it out, "
                f"add {code_flags('--missing', [grouping.name], [label])}."
            )


def _first_occasion(grouping: Grouping) -> int:
    """The lowest where occasions are numbered, and otherwise the one that comes first in the file."""
    if (
        all(any(map(str.isdigit, label)) for label in grouping.labels)
        and len({natural_key(label)[0][0] for label in grouping.labels}) == 1
    ):
        return min(range(len(grouping.labels)), key=lambda k: natural_key(grouping.labels[k]))
    return int(grouping.codes[grouping.codes >= 0][0])


def with_references(groupings: Sequence[Grouping], reading: Reading) -> tuple[Grouping, ...]:
    """Put each variable's reference first: the one asked for or so labelled, or else the largest group."""
    categorical = {grouping.name: _checked(grouping) for grouping in groupings if grouping.values is None}
    chosen: dict[str, int | None] = {}
    # A bare label goes to every variable that has it, unless COLUMN=LABEL says otherwise.
    for entry in sorted(reading.settings.reference, key=lambda entry: "=" in entry):
        column, _, label = entry.partition("=")
        targets = [grouping for name, grouping in categorical.items() if label and folded(name) == folded(column)]
        if not targets:
            label = entry
            targets = list(categorical.values())
        matched: dict[str, int | None] = {}
        for grouping in targets:
            coded = reading.table.value_labels.get(grouping.name, {}).get(label.strip(), label)
            places = [
                k for k, known in enumerate(grouping.labels) if same_value(known) in map(same_value, (label, coded))
            ]
            if places or folded(label) == "pooled":
                matched[grouping.name] = places[0] if places else None
        if not targets:
            raise InputError(f"--reference {quoted(entry)} is a group's label. Name the column of labels with --group.")
        if not matched:
            hint = suggestion(label, [known for grouping in targets for known in grouping.labels])
            found = " ".join(f"{g.name} has no value {quoted(label)}. Found: {_found(g)}." for g in targets)
            raise InputError(f"{found} {hint if hint.startswith('Did') else 'Give one of these to --reference.'}")
        chosen |= matched
    time = reading.settings.time and reading.table.names.one(reading.settings.time, "--time")
    for name, grouping in categorical.items():
        reference = chosen.get(name)
        first = int(grouping.sizes.argmax()) if reference is None else reference
        if name not in chosen and (named := [k for k, own in enumerate(grouping.labels) if folded(own) == "reference"]):
            first = named[0]
        elif name not in chosen and name == time:
            first = _first_occasion(grouping)
            reading.note(f"{name}: the reference is {quoted(grouping.labels[first])}, the first occasion.")
        elif name not in chosen:
            reading.note(f"{name}: the reference is {quoted(grouping.labels[first])}, the largest group.")
        _point_out_strays(grouping, reading)
        order = [first, *(k for k in range(len(grouping.labels)) if k != first)]
        categorical[name] = _reordered(grouping, order, name in chosen and reference is None and len(order) > 2)
    return tuple(categorical.get(grouping.name, grouping) for grouping in groupings)
