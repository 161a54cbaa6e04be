"""Change over occasions, from a model whose groups are the occasions, or each arm at each occasion.

    change = contrast of the groups' mean abilities / the SD at the first occasion

The model's means are of those who came. To them is added what dropout did to the mean of the people's scores, which
the mixed model of `engines.repeated_measures` gives. The error is linearised over people, in both parts together.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from itemlens.engines.arrays import Array, dense, divide
from itemlens.engines.repeated_measures import mixed_model_means, plain_means
from itemlens.models.effects import uniform_rows
from itemlens.models.fitted import FittedModel

_LEAST_RELIABILITY = 0.05
"""Keeps scores finite where the items measure next to nothing."""


def _direction(fitted: FittedModel) -> Array:
    """Towards higher totals."""
    slopes = fitted.fit.model.items.slopes(fitted.parameters.mean(axis=0))
    return fitted.direction() * np.where(slopes.sum(axis=0) < 0, -1, 1)


def _unshrunk_scores(fitted: FittedModel, means: Array, variances: Array) -> Array:
    """mean + (EAP - mean) / reliability, whose expectation is about the person's ability."""
    cells = fitted.responses.grouping.codes
    weights = fitted.responses.weights
    apart = fitted.person_scores.estimate @ _direction(fitted) - means[cells]
    reliability = np.bincount(cells, weights * apart**2) / np.bincount(cells, weights) / variances
    return means[cells] + apart / np.maximum(reliability, _LEAST_RELIABILITY)[cells]


def _selection_variance(fitted: FittedModel, influence: Array, alpha: float) -> Array:
    """What choosing the shifted items from the data adds: the sum over items and groups of q (1 - q) d^2, where q is
    the chance that the shift would be significant in a new sample, and d is how far freeing it moves the change."""
    through_the_rest = fitted.covariance.hessian @ influence
    variance = np.zeros(influence.shape[1])
    for comparison, item in np.argwhere(fitted.responses.comparable).tolist():
        positions = fitted.dif_positions(item)[comparison]
        estimate = fitted.dif_estimates[item].part(
            slice(comparison * len(positions), (comparison + 1) * len(positions))
        )
        to_shift = uniform_rows(estimate.covariance)
        shift = estimate.mapped(to_shift)
        per_logit = through_the_rest[positions[0]]
        if fitted.fit.free[comparison, item]:
            per_logit = to_shift[0] @ influence[positions] / shift.covariance[0, 0]
        chance = ndtr(np.abs(divide(shift.values, shift.se)) + ndtri(alpha / 2))
        variance += chance * (1 - chance) * (per_logit * shift.values) ** 2
    return variance


def mean_changes(
    fitted: FittedModel, occasion_of: Array, contrasts: Array, alpha: float | None = None
) -> tuple[Array, Array]:
    """The (contrasts, groups) contrasts and their variances. `occasion_of` is (groups,), and 0 for the first. `alpha`
    is the level of the tests that chose the free items, if tests did."""
    responses = fitted.responses
    assert responses.persons is not None and responses.design is not None
    cells = responses.grouping.codes
    ability = fitted.fit.nodes @ _direction(fitted)
    means = fitted.densities @ ability
    squares = (ability - means[:, None]) ** 2
    variances = (fitted.densities * squares).sum(axis=1)
    shares = np.bincount(cells, responses.weights) * (occasion_of == 0)
    shares /= shares.sum()
    sd = np.sqrt(shares @ variances)

    scores = _unshrunk_scores(fitted, means, variances)
    came = plain_means(scores, cells, responses.weights)
    everyone = mixed_model_means(scores, cells, responses.persons, occasion_of[cells], responses.weights)
    changes = contrasts @ (means + everyone.values - came.values) / sd

    covariance = fitted.covariance
    gradients = np.zeros((covariance.unknowns, len(contrasts)))
    for column, (contrast, change) in enumerate(zip(contrasts, changes, strict=True)):
        by_node = np.outer(contrast, ability) / sd - change / (2 * sd**2) * shares[:, None] * squares
        gradients[: len(fitted.fit.point.vector), column] = fitted.through_densities(by_node)
    influence = np.zeros_like(gradients)
    influence[covariance.moving] = covariance.solve_moving(gradients[covariance.moving])
    of_model = covariance.deviations(influence)
    assert of_model is not None
    deviations = dense(responses.design.unit_matrix().T @ ((everyone.influence - came.influence) @ contrasts.T / sd))
    deviations[: len(of_model)] += of_model
    of_selection = 0 if alpha is None else _selection_variance(fitted, influence, alpha)
    return changes, (deviations**2).sum(axis=0) + of_selection
