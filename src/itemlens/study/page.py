"""The report of a simulation study."""

from collections.abc import Iterator, Sequence

import numpy as np

from itemlens.data.evidence import Table
from itemlens.parallel import slices
from itemlens.report.figures import legend_above
from itemlens.report.page import render
from itemlens.report.style import GREY, Plot, canvas, label_inches, look, short, styled
from itemlens.report.tables import frame
from itemlens.study.plan import Plan
from itemlens.study.replicate import Record
from itemlens.study.summary import by_method, rate, varying_conditions

_CAPTIONS = {"false_flag_rate": "False-flag rate", "power": "Power", "coverage": "Coverage of 95% intervals"}
_NOMINAL = {"false_flag_rate": 0.05, "coverage": 0.95}
_KINDS = {"fair": "fair items", "extra": "fair, on the extra factor", "unfair": "unfair items"}
_ROWS_A_FIGURE = 24
_MOST_ROWS = 240
_MOST_METHODS = 8
_FEWEST_DIFFICULTIES = 10


def _pooled(plan: Plan, by_cell: Sequence[Sequence[Record]]) -> tuple[list[str], dict[str, list[Record]]]:
    """The conditions that label the plots' rows, and each row's records."""
    keys = list(plan.header.summarise_by) or varying_conditions(plan)
    rows: dict[str, list[Record]] = {}
    for cell, records in zip(plan.cells, by_cell, strict=True):
        values = [cell.conditions.get(key) for key in keys]
        rows.setdefault(", ".join(str(value) for value in values if value not in (None, "")), []).extend(records)
    return keys, rows


@styled()
def _rates_figure(rows: dict[str, dict[str, tuple[float, float, int]]], methods: list[str], measure: str) -> Plot:
    labels = [short(label, 40) for label in rows]
    top = 0.15 + 0.2 * -(-len(methods) // 2)
    figure, axes = canvas(
        0.6 + top + (0.12 + 0.045 * len(methods)) * max(len(rows), 3), 0.92 * label_inches(labels), top
    )
    handles = []
    for series, method in enumerate(methods):
        mean, se, _ = np.array([own.get(method, (np.nan, np.nan, 0)) for own in rows.values()]).T
        position = np.arange(len(rows)) + 0.7 * ((series + 0.5) / len(methods) - 0.5)
        axes.hlines(position, mean - 2 * se, mean + 2 * se, color=look(series)["color"], linewidth=0.8)
        handles += axes.plot(mean, position, **look(series) | {"linestyle": ""}, markersize=3.5)
    axes.hlines(np.arange(len(rows) - 1) + 0.5, 0, 1, transform=axes.get_yaxis_transform(), color="#eef0f3", zorder=0)
    if measure in _NOMINAL:
        axes.axvline(_NOMINAL[measure], color=GREY, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(rows)), labels, fontsize=7.5)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=_CAPTIONS[measure])
    figure.legend(handles, [short(method, 36) for method in methods], loc="upper center", ncols=2, fontsize=8)
    return figure


@styled()
def _importance_figure(records: Sequence[Record], method: str) -> Plot:
    values: dict[str, list[float | None]] = {
        name: [] for name in (*_KINDS.values(), "ability scores", "random variable")
    }
    for record in records:
        own = record["methods"].get(method, {})
        for kind, importance in zip(record["kind"], own.get("importance", ()), strict=False):
            values[_KINDS[kind]].append(importance)
        values["ability scores"] += own.get("ability_importance", [])
        values["random variable"].append(own.get("random_importance"))
    known = {name: kept for name, own in values.items() if (kept := [value for value in own if value is not None])}
    figure, axes = canvas(0.8 + 0.35 * len(known), left=1.8, top=0.1)
    axes.boxplot(list(known.values()), tick_labels=list(known), orientation="horizontal", showfliers=False, widths=0.6)
    axes.invert_yaxis()
    axes.set_xlabel("Importance")
    axes.locator_params(axis="x", nbins=5)
    return figure


@styled()
def _difficulty_figure(records: Sequence[Record], methods: list[str], unfair: bool) -> Plot | None:
    edges = np.linspace(-1.5, 1.5, 7)
    top = 0.15 + 0.2 * -(-len(methods) // 2)
    figure, axes = canvas(2.4 + top, top=top)
    handles = {}
    for series, method in enumerate(methods):
        tests = [
            (difficulty, rejected)
            for record in records
            for kind, difficulty, rejected in zip(
                record["kind"],
                record["difficulty"],
                record["methods"].get(method, {}).get("rejected", ()),
                strict=False,
            )
            if rejected is not None and (kind == "unfair") == unfair
        ]
        if tests:
            difficulty, rejected = np.array(tests).T
            count, position, hits = (
                np.bincount(np.digitize(difficulty, edges), own) for own in (None, difficulty, rejected)
            )
            kept = count >= 20
            handles[short(method, 36)] = axes.plot(
                position[kept] / count[kept], hits[kept] / count[kept], **look(series), markersize=4
            )[0]
    legend_above(axes, list(handles.values()), list(handles), 2)
    axes.set(xlabel="Item difficulty", ylabel=_CAPTIONS["power" if unfair else "false_flag_rate"], ylim=(0, None))
    return figure if handles else None


def _figures(plan: Plan, by_cell: Sequence[Sequence[Record]]) -> Iterator[tuple[str, Plot]]:
    keys, pooled = _pooled(plan, by_cell)
    records = [record for own in by_cell for record in own]
    everything = by_method(records)
    for measure, caption in _CAPTIONS.items():
        rates = {
            label: {name: rate(results, measure) for name, results in by_method(own).items()}
            for label, own in pooled.items()
        }
        rows = [(label, own) for label, own in rates.items() if any(count for *_, count in own.values())][:_MOST_ROWS]
        for part in slices(len(rows), _ROWS_A_FIGURE):
            methods = [name for name in everything if any(own.get(name, (0, 0, 0))[2] for _, own in rows[part])]
            for some in slices(len(methods), _MOST_METHODS):
                yield f"{caption}, by {', '.join(keys)}", _rates_figure(dict(rows[part]), methods[some], measure)
    # Importances shrink as a test grows, so lengths are not pooled.
    for length in sorted({len(record["kind"]) for record in records}):
        alike = [record for record in records if len(record["kind"]) == length]
        for name, results in by_method(alike).items():
            if any("importance" in own for own in results):
                yield f"Importance at {length} items: {name}", _importance_figure(alike, name)
    items = {pair for record in records for pair in zip(record["difficulty"], record["kind"], strict=True)}
    for unfair, caption in ((False, "False-flag rate"), (True, "Power")):
        if sum((kind == "unfair") == unfair for _, kind in items) > _FEWEST_DIFFICULTIES:
            figure = _difficulty_figure(records, list(everything)[:_MOST_METHODS], unfair)
            yield from [(f"{caption} by item difficulty, over all conditions", figure)] if figure else []


def study_page(plan: Plan, by_cell: Sequence[Sequence[Record]], tables: dict[str, Table]) -> bytes:
    return render(
        "study.html",
        title=plan.header.title,
        description=plan.header.description,
        replicates=sum(map(len, by_cell)),
        cells=len(plan.cells),
        figures=_figures(plan, by_cell),
        tables={name: frame(table) for name, table in tables.items()},
    )
