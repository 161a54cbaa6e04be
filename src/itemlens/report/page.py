"""report.html: one offline file for a review committee."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from scipy.special import ndtri

import itemlens
from itemlens.analysis.curves import FEWEST_IN_A_POINT
from itemlens.analysis.decisions import INCONCLUSIVE, NOT_TESTABLE, Row
from itemlens.analysis.review import MethodReview, Review, VariableReview
from itemlens.data.blocks import EffectCurve, Importance
from itemlens.errors import counted, listing
from itemlens.parallel import announce
from itemlens.report import follow_up_figures, group_figures, groups, views, wording
from itemlens.report.bank import BankNarrator
from itemlens.report.bank_figure import drift_figure
from itemlens.report.cards import Cards
from itemlens.report.causal import CausalStory, stories_of
from itemlens.report.features import FeatureStory
from itemlens.report.figures import distribution_figure, effect_figure
from itemlens.report.item_analysis import ItemAnalysis
from itemlens.report.item_table import ItemTable
from itemlens.report.joint import JointStory, lasso_paths, path_figure, path_sentence
from itemlens.report.occasions import OccasionsNarrator
from itemlens.report.occasions_figure import change_figures
from itemlens.report.provenance import Provenance, methods_paragraph
from itemlens.report.shared import Shared
from itemlens.report.sketch import Sketch
from itemlens.report.style import Plot, svg
from itemlens.report.summary import Passing, Summary, pass_rates
from itemlens.report.tree import tree_stories
from itemlens.report.wording import Narrator, narrators_of

_MOST_COMPARISONS_IN_FULL = 3
_MOST_EXTRA_FIGURES = 12


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("itemlens.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown = (
        wording.signed,
        wording.p_value,
        wording.capital,
        wording.size_of,
        wording.statistics,
        counted,
        listing,
    )
    environment.filters |= {function.__name__: function for function in shown}
    environment.globals |= {"span": wording.span, "version": itemlens.__version__}
    environment.globals |= {"bank_narrator": BankNarrator, "drift_figure": drift_figure}
    environment.globals |= {"occasions_narrator": OccasionsNarrator, "change_figures": change_figures}
    return environment


def compile_templates() -> None:
    """Ahead of need, for a process that has time now and will be waited for later."""
    for name in _environment().list_templates():
        _environment().get_template(name)


def render(template: str, keep: Callable[[Plot, str], None] | None = None, **values: Any) -> bytes:
    """`keep` is handed each figure that the page draws, with its description."""
    numbers = itertools.count(1)

    def drawn(figure: Plot, description: str) -> Markup:
        announce("Drawing the report")
        if keep:
            keep(figure, description)
        return svg(figure, str(next(numbers)), description)

    return _environment().get_template(template).render(drawn=drawn, **values).encode(errors="replace")


@dataclass(frozen=True, eq=False)
class Section:
    """What the page says about one grouping variable."""

    number: int
    narrator: Narrator

    @property
    def variable(self) -> VariableReview:
        return self.narrator.variable

    @property
    def is_pair(self) -> bool:
        return len(self.variable.groups.labels) == 2

    @property
    def is_few(self) -> bool:
        return len({row.focal for row in self.variable.deciding.pairwise}) <= _MOST_COMPARISONS_IN_FULL

    @cached_property
    def review(self) -> dict[str, list[Row]]:
        rows: dict[str, list[Row]] = {}
        for row in self.variable.to_review:
            rows.setdefault(row.item, []).append(row)
        return rows

    def maps(self) -> Iterator[Plot]:
        """Against the reference, where the page has no map of departures from a consensus."""
        if self.is_pair or groups.DepartureMap.of(self.narrator):
            return iter(())
        return views.map_figures(self.variable.deciding, self.narrator)

    def intervals(self) -> Iterator[Plot]:
        return views.interval_figures(self.variable.deciding, self.narrator) if self.is_few else iter(())

    def tables(self) -> list[ItemTable]:
        return [ItemTable(outcome, self.narrator) for outcome in self.variable.methods]

    def pass_rates(self) -> list[Passing]:
        return pass_rates(self.narrator)

    def rows_with(self, decision: str) -> list[Row]:
        return [row for row in self.variable.deciding.pairwise if row.decision == decision]

    def untestable(self) -> dict[str, list[str]]:
        by_reason: dict[str, dict[str, None]] = {}
        for row in self.rows_with(NOT_TESTABLE):
            by_reason.setdefault(row.note or "", {})[row.item] = None
        return {reason: list(items) for reason, items in by_reason.items()}

    def detectable(self, row: Row) -> float:
        """The effect that a test at the chosen level finds four times in five, before adjustment."""
        return float(ndtri(1 - self.narrator.review.alpha / 2) + ndtri(0.8)) * (row.se or 0)

    def sensitivity(self) -> list[tuple[Row, float]]:
        """For each scale, the row with the median standard error, and what it could detect."""
        by_scale: dict[str, list[Row]] = {}
        for row in self.variable.deciding.pairwise:
            if row.se and row.effect_scale:
                by_scale.setdefault(row.effect_scale, []).append(row)
        typical = [sorted(rows, key=self.detectable)[len(rows) // 2] for rows in by_scale.values()]
        return [(row, self.detectable(row)) for row in typical]

    @cached_property
    def shared(self) -> Shared:
        return Shared(self.narrator)

    @property
    def cautions(self) -> list[str]:
        return list(self.variable.deciding.cautions[:_MOST_COMPARISONS_IN_FULL])

    @property
    def explains(self) -> bool:
        return bool(self.forests() or self.stories())

    def forests(self) -> list[MethodReview]:
        return [outcome for outcome in self.variable.methods if outcome.blocks.importances]

    def importance_figures(self, outcome: MethodReview) -> Iterator[tuple[Importance, Plot]]:
        for importance in outcome.blocks.importances[:_MOST_EXTRA_FIGURES]:
            yield importance, views.forest_figure(outcome, importance)

    def stories(self) -> list[CausalStory]:
        return stories_of(self.narrator)

    def effect_curves(self, outcome: MethodReview) -> Iterator[tuple[Row, EffectCurve, Plot]]:
        """For the items that this method or the deciding one flags; for all, if they are few."""
        tested = views.effect_curves(outcome)
        shown = [(row, curve) for row, curve in tested if row.flagged or row.item in self.review or len(tested) <= 3]
        for row, curve in shown[:_MOST_EXTRA_FIGURES]:
            yield row, curve, effect_figure(curve, row, self.narrator)

    def distribution_figure(self) -> Plot:
        return distribution_figure(self.variable.distribution, self.narrator)

    def anchor_lists(self) -> dict[str, tuple[list[str], list[str]]]:
        """For each focal group, the items that anchored the scale and the tested items that did not."""
        lists: dict[str, tuple[list[str], list[str]]] = {}
        for row in self.variable.deciding.pairwise:
            if row.anchor or row.testable:
                lists.setdefault(row.focal, ([], []))[not row.anchor].append(row.item)
        return {focal: both for focal, both in lists.items() if both[0]}


def report_page(review: Review, provenance: Provenance, keep: Callable[[Plot, str], None] | None = None) -> bytes:
    narrators = narrators_of(review)
    summary = Summary(review, narrators)
    paragraph, references = methods_paragraph(review, provenance.version)
    return render(
        "report.html" if review.variables else "drift.html",
        keep,
        title=summary.title,
        summary=summary,
        cards=Cards(review, narrators),
        sketch=Sketch,
        review=review,
        version=provenance.version,
        data=review.data,
        provenance=provenance,
        sections=[Section(number, narrator) for number, narrator in enumerate(narrators, 1)],
        paragraph=paragraph,
        references=references,
        wording=wording,
        feature_story=FeatureStory,
        item_analysis=ItemAnalysis,
        follow_up_figures=follow_up_figures,
        joint=JointStory(review),
        lasso_paths=[(path, path_sentence(path), path_figure) for path in lasso_paths(review)],
        trees=tree_stories(review),
        groups=groups,
        group_figures=group_figures,
        views=views,
        inconclusive=INCONCLUSIVE,
        fewest_shown=FEWEST_IN_A_POINT,
    )
