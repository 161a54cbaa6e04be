"""Let the gaps between an ordered item's thresholds vary with ability, as those of a partial credit item do.

With parallel curves, a large sample takes that misfit for DIF. But where a group truly uses an item's categories
differently, varying gaps can hide it by pulling the groups' abilities apart. So they only refine a finished fit, with
its unfair items untied, and are dropped if they move the abilities much.
"""

from dataclasses import replace

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.irt.estimate import Fit, estimate
from itemlens.engines.irt.items import GAP_TERM
from itemlens.models.fitted import FittedModel

_PRIOR_SDS = (0.2, 0.1)
"""Of the line and the first bend in the log of a gap."""
_FEWEST_ANSWERS = 1000
"""To an item. With fewer, parallel curves mislead too little to show, and freer ones would fit noise."""
_MOST_MOVED = 0.25
"""In a group's mean, or in the log of its SD."""


def _with_gap_terms(fit: Fit) -> Fit:
    """The same curves, in a model that has gap terms."""
    items = replace(fit.model.items, gap_terms=len(_PRIOR_SDS))
    model = replace(fit.model, items=items, priors=replace(fit.model.priors, gap_terms=_PRIOR_SDS))
    vector = np.zeros(len(model.prior_mean))
    vector[np.setdiff1d(np.arange(len(vector)), model.item_column[items.role == GAP_TERM])] = fit.point.vector
    return replace(fit, point=replace(fit.point.likelihood, model=model).at(vector))


def _abilities(fit: Fit) -> np.ndarray:
    means, covariances = fit.moments()
    return np.hstack([means, np.log(np.diagonal(covariances, axis1=1, axis2=2)) / 2])


def with_varying_gaps(responses: Responses, parallel: FittedModel) -> FittedModel:
    if responses.is_binary.all() or responses.answered.sum(axis=0).mean() < _FEWEST_ANSWERS:
        return parallel
    start = _with_gap_terms(parallel.fit)
    fit = estimate(start.model, start.sample, start.free, exact=False, start=start)
    shares = fit.sample.group_weights / fit.sample.group_weights.sum()
    moved = np.sqrt(shares @ (_abilities(fit) - _abilities(parallel.fit)) ** 2).max()
    return replace(parallel, fit=fit) if fit.converged and moved < _MOST_MOVED else parallel
