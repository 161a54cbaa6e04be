"""Describe a file's columns, and suggest their roles. The form shows every suggestion before anything is run."""

import re
from collections import Counter

import polars as pl

from itemlens import limits
from itemlens.app.outline import ColumnOutline, Values
from itemlens.data.responses import FEWEST_TO_SHOW
from itemlens.errors import counted, listing
from itemlens.io.names import folded, natural_key
from itemlens.io.table import Table, as_number, spelled

_FEWEST_ITEMS = 3
_USUAL_GROUPS = ("group", "g", "sex", "gender", "female", "male", "language", "country", "race", "ethnicity")
_BACKGROUND = {*_USUAL_GROUPS, "age", "education", "grade", "school", "class", "booklet", "form", "time", "wave", "jk"}
_DESIGN = {
    "booklet": r"(id)?book(let|id)?|form",
    "weight": r"weights?|w|\w*wgt|w_fstuwt",
    "jk_zone": r"jk_?zone",
    "jk_rep": r"jk_?rep",
    "replicate_weights": r"w_fstu?r(wt)?\d+",
    "cluster": r"(id)?school(_?id)?|site|cluster",
}
"""The usual names, among them those of TIMSS, PIRLS and PISA."""


def _described(table: Table, name: str, series: pl.Series) -> ColumnOutline:
    series = series.drop_nulls().alias("value")
    distinct = series.n_unique()
    if distinct > limits.GROUPS:
        numbers = series.cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
        is_numeric = numbers.null_count() < len(numbers) / 2
        return ColumnOutline(name, {}, distinct, is_numeric, counted(distinct, "different value"))
    named = table.value_labels.get(name, {})
    is_declared_missing = table.declared_missing.get(name, lambda _: False)
    counts: Counter[str] = Counter()
    for value, count in series.value_counts().iter_rows():
        text = spelled(value)
        if folded(text) not in table.blanks and not is_declared_missing(text):
            counts[text] += count
    ordered = sorted(counts, key=lambda text: (as_number(text) or 0, natural_key(text)))
    labels = {named.get(text, text): counts[text] for text in ordered}
    is_numeric = all(as_number(label) is not None for label in labels)
    summary = listing((f"{label} ({count:,})" for label, count in labels.items()), 6) or "blank"
    outline = ColumnOutline(name, labels, len(labels), is_numeric, summary)
    if outline.is_quantity:
        return ColumnOutline(name, labels, len(labels), True, f"numbers from {ordered[0]} to {ordered[-1]}")
    return outline


def describe_columns(table: Table) -> list[ColumnOutline]:
    return [_described(table, name, series) for name, series in table.series(table.names.names)]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(name))


def _stem(name: str) -> str | None:
    """Q of Q12a."""
    found = re.match(r"(\D*)\d", name)
    return found[1] if found else None


def _items(columns: list[ColumnOutline]) -> list[str]:
    """Items come in families: their names share a stem, or they share most of their values."""
    candidates = [
        column
        for column in columns
        if 0 < len(column.labels) <= limits.RAW_VALUES
        and not (len(words := _words(column.name)) <= 2 and _BACKGROUND & {*words})  # a longer name is a question
        and not any(re.fullmatch(pattern, folded(column.name)) for pattern in _DESIGN.values())
    ]
    stems = Counter(_stem(column.name) for column in candidates)
    by_name = {own.name for own in candidates if (stem := _stem(own.name)) is not None and stems[stem] >= _FEWEST_ITEMS}
    uses = Counter(label for column in candidates for label in column.labels)
    usual = {label for label, count in uses.items() if count >= max(_FEWEST_ITEMS, len(candidates) / 4)}
    by_values = {own.name for own in candidates if 2 * len(usual & own.labels.keys()) > len(own.labels)}
    # Where most items are numbered, an unnumbered column with the same values is a background variable.
    chosen = by_name if len(by_name) > 2 * len(by_values - by_name) else by_name | by_values
    return [column.name for column in candidates if column.name in chosen]


def _group(columns: list[ColumnOutline]) -> list[str]:
    """The one with the most usual name or else the fewest groups."""

    def merit(column: ColumnOutline) -> tuple[int, int]:
        places = [place for place, word in enumerate(_USUAL_GROUPS) if word in _words(column.name)]
        return min(places, default=len(_USUAL_GROUPS)), column.distinct

    def has_groups(column: ColumnOutline) -> bool:
        return sum(count >= FEWEST_TO_SHOW for count in column.labels.values()) > 1 and not column.is_quantity

    possible = list(filter(has_groups, columns))
    return [min(possible, key=merit).name] if possible else []


def suggest_roles(columns: list[ColumnOutline], rows: int) -> tuple[Values, Values]:
    """The settings to start from, and those to offer."""
    items = _items(columns)
    others = [column for column in columns if column.name not in set(items)]
    design = {
        role: [column.name for column in others if re.fullmatch(pattern, folded(column.name))]
        for role, pattern in _DESIGN.items()
    }
    in_design = {name for names in design.values() for name in names}
    ids = [own.name for own in others if own.distinct == rows and re.search(r"^id|id$", folded(own.name))]
    suggested = {
        "items": items,
        "group": _group([own for own in others if own.name not in in_design and own.distinct < rows]),
        "id": ids[:1],
    }
    if design["jk_zone"] or design["replicate_weights"]:
        del design["cluster"]  # the replicates already allow for it
    possible = {role: names if role == "replicate_weights" else names[:1] for role, names in design.items() if names}
    return {role: names for role, names in suggested.items() if names}, possible
