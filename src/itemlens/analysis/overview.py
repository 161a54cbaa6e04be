"""How well the test as a whole behaves: reliability, dimensionality and each group's scores."""

from dataclasses import dataclass

import numpy as np

from itemlens.analysis.curves import FEWEST_IN_A_POINT
from itemlens.analysis.outcomes import VariableOutcome
from itemlens.analysis.untied import untied_model
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.irt.scores import eap
from itemlens.errors import FitError
from itemlens.methods.latent.testlets import FEWEST_FOR_A_PAIR, residual_correlations

_MOST_ITEMS_FOR_PAIRS = 600
_DEPENDENT = 0.2
_BINS = 20


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """Scores as a share of the points on the items answered."""

    centres: Array
    shares: Array
    """(labels, bins); NaN where a bin holds too few people to show."""
    means: Array


def score_distribution(responses: Responses) -> ScoreDistribution:
    answers, codes, groups = responses.answers, responses.grouping.codes, len(responses.grouping.labels)
    total, possible = answers.totals
    share, most = divide(total, possible), max(int(possible.max()), 1)
    # Each bin takes the same number of whole totals, or the bars would be jagged.
    step = -(-most // _BINS)
    level, centres = (
        np.round(share * most).astype(int) // step,
        (np.arange(most // step + 1) * step + (step - 1) / 2) / most,
    )
    people, weight = (
        np.bincount(codes * len(centres) + level, w, groups * len(centres)).reshape(groups, -1)
        for w in (None, responses.weights)
    )
    shares = np.where(people >= FEWEST_IN_A_POINT, weight / weight.sum(axis=1, keepdims=True), np.nan)
    means = np.bincount(codes, share * responses.weights) / weight.sum(axis=1)
    return ScoreDistribution(
        np.minimum(centres, 1), shares, np.where(responses.grouping.sizes >= FEWEST_IN_A_POINT, means, np.nan)
    )


@dataclass(frozen=True)
class Quality:
    reliability: dict[str, float]
    eigenvalue_ratio: float | None = None
    """The first eigenvalue of the item correlations over the first that the model has no factor for."""
    residual: float | None = None
    """The root mean square of the item correlations that the model leaves unexplained."""
    dependent_pairs: tuple[tuple[str, str, float], ...] = ()


def quality(variable: VariableOutcome) -> Quality | None:
    try:
        untied = untied_model(variable.deciding, variable.deciding.contrasts[0])
    except FitError:
        return None
    responses, answers = untied.responses, untied.responses.answers
    reliability = dict(zip(responses.factors, eap(untied.fit).reliability.tolist(), strict=False))
    if answers.items > _MOST_ITEMS_FOR_PAIRS:
        return Quality(reliability)
    together, observed, residuals = residual_correlations(responses, untied.fit)
    one, other = np.nonzero(np.triu(together >= FEWEST_FOR_A_PAIR, 1))
    if not len(one):
        return Quality(reliability)
    left, ratio = residuals[one, other], None
    if together.min() >= FEWEST_FOR_A_PAIR and answers.items > len(reliability):
        values = np.linalg.eigvalsh(observed)[::-1]
        ratio = float(values[0] / max(values[len(reliability)], 1e-9))
    dependent = np.flatnonzero(left > np.maximum(_DEPENDENT, 3.5 / np.sqrt(together[one, other])))
    pairs = sorted(
        ((responses.items[one[k]], responses.items[other[k]], float(left[k])) for k in dependent),
        key=lambda pair: -pair[2],
    )
    return Quality(reliability, ratio, float(np.sqrt(np.mean(left**2))), tuple(pairs))
