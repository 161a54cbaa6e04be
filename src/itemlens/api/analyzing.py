"""`analyze` and `check`, and their results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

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

    from itemlens.methods.base import Method

Specs = str | Sequence[str] | None
Values = str | float | Sequence[str | float] | Mapping[str, Any] | None
Named = Specs | Mapping[str, Specs]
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


def _settings_from(parameters: dict[str, Any], others: dict[str, Any], verb: str) -> Settings:
    """The settings among a call's parameters. None leaves a setting to the config file or its default."""
    named = {field.name: parameters[field.name] for field in fields(Settings) if field.name in parameters}
    return load(Settings, parameters["config"], named | others, verb)


def analyze(
    data: Any,
    items: Specs = None,
    group: Specs = None,
    *,
    continuous: Specs = None,
    reference: Values = None,
    missing: Values = None,
    levels: Values = None,
    reverse: Specs = None,
    key: Any = None,
    omitted: Literal["wrong", "missing"] | None = None,
    not_reached: Literal["wrong", "missing"] | None = None,
    long: Specs = None,
    booklet: str | None = None,
    weight: str | None = None,
    cluster: str | None = None,
    jk_zone: str | None = None,
    jk_rep: str | None = None,
    replicate_weights: Specs = None,
    fay: float | None = None,
    covariates: Specs = None,
    ability: str | None = None,
    factors: Named = None,
    testlets: Named = None,
    item_info: Any = None,
    keep_na: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    purify: bool | None = None,
    adjust: Literal["bh", "holm", "bonferroni", "none"] | None = None,
    alpha: float | None = None,
    method: "str | Method | Sequence[str | Method] | None" = None,
    anchor: Specs = None,
    title: str | None = None,
    cut_score: float | None = None,
    item_text: Any = None,
    wording: Literal["ability", "trait"] | None = None,
    config: AnyPath | None = None,
    progress: bool | None = None,
    **unknown: Any,
) -> Result:
    """Test every item for DIF. The keywords are the flags of `itemlens analyze`.

    Args:
        data: A path, or a pandas or polars frame, with a row for each person.
        items: Item columns: names, globs or ranges, such as 'Item*', R1:R29 or a,b,c. Default: all others.
        group: A grouping column, or a list of them. 'a*b' crosses two.
        continuous: Grouping columns that are quantities, such as age.
        reference: LABEL or COLUMN=LABEL, or 'pooled' for all others. Default: 'reference', or the largest.
        missing: Codes that mean no answer, such as 9; COLUMN=CODE for any one column.
        levels: The valid answers from lowest to highest: never,sometimes,often.
        reverse: Items to score in reverse.
        key: A table with columns item and key, to score raw answers.
        omitted: A skipped item. Default: wrong with a key, otherwise missing.
        not_reached: Blanks at the end of a person's test. Default: as `omitted`.
        long: For one answer a row, the person, item and response columns.
        booklet: The test form. Default: read from the missing answers.
        weight: Sampling weight.
        cluster: School or site in a cluster sample.
        jk_zone: Jackknife zone.
        jk_rep: Half of the jackknife zone, 0 or 1.
        replicate_weights: Balanced replicate weights, such as 'W_FSTR*'.
        fay: Fay's factor of the replicate weights. Default: read from them.
        covariates: Confounders, numeric or categorical.
        ability: A known or external ability to match on.
        factors: A dimension and its items, such as 'A=A1:A5'; a list or a dict for several.
        testlets: Items that share a passage or a task; a list or a dict for several. Default: found from the data.
        item_info: A table with item, and any of key, text, factor, testlet, reverse, levels and features.
        keep_na: Keep NA as a group label (Namibia) instead of a missing value.
        sheet: The worksheet. Default: the one that holds the named columns.
        encoding: Of a text file. Default: UTF-8, UTF-16 or Windows-1252.
        seed: Seed for everything random. Default: 2027.
        jobs: Cores to use. Results never depend on it. Default: all.
        purify: Find anchors from the data, or match on all items. Default: True.
        adjust: The correction for testing many items. Default: bh.
        alpha: The significance level. Default: 0.05.
        method: NAME or NAME:option=value,... The first decides; the rest are checks. Default: latent, mh.
        anchor: Items known to be fair. Default: found from the data.
        title: The report's heading. Default: Item fairness review.
        cut_score: The lowest passing total, for the effect on pass rates.
        item_text: A table with columns item and text, for the report.
        wording: Speak of right answers, or of a trait or symptom. Default: trait if every item is a rating.
        config: A TOML file of these settings, which keywords override.
        progress: Show the progress of a long run. Default: in a terminal or notebook.
        **unknown: Any other keyword raises InputError, which names the nearest one.
    """
    chosen = _settings_from(locals(), unknown, "analyze")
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
    continuous: Specs = None,
    reference: Values = None,
    missing: Values = None,
    levels: Values = None,
    reverse: Specs = None,
    key: Any = None,
    omitted: Literal["wrong", "missing"] | None = None,
    not_reached: Literal["wrong", "missing"] | None = None,
    long: Specs = None,
    booklet: str | None = None,
    weight: str | None = None,
    cluster: str | None = None,
    jk_zone: str | None = None,
    jk_rep: str | None = None,
    replicate_weights: Specs = None,
    fay: float | None = None,
    covariates: Specs = None,
    ability: str | None = None,
    factors: Named = None,
    testlets: Named = None,
    item_info: Any = None,
    keep_na: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    config: AnyPath | None = None,
    progress: bool | None = None,
    **analysis: Any,
) -> Checked:
    """Read and score the data as `analyze` would, and fit nothing.

    Args:
        data: A path, or a pandas or polars frame, with a row for each person.
        items: Item columns: names, globs or ranges, such as 'Item*', R1:R29 or a,b,c. Default: all others.
        group: A grouping column, or a list of them. 'a*b' crosses two.
        continuous: Grouping columns that are quantities, such as age.
        reference: LABEL or COLUMN=LABEL, or 'pooled' for all others. Default: 'reference', or the largest.
        missing: Codes that mean no answer, such as 9; COLUMN=CODE for any one column.
        levels: The valid answers from lowest to highest: never,sometimes,often.
        reverse: Items to score in reverse.
        key: A table with columns item and key, to score raw answers.
        omitted: A skipped item. Default: wrong with a key, otherwise missing.
        not_reached: Blanks at the end of a person's test. Default: as `omitted`.
        long: For one answer a row, the person, item and response columns.
        booklet: The test form. Default: read from the missing answers.
        weight: Sampling weight.
        cluster: School or site in a cluster sample.
        jk_zone: Jackknife zone.
        jk_rep: Half of the jackknife zone, 0 or 1.
        replicate_weights: Balanced replicate weights, such as 'W_FSTR*'.
        fay: Fay's factor of the replicate weights. Default: read from them.
        covariates: Confounders, numeric or categorical.
        ability: A known or external ability to match on.
        factors: A dimension and its items, such as 'A=A1:A5'; a list or a dict for several.
        testlets: Items that share a passage or a task; a list or a dict for several. Default: found from the data.
        item_info: A table with item, and any of key, text, factor, testlet, reverse, levels and features.
        keep_na: Keep NA as a group label (Namibia) instead of a missing value.
        sheet: The worksheet. Default: the one that holds the named columns.
        encoding: Of a text file. Default: UTF-8, UTF-16 or Windows-1252.
        config: A TOML file of these settings, which keywords override.
        progress: Show the progress of a long run. Default: in a terminal or notebook.
        **analysis: The other keywords of `analyze`, so that one set of keywords serves both.
    """
    chosen = _settings_from(locals(), analysis, "check")
    with working(chosen.jobs, progress):
        return Checked(read(data, chosen))
