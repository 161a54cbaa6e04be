"""Find a large cluster of items that share something besides ability, such as a passage or a topic.

Left out of the model, such a cluster bends the ability scale towards its theme. If the groups differ in ability but
not in the theme, every item then looks unfair. So the cluster gets a factor of its own, which is the same in every
group: a theme in which the groups do differ still shows as DIF.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.engines.correlations import pair_moments
from itemlens.engines.irt.estimate import Fit
from itemlens.errors import FitError
from itemlens.models.gross_dif import gross_dif
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store

_MOST_ITEMS = 40
_LEAST_GAP = 0.25
"""In SDs. Without a gap in ability, a theme makes no fair item look unfair."""
_LEAST_SHARE = 0.2
_LEAST_RESIDUAL = 0.04
FEWEST_FOR_A_PAIR = 50


def residual_correlations(responses: Responses, fit: Fit) -> tuple[Array, Array, Array]:
    """(items, items): the people who answered both, their correlation, and what the model leaves of it."""
    answers, point = responses.answers, fit.point
    together, _, observed = pair_moments(answers, responses.weights)
    people = ((responses.weights @ responses.grouping.support[0])[:, None] * point.densities).ravel()
    people /= people.sum()
    chances = np.exp(point.table[:, : len(answers.points)]).transpose(1, 0, 2).reshape(len(answers.points), -1)
    first, second = (answers.by_item(chances * answers.category_of_cell[:, None] ** power) for power in (1, 2))
    mean = first @ people
    sd = np.sqrt(second @ people - mean**2)
    residuals = observed - ((first * people) @ first.T - np.outer(mean, mean)) / np.outer(sd, sd)
    return together, observed, residuals * (together >= FEWEST_FOR_A_PAIR) * (1 - np.eye(answers.items))


def _candidates(responses: Responses, fit: Fit) -> list[tuple[int, ...]]:
    """The items at either end of the residuals' main direction."""
    together, _, residuals = residual_correlations(responses, fit)
    values, vectors = np.linalg.eigh(residuals)
    if values[-1] < 2 * np.sqrt(len(values) / together.mean()):  # the largest eigenvalue that noise gives
        return []
    ends = [np.flatnonzero(side * vectors[:, -1] > 0.45 * np.abs(vectors[:, -1]).max()) for side in (1, -1)]
    count = len(values)
    clusters = [end for end in ends if residuals[np.ix_(end, end)].sum() > _LEAST_RESIDUAL * len(end) * (len(end) - 1)]
    # Where half of a test has captured the ability scale, it is the other half that seems to share something.
    clusters += [np.setdiff1d(np.arange(count), end) for end in clusters if len(end) >= count / 3]
    return sorted({tuple(own.tolist()) for own in clusters if max(2, _LEAST_SHARE * count) <= len(own) <= count - 2})


def _best(store: Store, responses: Responses, spec: ModelSpec) -> ModelSpec:
    free = store.get(gross_dif, responses)
    fitted = store.converged_fit(responses, spec, free)
    fit = fitted.fit
    gap = np.ptp(fitted.densities @ fit.nodes, axis=0).max()
    best, merit = spec, fit.point.objective
    for theme in _candidates(responses, fit) if gap > _LEAST_GAP else []:
        with suppress(FitError):
            themed = replace(spec, theme=theme)
            # The price is that of the Bayesian information criterion.
            own = (
                store.converged_fit(responses, themed, free).fit.point.objective
                - len(theme) * np.log(responses.people) / 2
            )
            best, merit = (themed, own) if own > merit else (best, merit)
    return best


def with_theme(store: Store, responses: Responses, spec: ModelSpec) -> ModelSpec:
    """`spec` with a factor for the test's main theme, where the data call for one. In a long test none can dominate."""
    if not 5 < len(responses.items) <= _MOST_ITEMS or len(responses.factors) > 2:
        return spec
    return store.get(_best, store, responses, spec)
