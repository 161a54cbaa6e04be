"""A group that comes from few clusters: the design's degrees of freedom then overstate what is known of it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from itemlens.analysis.decisions import Row
from itemlens.data.responses import Responses
from itemlens.engines.design import FEWEST_CLUSTERS
from itemlens.engines.inference import critical_value

_MANY = 30
"""From here on, t and the normal differ by less than 5%."""


def too_few_clusters(responses: Responses, groups: Sequence[int]) -> str | None:
    """Why these groups can have no interval, if so."""
    group = min(groups, key=responses.group_clusters.__getitem__)
    clusters = round(min(responses.group_clusters[group], _MANY))
    if clusters >= min(FEWEST_CLUSTERS, responses.design_df):
        return None
    return (
        f"{responses.grouping.labels[group]} comes from about {clusters} {'cluster' if clusters == 1 else 'clusters'}, "
        "so what is peculiar to a cluster cannot be told from DIF. There is no interval or test."
    )


def allow_for_few_clusters(rows: Sequence[Row], responses: Responses, groups: Sequence[int]) -> None:
    """With G clusters in the narrowest group, the variance is too small by (G - 1) / G and has G - 1 degrees of
    freedom (Ibragimov and Mueller, 2016). Errors, intervals and p-values are put right, or else withheld."""
    clusters = responses.group_clusters[list(groups)].min()
    design_df = responses.design_df
    reason = too_few_clusters(responses, groups)
    if not reason and clusters >= min(_MANY, (design_df + 1) / 2):
        return
    df = max(clusters - 1, 1)
    inflation = np.sqrt(clusters / df * design_df / (design_df + 1))
    widening = inflation * critical_value(df) / critical_value(design_df)
    for row in [row for row in rows if row.testable]:
        if reason:
            row.se = row.ci_low = row.ci_high = row.statistic = row.df = row.p = None
            row.flagged = False
            row.too_few_clusters = True
            row.add_note(reason)
            continue
        if row.se is not None:
            row.se = float(row.se * inflation)
        if row.effect is not None and row.ci_low is not None and row.ci_high is not None:
            row.ci_low = float(row.effect - widening * (row.effect - row.ci_low))
            row.ci_high = float(row.effect + widening * (row.ci_high - row.effect))
        if row.p:
            row.p = float(2 * stdtr(df, stdtrit(design_df, row.p / 2) / inflation))
        row.add_note(f"One group comes from about {clusters:.0f} clusters, so the interval and p are widened.")
