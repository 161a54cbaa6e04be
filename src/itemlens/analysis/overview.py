"""How well a scale as a whole behaves: reliability, dimensionality and each group's scores."""

from dataclasses import dataclass

import numpy as np

from itemlens.analysis.curves import FEWEST_IN_A_POINT
from itemlens.analysis.scales import ScaleView
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.models.fitted import FittedModel
from itemlens.models.residuals import FEWEST_FOR_A_PAIR, MOST_ITEMS_FOR_PAIRS, residuals_of

_DEPENDENT = 0.2
"""The customary bound on a residual correlation (Yen's Q3)."""
_DEPENDENT_ERRORS = 3.5
"""So many standard errors, too, which chance gives to one pair in 4,000."""
_BINS = 20


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """Scores as a share of the points on the items answered."""

    centres: Array
    shares: Array
    """(labels, bins); NaN where a bin holds too few people to show."""
    means: Array


def score_distribution(responses: Responses) -> ScoreDistribution:
    grouping = responses.grouping
    total, possible = responses.answers.totals
    most = max(int(possible.max()), 1)
    score = total if possible.min() == most else divide(total, possible) * most
    cell = np.rint(score).astype(np.intp) * len(grouping.labels) + grouping.codes
    # Each bin takes the same number of whole totals, or the bars would be jagged.
    step = -(-most // _BINS)
    bins = most // step + 1

    def by_bin(values: Array | None) -> Array:
        sums = np.bincount(cell, values, bins * step * len(grouping.labels))
        return sums.reshape(bins, step, -1).sum(axis=1).T

    people = by_bin(None)
    weight = people if responses.design is None else by_bin(responses.weights)
    sizes = weight.sum(axis=1)
    means = by_bin(score if responses.design is None else score * responses.weights).sum(axis=1) / sizes / most
    return ScoreDistribution(
        centres=np.minimum((np.arange(bins) * step + (step - 1) / 2) / most, 1),
        shares=np.where(people >= FEWEST_IN_A_POINT, weight / sizes[:, None], np.nan),
        means=np.where(grouping.sizes >= FEWEST_IN_A_POINT, means, np.nan),
    )


@dataclass(frozen=True)
class Quality:
    reliability: dict[str, float]
    """By factor."""
    eigenvalue_ratio: float | None = None
    """The first eigenvalue of the item correlations over the first that the model has no factor for."""
    residual: float | None = None
    """The root mean square of the item correlations that the model leaves unexplained."""
    dependent_pairs: tuple[tuple[str, str, float], ...] = ()


def quality_of(scale: str, view: ScaleView) -> Quality | None:
    """Dimensionality is judged against a model, so a table gives the reliability alone."""
    if view.effects:
        return _model_quality(view.effects.fitted)
    reliability = view.table_of_totals().reliability()
    return None if reliability is None else Quality({scale: reliability})


def _model_quality(fitted: FittedModel) -> Quality:
    responses = fitted.responses
    items = responses.items
    reliability = dict(zip(responses.factors, fitted.person_scores.reliability.tolist(), strict=False))
    if len(items) > MOST_ITEMS_FOR_PAIRS:
        return Quality(reliability)
    residuals = residuals_of(fitted.fit)
    together = residuals.together
    one, other = np.nonzero(np.triu(together >= FEWEST_FOR_A_PAIR, 1))
    if not len(one):
        return Quality(reliability)
    ratio = None
    if together.min() >= FEWEST_FOR_A_PAIR and len(items) > len(reliability):
        eigenvalues = np.linalg.eigvalsh(residuals.observed)[::-1]
        ratio = float(eigenvalues[0] / max(eigenvalues[len(reliability)], 1e-9))
    left = residuals.left[one, other]
    dependent = np.flatnonzero(left > np.maximum(_DEPENDENT, _DEPENDENT_ERRORS / np.sqrt(together[one, other])))
    pairs = [(items[one[pair]], items[other[pair]], float(left[pair])) for pair in dependent]
    pairs.sort(key=lambda pair: -pair[2])
    return Quality(reliability, ratio, float(np.sqrt(np.mean(left**2))), tuple(pairs))
