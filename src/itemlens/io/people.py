"""The columns that describe people: groups, covariates and ability."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from itemlens import limits
from itemlens.data.responses import Covariates, Grouping
from itemlens.engines.arrays import Array
from itemlens.errors import InputError, counted, listing, quoted, suggestion
from itemlens.io.names import folded, split_commas
from itemlens.io.strays import far_values, is_code
from itemlens.io.table import BLANKS, Table, as_number, same_value
from itemlens.settings import DataSettings

_STRAY_BELOW = 5


@dataclass(eq=False)
class Reading:
    """One table being read: which of its rows stand for the people kept so far, and what has been noted."""

    table: Table
    settings: DataSettings
    rows: Array
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _missing_codes(self) -> dict[str | None, set[str]]:
        codes: dict[str | None, set[str]] = {}
        for entry in self.settings.missing:
            column, _, listed = entry.rpartition("=")
            name = self.table.names.one(column, "--missing") if column else None
            codes.setdefault(name, set()).update(map(same_value, split_commas([listed])))
        return codes

    def has_own_codes(self, column: str) -> bool:
        return any(column in by for by in (self.table.value_labels, self.table.declared_missing, self._missing_codes))

    def is_missing_code(self, column: str, value: str, is_item: bool = False) -> bool:
        """Plain codes apply to items only: 9 may well be a real country or booklet."""
        declared = self.table.declared_missing.get(column)
        label = self.table.value_labels.get(column, {}).get(value, value)
        codes = self._missing_codes.get(column, set()) | (self._missing_codes.get(None, set()) if is_item else set())
        return bool(declared and declared(value)) or bool(codes and {same_value(value), same_value(label)} & codes)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def at(self, person: int) -> str:
        return self.table.at(int(self.rows[person]))

    def labels(self, name: str) -> tuple[Array, list[str]]:
        """Each person's position among a column's labels (-1 if blank), with variant spellings merged."""
        column = self.table.column(name, self.rows)
        named = self.table.value_labels.get(name, {})
        blanks = BLANKS - ({"na"} if self.settings.keep_na else set())
        spellings: dict[str, Counter[str]] = {}
        key_of: dict[int, str] = {}
        for code, value in column.present():
            if folded(value) not in blanks and not self.is_missing_code(name, value):
                label = named.get(value, value)
                key_of[code] = folded(label).removesuffix(".")
                spellings.setdefault(key_of[code], Counter())[label] += int(column.counts[code])
            elif value == "NA":
                self.note(f"{name}: NA is read as missing ({column.counts[code]:,}); --keep-na makes it a label.")
        keys = sorted(spellings, key=lambda key: (as_number(key) is None, as_number(key) or 0, key))
        position = {key: place for place, key in enumerate(keys)}
        lookup = np.full(len(column.values), -1)
        lookup[list(key_of)] = [position[key] for key in key_of.values()]
        labels = [min(spellings[key], key=lambda label: (-spellings[key][label], label)) for key in keys]
        for key, label in zip(keys, labels, strict=True):
            for variant in spellings[key].keys() - {label}:
                self.note(f"{name}: {quoted(variant)} ({spellings[key][variant]:,}) is read as {quoted(label)}.")
        if spaced := sum(column.counts[code] for code in column.respaced if code in key_of):
            self.note(f"{name}: stray spaces removed from {counted(spaced, 'label')}.")
        return lookup.take(column.codes), labels

    def _numbers(self, names: Sequence[str]) -> Iterator[tuple[str, Array, list[int]]]:
        for name, numbers, unread in self.table.numbers(names, self.rows):
            if name in self.table.declared_missing or name in self._missing_codes:
                is_code = self.table.column(name, self.rows).where(partial(self.is_missing_code, name))
                numbers, unread = np.where(is_code, np.nan, numbers), unread[~is_code[unread]]
            yield name, numbers, unread.tolist()

    def numbers(self, names: Sequence[str]) -> Iterator[Array]:
        """Columns that must hold numbers, with NaN for blanks."""
        for name, numbers, unread in self._numbers(names):
            if unread:
                raise self._not_a_number(name, unread)
            yield numbers

    def _far_values(self, name: str, numbers: Array) -> Array:
        """Lone extreme values. Those that repeat or look like a code are refused."""
        far = far_values(numbers)
        for value in far:
            if len(rows := np.flatnonzero(numbers == value)) > 1 or is_code(value):
                rest = numbers[np.isfinite(numbers) & ~np.isin(numbers, far)]
                raise InputError(
                    f"{self.at(rows[0])}: {name} is {value:.15g} ({counted(len(rows), 'such row')}), "
                    "far from the rest, "
                    f"which run from {rest.min():g} to {rest.max():g}. If it means unknown, add "
                    f"--missing '{name}={value:.15g}'. If it is real, cap or transform the column."
                )
        return far

    def quantity(self, name: str) -> Array:
        """A continuous column. One person far from all others would by themselves set its slope and its SD."""
        (numbers,) = self.numbers([name])
        if len(far := self._far_values(name, numbers)):
            rest = numbers[np.isfinite(numbers) & ~np.isin(numbers, far)]
            self.note(
                f"{name}: {listing(f'{value:g}' for value in far)}, far from the rest, moved in to the nearest of them."
            )
            return np.clip(numbers, rest.min(), rest.max())
        return numbers

    def _not_a_number(self, name: str, unread: list[int]) -> InputError:
        value = self.table.cell(name, self.rows[unread[0]])
        return InputError(
            f"{self.at(unread[0])}: {name} is {quoted(value)}, which is not a plain number "
            f"({counted(len(unread), 'such row')}). Mend it, or if it means unknown add --missing '{name}={value}'."
        )

    def covariates(self, names: Sequence[str]) -> Covariates | None:
        columns: list[tuple[str, str, Array]] = []
        for name, numbers, unread in self._numbers(names):
            absent = np.isnan(numbers)
            if 0 < len(unread) < 0.2 * (~absent).sum():
                raise self._not_a_number(name, unread)
            if unread or len(self.table.value_labels.get(name, ())) >= len(np.unique(numbers[~absent])) > 2:
                codes, labels = self.labels(name)
                absent = codes < 0
                limits.require_at_most(len(labels), limits.COVARIATE_COLUMNS, f"Categories of {name}", "Merge some.")
                base = np.bincount(codes[~absent], minlength=1).argmax()
                columns += [(f"{name}={label}", name, codes == k) for k, label in enumerate(labels) if k != base]
            elif not absent.all():
                self._far_values(name, numbers)
                columns.append((name, name, np.where(absent, numbers[~absent].mean(), numbers)))
            if absent.any():
                columns.append((f"{name} unknown", name, absent))
                self.note(
                    f"{name} is unknown for {counted(absent.sum(), 'person', 'people')}, kept as a class of their own."
                )
        varying = [column for column in columns if column[2].min() < column[2].max()]
        for name in [name for name in names if name not in {source for _, source, _ in varying}]:
            self.note(f"The covariate {name} is the same for everyone, and is left out.")
        if not varying:
            return None
        limits.require_at_most(len(varying), limits.COVARIATE_COLUMNS, "Covariate columns", "Use fewer covariates.")
        labelled, sources, values = zip(*varying, strict=True)
        return Covariates(np.column_stack(values).astype(float), labelled, sources)


def grouping_columns(table: Table, settings: DataSettings) -> dict[str, list[str]]:
    """Each grouping variable's name, and the columns that it crosses."""
    variables = {}
    for flag, specs in (("--group", settings.group), ("--continuous", settings.continuous)):
        for spec in table.names.parts(specs):
            parts = [spec] if spec in table.names else spec.split("*")
            columns = [table.names.one(part, flag) for part in parts]
            variables["*".join(columns)] = columns
    return variables


def read_groupings(reading: Reading) -> list[Grouping]:
    """The grouping variables, with their labels in natural order."""
    table, groupings = reading.table, []
    quantities = table.names.find(reading.settings.continuous, "--continuous")
    for name, columns in grouping_columns(table, reading.settings).items():
        if name in quantities:
            values = reading.quantity(name)
            known = ~np.isnan(values)
            if len(np.unique(values[known])) < 2:
                raise InputError(f"{name} does not vary, so there is nothing to compare. Choose another column.")
            codes = np.where(known, values > values[known].mean(), -1)
            groupings.append(Grouping(name, (f"lower {name}", f"higher {name}"), codes, values))
            continue
        codes, labels = reading.labels(columns[0])
        for column in columns[1:]:
            more_codes, more = reading.labels(column)
            crossed = np.where((codes < 0) | (more_codes < 0), -1, codes * len(more) + more_codes)
            present = np.unique(crossed[crossed >= 0])
            codes = np.where(crossed < 0, -1, np.searchsorted(present, crossed))
            labels = [f"{labels[code // len(more)]} & {more[code % len(more)]}" for code in present]
        groupings.append(Grouping(name, tuple(labels), codes))
    return groupings


def _found(grouping: Grouping) -> str:
    return listing(f"{quoted(label)} ({size:,})" for label, size in zip(grouping.labels, grouping.sizes, strict=True))


def _reordered(grouping: Grouping, order: list[int], pooled: bool = False) -> Grouping:
    if order == [*range(len(grouping.labels))] and not pooled:
        return grouping
    lookup = np.full(len(grouping.labels) + 1, -1)
    lookup[order] = np.arange(len(order))
    return Grouping(grouping.name, tuple(grouping.labels[k] for k in order), lookup.take(grouping.codes), pooled=pooled)


def _checked(grouping: Grouping) -> Grouping:
    grouping = _reordered(grouping, np.flatnonzero(grouping.sizes).tolist())
    name, count = grouping.name, len(grouping.labels)
    if count < 2:
        found = f"only {_found(grouping)}" if count else "no values"
        raise InputError(f"{name} has {found}. A comparison needs two groups; choose another column with --group.")
    remedy = f"If it is a quantity, add --continuous {name}; otherwise merge the small groups."
    if count > 12 and np.median(grouping.sizes) < 20 and all(as_number(label) is not None for label in grouping.labels):
        raise InputError(f"{name} has {count:,} different numbers, most of them shared by few people. {remedy}")
    limits.require_at_most(count, limits.GROUPS, f"Groups in {name}", remedy)
    return grouping


def _point_out_strays(grouping: Grouping, reading: Reading) -> None:
    common = [label for label, size in zip(grouping.labels, grouping.sizes, strict=True) if size >= _STRAY_BELOW]
    for label, size in zip(grouping.labels, grouping.sizes, strict=True):
        if size < _STRAY_BELOW and len(common) > 1:
            hint = suggestion(label, common)
            reading.note(
                f"{grouping.name}: {quoted(label)} is a group of {counted(size, 'person', 'people')}. "
                f"{hint + ' ' if hint.startswith('Did') else ''}To leave it out, "
                f"add --missing '{grouping.name}={label}'."
            )


def with_references(groupings: Sequence[Grouping], reading: Reading) -> tuple[Grouping, ...]:
    """Put each variable's reference first: the one asked for or so labelled, or else the largest group."""
    categorical = {grouping.name: _checked(grouping) for grouping in groupings if grouping.values is None}
    chosen: dict[str, int | None] = {}
    # A bare label goes to every variable that has it, unless COLUMN=LABEL says otherwise.
    for entry in sorted(reading.settings.reference, key=lambda entry: "=" in entry):
        column, _, label = entry.partition("=")
        targets = [grouping for name, grouping in categorical.items() if label and folded(name) == folded(column)]
        label, targets = (label, targets) if targets else (entry, list(categorical.values()))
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
    for name, grouping in categorical.items():
        reference = chosen.get(name)
        first = int(grouping.sizes.argmax()) if reference is None else reference
        if name not in chosen and (named := [k for k, own in enumerate(grouping.labels) if folded(own) == "reference"]):
            first = named[0]
        elif name not in chosen:
            reading.note(f"{name}: the reference is {quoted(grouping.labels[first])}, the largest group.")
        _point_out_strays(grouping, reading)
        order = [first, *(k for k in range(len(grouping.labels)) if k != first)]
        categorical[name] = _reordered(grouping, order, name in chosen and reference is None and len(order) > 2)
    return tuple(categorical.get(grouping.name, grouping) for grouping in groupings)
