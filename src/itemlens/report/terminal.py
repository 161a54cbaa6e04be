"""Summaries for the terminal. Everything is `Text`, so nothing in a label is read as markup."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

import numpy as np
import polars as pl
from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from itemlens.analysis.decisions import NOT_TESTABLE, REVIEW
from itemlens.analysis.fitting import Calibration
from itemlens.analysis.outcomes import Analysis, VariableOutcome
from itemlens.analysis.screening import screen
from itemlens.data.responses import Grouping, Responses
from itemlens.errors import counted, listing
from itemlens.methods import REGISTRY, parse_method
from itemlens.methods.base import Feature, Method
from itemlens.report.tables import frame
from itemlens.report.wording import Narrator, p_value, signed, span

_MOST_ROWS, _MOST_SENTENCES = 15, 3


def grid(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Grid:
    table = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, name in enumerate(header):
        table.add_column(Text(name), justify="left" if position < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    return table


def cell(value: Any) -> str:
    return "" if value is None else f"{value:,.3f}" if isinstance(value, float) else str(value)


def frame_grid(data: pl.DataFrame, most: int = 40, left: int = 1) -> RenderableType:
    shown = data.select(name for name in data.columns if data[name].null_count() < data.height)
    more = [Text(f"... and {counted(data.height - most, 'more row')}.")] * (data.height > most)
    return Group(grid(shown.columns, ([*map(cell, row)] for row in shown.head(most).iter_rows()), left), *more)


def _bullets(notes: Iterable[str]) -> Iterator[RenderableType]:
    for note in notes:
        bullet = Grid.grid(padding=(0, 1))
        bullet.add_column()
        bullet.add_column(overflow="fold")
        bullet.add_row("-", Text(note))
        yield bullet


def _groups(grouping: Grouping) -> str:
    if grouping.values is not None:
        return f"{grouping.name}: continuous; one SD above its mean against one SD below"
    sizes = [f"{label} ({size:,})" for label, size in zip(grouping.labels, grouping.sizes, strict=True)]
    if grouping.pooled:
        return f"{grouping.name}: each of {listing(sizes)} against all others"
    return f"{grouping.name}: {listing(sizes[1:])} against {sizes[0]}"


def _size(responses: Responses) -> str:
    ordered = int((~responses.is_binary).sum())
    kinds = f" ({len(responses.items) - ordered:,} binary, {ordered:,} ordered)" * (0 < ordered < len(responses.items))
    return f"{counted(responses.people, 'person', 'people')}, {counted(len(responses.items), 'item')}{kinds}"


def _variable(variable: VariableOutcome) -> Iterator[RenderableType]:
    narrator, (deciding, *checks) = Narrator(variable), variable.methods
    yield Text(f"\n{_groups(variable.responses.grouping)}", style="bold")
    yield Text.assemble((narrator.headline(), "bold"), " ", narrator.remainder())
    review = variable.to_review
    for row in review[:_MOST_SENTENCES]:
        yield Padding(Text(f"{narrator.direction(row)} {narrator.worth(row)}".strip()), (0, 0, 0, 2), expand=False)
    flagged = [*review, *(row for row in deciding.pairwise if row.flagged and row.decision != REVIEW)]
    if flagged:
        is_pair = len(narrator.impacts) == 1
        header = ["item", *["group"] * (not is_pair), "decision", "higher for", "size", "effect", "95% interval", "q"]
        rows = [
            [
                row.item,
                *[row.focal] * (not is_pair),
                row.decision,
                row.higher_for or "",
                row.size or "",
                signed(row.effect),
                span(row.ci_low, row.ci_high),
                p_value(row.q),
            ]
            for row in flagged[:_MOST_ROWS]
        ]
        yield Padding(grid(header, rows, len(header) - 3), (1, 0, 0, 2), expand=False)
        scales = " or ".join(dict.fromkeys(row.effect_scale for row in flagged if row.effect_scale))
        more = f" {counted(len(flagged) - _MOST_ROWS, 'more flagged row')} in the full table." * (
            len(flagged) > _MOST_ROWS
        )
        yield Padding(Text(f"Effects: {scales}.{more}", style="dim"), (0, 0, 1, 2), expand=False)
    if len(narrator.impacts) == 1 and any(row.testable for row in deciding.rows):
        yield Text(" ".join(narrator.consequences(next(iter(narrator.impacts.values())))))
    yield Text(f"Decided by {deciding.label}. Anchors: {deciding.anchor_summary}.")
    for check in checks:
        items = list(dict.fromkeys(row.item for row in check.pairwise if row.decision == REVIEW))
        tested = any(row.testable for row in check.rows)
        yield Text(
            f"Check: {check.label} "
            + (f"would review {listing(items) or 'no item'}." if tested else "could test no item.")
        )
    reasons: dict[str, dict[str, None]] = {}
    for row in deciding.pairwise:
        if row.decision == NOT_TESTABLE and row.note != deciding.failure:
            reasons.setdefault(row.note or "", {})[row.item] = None
    yield from _bullets(
        [*(f"{listing(items, 4)}: {reason}" for reason, items in list(reasons.items())[:5]), *variable.notes]
    )


def analysis_summary(analysis: Analysis) -> RenderableType:
    head = [Text(_size(analysis.responses), style="bold"), *_bullets(analysis.responses.notes)]
    return Group(*head, *(part for variable in analysis.variables for part in _variable(variable)))


def reading_summary(responses: Responses) -> RenderableType:
    answers = responses.answers
    answered, means = answers.by_item(answers.cell_counts), answers.moments(answers.cell_counts)[0] + responses.lowest
    items = {
        "item": responses.items,
        "scores": [
            listing(answers.points[answers.cells_of(j)] + responses.lowest[j], 11) if answered[j] else ""
            for j in range(answers.items)
        ],
        "answered": answered.round().astype(int),
        "missing": responses.people - answered.round().astype(int),
        "mean": np.where(answered > 0, means, np.nan),
        "rest correlation": np.where(answers.categories > 1, answers.rest_correlations, np.nan),
    }
    screened = dict.fromkeys(
        note for grouping in responses.groupings for note in screen(responses.grouped_by(grouping)).notes
    )
    head = [Text(_size(responses), style="bold"), *(Text(_groups(grouping)) for grouping in responses.groupings)]
    return Group(*head, Text(), frame_grid(frame(items), 200, left=2), Text(), *_bullets([*responses.notes, *screened]))


def fit_summary(calibration: Calibration) -> RenderableType:
    parameters = frame(calibration.parameters)
    numbers = [name for name in parameters.columns if not name.endswith("_se") and name not in ("group", "n", "note")]
    wide = len(numbers) > 7
    shown = [name for name in numbers if not (wide and name.startswith("intercept"))]
    shown[1:1] = ["group"] * bool(calibration.fit.free.any())
    statistics = grid(
        ["statistic", "value"],
        ((name, cell(value)) for name, value in calibration.statistics.items() if value is not None),
    )
    has_population = len(calibration.population["group"]) > 2 or calibration.is_rasch
    population = [frame_grid(frame(calibration.population), left=2), Text()] * has_population
    head = Text(_size(calibration.responses), style="bold")
    return Group(
        head,
        Text(),
        frame_grid(parameters.select(shown), left=2),
        Text(),
        *population,
        statistics,
        Text(),
        *_bullets(calibration.notes),
    )


def study_summary(summary: pl.DataFrame) -> RenderableType:
    conditions = summary.columns[: summary.columns.index("method")]
    shown = [*conditions[:4], "method", "failed", "false_flag_rate", "power", "coverage"]
    return frame_grid(summary.select(shown), 30, left=len(conditions[:4]) + 1)


def _method_entry(method: type[Method]) -> Iterator[RenderableType]:
    yield Text.assemble("\n", (method.name, "bold"), f"  {method.title}")
    supported = listing((feature.value for feature in Feature if feature in method.supports), 10)
    yield Padding(Text(f"Also takes: {supported}." if supported else "Binary items only."), (0, 0, 0, 2), expand=False)
    options = Grid.grid(padding=(0, 2))
    for field in fields(method):
        kind = field.type
        choices = [choice for own in (kind, *get_args(kind)) if get_origin(own) is Literal for choice in get_args(own)]
        default = "" if field.default is None else str(field.default).lower()
        options.add_row(
            Text(f"{field.name}={default}"), Text(field.metadata["about"] + f" ({', '.join(choices)})" * bool(choices))
        )
    yield from [Padding(options, (0, 0, 0, 2), expand=False)] * bool(fields(method))


def methods_summary(name: str | None) -> RenderableType:
    if name is not None:
        method = type(parse_method(name))
        return Group(*_method_entry(method), Text(f"\n{method.description}"), *_bullets(method.references))
    head = Text(
        "Every method takes binary items, missing answers, booklets and any number of groups.\n"
        "Choose with --method NAME or --method NAME:option=value,option=value. Defaults are shown."
    )
    return Group(head, *(part for method in REGISTRY.values() for part in _method_entry(method)))
