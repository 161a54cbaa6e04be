"""Differential test functioning: what the flagged items cost in total score, in the groups' gap and in pass rates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from itemlens.analysis.dtf_model import ModelCosts
from itemlens.analysis.dtf_table import table_cost
from itemlens.analysis.few_clusters import too_few_clusters
from itemlens.analysis.intervals import Cost, Interval
from itemlens.analysis.outcomes import VariableOutcome
from itemlens.analysis.pass_rates import PassMark, PassRate
from itemlens.analysis.scales import ScaleView, exposure_of, scale_views
from itemlens.data.evidence import Table
from itemlens.data.group_blocks import GroupMeans
from itemlens.data.scales import scales_of
from itemlens.errors import FitError


@dataclass(frozen=True)
class Impact:
    """One comparison on one scale. Points are the user's own."""

    variable: str
    reference: str
    focal: str
    scale: str
    flagged_items: int
    total_points: float
    gap_with_flagged: Interval | None = None
    """Focal less reference mean ability, in within-group SDs, as the total score shows it."""
    gap_without_flagged: Interval | None = None
    score_difference: Interval | None = None
    """What the focal group gains on the flagged items over equally able people of the reference group."""
    item_points: dict[str, float] = field(default_factory=dict)
    """Each flagged item's part in that, for a person who is given it."""
    pass_reference: PassRate | None = None
    pass_focal: PassRate | None = None
    note: str | None = None


def _why_not(variable: VariableOutcome, view: ScaleView, focal: int) -> str | None:
    responses = view.responses
    if not any(row.testable for row in variable.deciding.rows):
        return variable.deciding.failure or "No item could be tested."
    if reason := too_few_clusters(responses, (0, focal)):
        return reason
    people = (responses.grouping.sizes * responses.effective_shares)[[0, focal]]
    return "There are too few people." if people.min() < view.method.fewest_people - 1e-6 else None


def _on_the_common_scale(cost: Cost, means: GroupMeans | None, focal: int, df: float) -> Cost:
    """Where all groups have means on one scale, a gap is the difference of two, so that all gaps fit together."""
    if means is None or means.se_from_reference is None or np.isnan(gap := means.mean[focal] - means.mean[0]):
        return cost
    assert cost.gap_with_flagged and cost.gap_without_flagged
    without = Interval.around(gap, means.se_from_reference[focal] ** 2, df)
    by_flagged = cost.gap_with_flagged.estimate - cost.gap_without_flagged.estimate
    return cost._replace(
        gap_without_flagged=without, gap_with_flagged=without.centred_on(without.estimate + by_flagged)
    )


def scale_impacts(variable: VariableOutcome, scale: str, view: ScaleView) -> list[Impact]:
    """One for each comparison of a view of the deciding method: from its model if it has one, or else its tables."""
    whole = variable.responses
    responses = view.responses
    grouping = responses.grouping
    in_scale = scales_of(whole)[scale]
    total_points = float(whole.point * (exposure_of(whole) * whole.answers.top_points)[in_scale].sum())
    exposure = exposure_of(responses)
    cut = variable.settings.cut_score
    mark = None if cut is None else PassMark(whole, view, cut, is_whole_test=bool(in_scale.all()))
    model = view.effects and ModelCosts(view.effects, exposure)
    all_means = variable.deciding.blocks.group_means
    means = next((own for own in all_means if (own.scale, own.groups) == (scale, grouping.labels)), None)

    def costed(impact: Impact, focal: int) -> Impact:
        flagged = view.flagged[focal - 1]
        vouched = view.anchor[focal - 1] & view.anchors_given
        if model:
            cost = _on_the_common_scale(model.of(focal, flagged, vouched), means, focal, responses.design_df)
        else:
            cost = table_cost(view, focal, vouched, exposure)
        points = (responses.point * cost.item_points[flagged]).tolist()
        return replace(
            impact,
            gap_with_flagged=cost.gap_with_flagged,
            gap_without_flagged=cost.gap_without_flagged,
            score_difference=cost.score_difference.times(responses.point),
            item_points=dict(zip(compress(responses.items, flagged), points, strict=True)),
            pass_reference=mark.rate(0) if mark else None,
            pass_focal=mark.rate(focal) if mark else None,
            note=None if cost.gap_without_flagged else "The anchors' total is too unreliable to measure the gap by.",
        )

    impacts = []
    for focal, label in enumerate(grouping.labels[1:], 1):
        flagged_items = int(np.count_nonzero(view.flagged[focal - 1]))
        note = _why_not(variable, view, focal)
        impact = Impact(grouping.name, grouping.labels[0], label, scale, flagged_items, total_points, note=note)
        try:
            impacts.append(impact if note else costed(impact, focal))
        except FitError as error:
            impacts.append(replace(impact, note=str(error)))
    return impacts


def impacts_of(variable: VariableOutcome) -> list[Impact]:
    """For every scale and comparison, and nothing else of a description."""
    return [
        impact
        for scale, mask in scales_of(variable.responses).items()
        for view in scale_views(variable.deciding, set(compress(variable.responses.items, mask)))
        for impact in scale_impacts(variable, scale, view)
    ]


def impact_table(impacts: Sequence[Impact]) -> Table:
    table: Table = {
        name: [getattr(impact, name) for impact in impacts]
        for name in ("variable", "reference", "focal", "scale", "flagged_items", "total_points")
    }

    def add(name: str, intervals: list[Interval | None]) -> None:
        table[name] = [interval and interval.estimate for interval in intervals]
        table[f"{name}_low"] = [interval and interval.low for interval in intervals]
        table[f"{name}_high"] = [interval and interval.high for interval in intervals]

    for name in ("score_difference", "gap_with_flagged", "gap_without_flagged"):
        add(name, [getattr(impact, name) for impact in impacts])
    if any(impact.pass_focal for impact in impacts):
        for side in ("reference", "focal"):
            rates = [getattr(impact, f"pass_{side}") for impact in impacts]
            table[f"pass_rate_{side}"] = [rate and rate.now for rate in rates]
            add(f"pass_change_{side}", [rate and rate.change for rate in rates])
    return table | {"note": [impact.note for impact in impacts]}
