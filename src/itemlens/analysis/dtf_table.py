"""What flagged items cost, by standardisation at equal score: for methods that fit no item response model."""

import numpy as np

from itemlens.analysis.intervals import Cost, Interval, allowing_for_missed_items
from itemlens.analysis.scales import ScaleView
from itemlens.analysis.score_table import ScoreTable
from itemlens.data.responses import Responses
from itemlens.engines.anchor_selection import anchor_precision
from itemlens.engines.arrays import Array, divide, standardised
from itemlens.engines.contingency import standardised_difference
from itemlens.engines.dtf_posterior import Shifts


def _gap(table: ScoreTable) -> tuple[float, float] | None:
    """The gap in the anchors' true score and its variance, pooled over booklets by their precision.

    gap = (mean_focal - mean_reference) / sqrt(reliability x the variance within groups)
    """
    responses = table.responses
    gaps = []
    precisions = []
    influences = []
    sampling = of_the_sd = 0.0
    for part, reliability in zip(table.strata.parts, table.loadings.score_reliability, strict=True):
        counts = (part.membership.T @ responses.weights[part.rows]).reshape(-1, 2)
        sizes = counts.sum(axis=0)
        means = divide(table.values @ counts, sizes)
        centred = table.values[:, None] - means
        true_variance = reliability * divide((counts * centred**2).sum(axis=0), sizes).mean()
        if not (sizes.min() > 0 and true_variance > 0):
            continue
        precision = reliability / (1 / sizes).sum()
        influence = precision * centred * np.array([-1, 1]) / sizes / np.sqrt(true_variance)
        gaps.append((means[1] - means[0]) / np.sqrt(true_variance))
        precisions.append(precision)
        sampling += (counts * influence**2).sum()
        # Var(log of a true SD) is about 1 / (2 n reliability^2) in each group.
        of_the_sd += (precision * gaps[-1] / reliability) ** 2 * (1 / sizes).sum() / 8
        if responses.design is not None:
            by_person = part.membership @ influence.ravel()
            influences.append((part.rows, np.zeros(1, int), by_person[:, None, None]))
    if not gaps:
        return None
    if responses.design is not None:
        sampling = responses.design.covariance(influences, 1, 1)[0, 0, 0]
    return float(np.average(gaps, weights=precisions)), (sampling + of_the_sd) / sum(precisions) ** 2


def _to_two_sds(responses: Responses) -> float:
    """A table compares the two halves of a quantity, and its effects are those of one SD above against one below."""
    grouping = responses.grouping
    if grouping.values is None:
        return 1.0
    halves = np.bincount(grouping.codes, standardised(grouping.values)) / grouping.sizes
    return float(2 / (halves[1] - halves[0]))


def table_cost(view: ScaleView, focal: int, vouched: Array, exposure: Array) -> Cost:
    """An item's points d are Dorans and Kulick's difference D, weighted by the focal group, with two corrections:

    d = (D - left_by_matching x gap) / (1 - own_share)

    At equal observed score the abler group is still abler, as in SIBTEST's regression correction. And DIF of d points
    moves the matching score by d, so that people are matched with others who score own_share x d less on the item.
    """
    table = view.pair_table(focal - 1)
    kept = view.responses.comparable[focal - 1]
    flagged = view.flagged[focal - 1, kept]
    exposure = exposure[kept]
    df = table.responses.design_df
    loading, _, own_share, left_by_matching, _ = table.loadings
    found = _gap(table)
    gap, variance = found or (0.0, 0.0)
    difference, difference_se = standardised_difference(table.strata)
    stretch = _to_two_sds(view.responses) / (1 - own_share)
    points = stretch * (difference - left_by_matching * gap)
    se = stretch * difference_se

    points_a_logit = table.points_a_logit / (1 - own_share)
    is_anchor = np.zeros(len(points), bool)
    for part in table.strata.parts:
        is_anchor[part.items] |= part.anchor
    # A given ability leaves the scale no error for the items to share.
    shared = loading if table.responses.ability is None else np.zeros_like(loading)
    shifts = Shifts(
        divide(points, points_a_logit, np.nan),
        np.where(se > 0, divide(se, points_a_logit, np.inf), np.inf),
        slope=divide(shared, points_a_logit),
        is_tied=is_anchor,
        is_fair=vouched[kept] & ~flagged,
        worth=exposure * points_a_logit,
    )
    scale_variance = 1 / max(anchor_precision(shifts.se, shifts.slope, is_anchor)[0].sum(), 1.0)

    def variance_of(counted: Array) -> float:
        """Of a sum of items' points: Cov(d_j, d_k) = loading_j loading_k Var(the error of the scale)."""
        terms = counted * shared
        return ((counted * se) ** 2).sum() + scale_variance * (terms.sum() ** 2 - (terms**2).sum())

    counted = flagged * exposure
    plain = Interval.around(counted @ points, max(variance_of(counted), 0), df) if flagged.any() else Interval(0.0)
    nothing = np.zeros(len(points))
    score_difference = allowing_for_missed_items(plain, shifts, flagged, beyond_shift=nothing, factor=nothing)
    item_points = np.zeros(len(kept))
    item_points[kept] = points
    if found is None:
        return Cost(score_difference, item_points, None, None)
    in_sds = counted * np.sign(loading) / max(exposure @ np.abs(loading), 1e-9)
    with_flagged = Interval.around(gap + in_sds @ points, variance + max(variance_of(in_sds), 0), df)
    return Cost(score_difference, item_points, with_flagged, Interval.around(gap, variance, df))
