"""Hold a model's effects against the raw answers.

With no model, an item's DIF is its raw gap less what the anchors' gap accounts for:

    observed_j = gap_j - loading_j x (the other anchors' summed gap) / (their summed loading)

where a loading is the item's covariance with the anchors' total, within groups. It is rough, since curves are not
lines, but a model that is far from it has gone astray.
"""

import numpy as np

from itemlens.data.evidence import Findings
from itemlens.engines.arrays import Array, divide
from itemlens.models.fitted import FittedModel
from itemlens.tuning import TUNING

_CLEAR_ERRORS = 3


def _raw_gaps(fitted: FittedModel, comparison: int) -> tuple[Array, Array, Array]:
    """By item: the weighted difference in mean score, the SD within groups, and the difference's error in SDs."""
    responses = fitted.responses
    pair = [0, comparison + 1]
    mixing = fitted.mixing[pair] / np.maximum(fitted.fit.sample.group_weights, 1e-9)
    counts = mixing @ fitted.fit.point.counts[:, : len(responses.answers.points)].sum(axis=-1)
    mean, variance = responses.answers.moments(counts)
    people = responses.answered[pair] * responses.effective_shares[pair, None]
    return mean[1] - mean[0], np.sqrt(variance.mean(axis=0)), np.sqrt(divide(1, people, np.inf).sum(axis=0))


def _through_habits(fitted: FittedModel, comparison: int) -> Array:
    """(items,) what the focal group gains in points, at equal ability, through its habits."""
    items = fitted.fit.model.items
    if not items.habits:
        return np.zeros(len(items.families))
    shares = fitted.mixing @ fitted.fit.by_ability(fitted.fit.point.densities).sum(axis=1)
    change = shares[comparison + 1] - shares[0]
    scores = items.expected(fitted.parameters[0], fitted.fit.nodes, fitted.responses.answers.points, change)[0]
    return scores @ fitted.densities[comparison + 1]


def contradiction(fitted: FittedModel, comparison: int, findings: Findings, loadings: Array) -> Array:
    """(items,) in item SDs, how far the model's points lie from the observed ones, beyond chance and the roughness
    that the gap in ability brings. `loadings` are the items' correlations with the rest."""
    is_anchor = ~fitted.fit.free[comparison] & fitted.responses.comparable[comparison]
    gaps, sd, noise = _raw_gaps(fitted, comparison)
    gaps = divide(gaps - _through_habits(fitted, comparison), sd)
    modelled = divide(findings.points, sd)
    pulls = is_anchor * loadings
    impact = divide(pulls @ gaps - pulls * gaps, pulls @ loadings - pulls * loadings)
    observed = gaps - loadings * impact
    allowed = _CLEAR_ERRORS * noise + TUNING.roughness * (np.abs(loadings * impact) + np.abs(observed))
    return np.where(fitted.responses.comparable[comparison], np.maximum(np.abs(modelled - observed) - allowed, 0), 0)
