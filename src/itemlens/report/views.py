"""Which figures show a variable's results. The page and the Python API both ask here."""

from collections.abc import Iterator

from itemlens.analysis.decisions import REVIEW, Row
from itemlens.analysis.review import MethodReview
from itemlens.data.blocks import EffectCurve, Importance
from itemlens.parallel import slices
from itemlens.report.figures import importance_figure, interval_figure, map_figure, reach_of
from itemlens.report.style import Plot
from itemlens.report.wording import Narrator

ROWS_A_FIGURE = 45
MOST_ITEMS_DRAWN = 270


def relative_size(row: Row) -> float:
    """In multiples of a moderate effect, so that effects in different units can be ranked."""
    return row.magnitude / row.scale.moderate if row.scale else 0


def _drawn(outcome: MethodReview) -> list[Row]:
    rows = [row for row in outcome.pairwise if row.effect is not None and row.scale is not None]
    referred = {row.item for row in outcome.rows if row.decision == REVIEW}
    largest = sorted(rows, key=lambda row: (row.item not in referred, not row.flagged, -relative_size(row)))
    kept = set(list(dict.fromkeys(row.item for row in largest))[:MOST_ITEMS_DRAWN])
    return [row for row in rows if row.item in kept]


def _pages(count: int, most: int) -> list[slice]:
    """Runs of about equal length."""
    return slices(count, -(-count // max(-(-count // most), 1)))


def interval_figures(outcome: MethodReview, narrator: Narrator, most: int = ROWS_A_FIGURE) -> Iterator[Plot]:
    panels: dict[tuple[str, str | None], list[Row]] = {}
    for row in _drawn(outcome):
        panels.setdefault((row.focal, row.effect_scale), []).append(row)
    for rows in panels.values():
        for part in _pages(len(rows), most):
            yield interval_figure(rows[part], narrator, reach_of(rows))


def map_figures(outcome: MethodReview, narrator: Narrator, most: int = ROWS_A_FIGURE) -> Iterator[Plot]:
    rows = _drawn(outcome)
    items = list(dict.fromkeys(row.item for row in rows))
    marked = {row.item for row in rows if row.decision == REVIEW}
    rows += [row for row in outcome.rows if row.is_omnibus and row.decision == REVIEW and row.item not in marked]
    for part in _pages(len(items), most):
        shown = set(items[part])
        yield map_figure([row for row in rows if row.item in shown], narrator)


def forest_figure(outcome: MethodReview, importance: Importance) -> Plot:
    flagged = {row.item for row in outcome.rows if row.flagged and row.focal == importance.focal}
    return importance_figure(importance, flagged)


def effect_curves(outcome: MethodReview) -> list[tuple[Row, EffectCurve]]:
    """The rows that have a separable effect curve, the largest effect first."""
    curves = {(block.focal, curve.item): curve for block in outcome.blocks.separable_effects for curve in block.curves}
    rows = [row for row in outcome.pairwise if row.effect is not None and (row.focal, row.item) in curves]
    return [(row, curves[row.focal, row.item]) for row in sorted(rows, key=lambda row: -row.magnitude)]
