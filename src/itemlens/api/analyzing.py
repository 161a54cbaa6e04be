"""`analyze` and `check`, and their results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from itemlens.analysis.choosing import parse_methods
from itemlens.analysis.dtf import impact_table, impacts_of
from itemlens.analysis.outcomes import Analysis, MethodOutcome, VariableOutcome
from itemlens.analysis.run import analyse
from itemlens.api.common import as_frame, is_pandas, plain_text, save_folder, working, write_page
from itemlens.data.evidence import Table
from itemlens.data.responses import Responses
from itemlens.errors import InputError, listing
from itemlens.io.names import Names
from itemlens.io.read import item_names, read
from itemlens.io.scoring import by_item
from itemlens.output import AnyPath
from itemlens.report import provenance
from itemlens.report.tables import csv_bytes, items_table, workbook_bytes
from itemlens.report.wording import Narrator
from itemlens.settings import Settings, load

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Specs = str | Sequence[str] | None
_MOST_SENTENCE_GROUPS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A DIF analysis. Its tables are pandas frames for pandas input, and otherwise polars."""

    _analysis: Analysis
    _source: provenance.Source
    _item_text: dict[str, str]
    _pandas: bool
    _progress: bool | None

    @contextmanager
    def _working(self) -> Iterator[None]:
        with working(self._analysis.settings.jobs, self._progress):
            yield

    @cached_property
    def table(self) -> Any:
        """A row for each item, comparison and method, as in items.csv."""
        return as_frame(items_table(self._analysis.rows), self._pandas)

    def _impact(self) -> Table:
        return impact_table([impact for variable in self._analysis.variables for impact in impacts_of(variable)])

    @cached_property
    def impact(self) -> Any:
        """A row for each comparison: what the flagged items do to total scores, the gap and pass rates."""
        with self._working():
            return as_frame(self._impact(), self._pandas)

    @cached_property
    def tables(self) -> dict[str, Any]:
        """The methods' further tables, by the names of their CSV files."""
        return {name: as_frame(table, self._pandas) for name, table in self._analysis.tables.items()}

    @property
    def notes(self) -> list[str]:
        """Everything that was recoded, left out or otherwise needs saying."""
        by_variable = [f"{variable.name}: {note}" for variable in self._analysis.variables for note in variable.notes]
        return [*self._analysis.responses.notes, *by_variable]

    @property
    def to_review(self) -> list[str]:
        """The items that the deciding method refers for review, by any grouping variable."""
        return list(dict.fromkeys(row.item for variable in self._analysis.variables for row in variable.to_review))

    def _variables(self, name: str | None) -> Sequence[VariableOutcome]:
        variables = self._analysis.variables
        names = Names([variable.name for variable in variables], "the result", "grouping variable")
        return variables if name is None else [variables[names.position(name, "variable")]]

    def _chosen(
        self, variable: str | None, method: str | None, item: str | None = None
    ) -> tuple[Narrator, MethodOutcome]:
        """By default, the deciding method of the first variable by which the item needs review."""
        variables = self._variables(variable)
        chosen = next((own for own in variables if any(row.item == item for row in own.to_review)), variables[0])
        names = Names([outcome.label for outcome in chosen.methods], "the result", "method")
        return Narrator(chosen), chosen.methods[0 if method is None else names.position(method, "method")]

    def _item(self, name: str) -> str:
        return item_names(self._analysis.responses).one(name, "item")

    def explain(self, item: str, variable: str | None = None) -> str:
        """A few plain sentences on one item, for each grouping variable."""
        name, paragraphs = self._item(item), []
        with self._working():
            for own in self._variables(variable):
                rows = [row for row in own.deciding.rows if row.item == name]
                pressing = [row for row in own.to_review if row.item == name] or [row for row in rows if row.flagged]
                pairs = [row for row in pressing if not row.is_omnibus] or pressing or rows[-1:]
                more = [f"It also differs for {listing(row.focal for row in pairs[_MOST_SENTENCE_GROUPS:])}."]
                paragraphs += [Narrator(own).explain(row) for row in pairs[:_MOST_SENTENCE_GROUPS]]
                paragraphs += more * (len(pairs) > _MOST_SENTENCE_GROUPS)
        return "\n".join(paragraphs)

    def curves(self, item: str, variable: str | None = None, method: str | None = None) -> Any:
        """Each group's expected score on one item, with a 95% band, by standardised ability."""
        from itemlens.report.views import curves_of

        with self._working():
            curves = curves_of(self._chosen(variable, method, self._item(item))[1], self._item(item))
        table: Table = {
            "group": np.repeat(curves.labels, len(curves.ability)),
            "ability": np.tile(curves.ability, len(curves.labels)),
        }
        return as_frame(
            table | {name: getattr(curves, name).ravel() for name in ("expected", "low", "high")}, self._pandas
        )

    def plot(self, item: str, variable: str | None = None, method: str | None = None) -> "Figure":
        """One item's curves by group or, for a separable method, its effect curve."""
        from itemlens.report import figures, views

        name = self._item(item)
        narrator, outcome = self._chosen(variable, method, name)
        for row, curve in views.effect_curves(outcome):
            if row.item == name:
                return figures.effect_figure(curve, row, narrator)
        with self._working():
            return figures.item_figure(views.curves_of(outcome, name), narrator, titled=True)

    def plot_overview(self, variable: str | None = None, method: str | None = None) -> "Figure":
        """Every item's effect and interval; with three or more groups or mixed scales, the item-by-group map."""
        from itemlens.report import views

        narrator, outcome = self._chosen(variable, method)
        panels = {(row.focal, row.effect_scale) for row in outcome.pairwise if row.effect is not None}
        if not panels:
            raise InputError(f"{outcome.label} could test no item, so there is nothing to plot. See the table's notes.")
        return next(
            (views.interval_figures if len(panels) == 1 else views.map_figures)(
                outcome, narrator, views.MOST_ITEMS_DRAWN
            )
        )

    def plot_importance(self, variable: str | None = None, method: str | None = None) -> "Figure":
        """A forest's importances with their limits. With three or more groups, those of the forest of all groups."""
        from itemlens.report import views

        narrator, chosen = self._chosen(variable, method)
        for outcome in narrator.variable.methods if method is None else [chosen]:
            if importances := outcome.blocks.importances:
                return views.forest_figure(outcome, importances[-1])
        raise InputError("No forest was grown. Add forest or forest-published to the methods.")

    def plot_graph(self, intervened: bool = False, variable: str | None = None) -> "Figure":
        """The DAG of a separable analysis or, with `intervened`, its SWIG."""
        from itemlens.report.causal import stories_of

        if not (stories := stories_of(self._chosen(variable, None)[0])):
            raise InputError("No separable method was run. Add separable to the methods.")
        return stories[0].graph(intervened)

    def _page(self) -> bytes:
        from itemlens.report.page import report_page

        return report_page(self._analysis, self._source, self._item_text)

    def report(self, path: AnyPath) -> Path:
        """Write the committee's report as one HTML file."""
        with self._working():
            return write_page(path, self._page())

    def save(self, folder: AnyPath) -> Path:
        """Write the report, every table, the workbook and run.json, in place of any earlier run's."""
        with self._working():
            tables = {"items": items_table(self._analysis.rows), "impact": self._impact(), **self._analysis.tables}
            files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
            files |= {
                "report.html": self._page(),
                "results.xlsx": workbook_bytes(tables | {"notes": {"note": self.notes}}),
            }
            record = provenance.record("analyze", self._source, self._analysis.settings, self.notes)
            return save_folder(folder, files, record)

    def __rich__(self) -> Any:
        from itemlens.report.terminal import analysis_summary

        with self._working():
            return analysis_summary(self._analysis)

    def __repr__(self) -> str:
        return plain_text(self)

    def _repr_html_(self) -> str:
        from itemlens.report.page import render

        with self._working():
            return render(
                "notebook.html", narrators=[*map(Narrator, self._analysis.variables)], notes=self.notes
            ).decode()


def _item_text(settings: Settings, responses: Responses) -> dict[str, str]:
    if settings.item_text is None:
        return {}
    texts = by_item(settings.item_text, "text", "--item-text")
    names = Names(list(texts), "the item text", "item")
    found = {item: texts[names.one(item, "--item-text")] for item in responses.items if item in names}
    if not found:
        raise InputError(
            f"--item-text names none of the items. It has {listing(texts, 4)}; "
            f"the test has {listing(responses.items, 4)}."
        )
    return {item: text for item, text in found.items() if text}


def analyze(
    data: Any,
    items: Specs = None,
    group: Specs = None,
    *,
    config: AnyPath | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Result:
    """Test every item for DIF.

    `data` is a path, or a pandas or polars frame. The other keywords are the flags of `itemlens analyze`, with
    underscores for dashes: reference, method, anchor, purify, missing, key, weight, cut_score and so on. `config` is a
    TOML file of such settings, which keywords override.
    """
    chosen = load(Settings, config, {"items": items, "group": group} | settings, "analyze")
    parse_methods(chosen.method)  # a mistyped name should not cost the reading of a large file
    with working(chosen.jobs, progress):
        responses = read(data, chosen)
        texts = _item_text(chosen, responses)
        return Result(
            analyse(responses, chosen), provenance.Source.of(data, responses), texts, is_pandas(data), progress
        )


@dataclass(frozen=True, eq=False, repr=False)
class Checked:
    """How a file was read."""

    _responses: Responses

    @property
    def people(self) -> int:
        return self._responses.people

    @property
    def items(self) -> list[str]:
        return list(self._responses.items)

    @property
    def notes(self) -> list[str]:
        return list(self._responses.notes)

    def __rich__(self) -> Any:
        from itemlens.report.terminal import reading_summary

        return reading_summary(self._responses)

    def __repr__(self) -> str:
        return plain_text(self)


def check(
    data: Any,
    items: Specs = None,
    group: Specs = None,
    *,
    config: AnyPath | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Checked:
    """Read and score the data as `analyze` would, and fit nothing."""
    chosen = load(Settings, config, {"items": items, "group": group} | settings, "check")
    with working(chosen.jobs, progress):
        return Checked(read(data, chosen))
