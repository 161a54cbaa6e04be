"""Change over occasions, from a model whose groups are the occasions, or each arm at each occasion.

    change = contrast of the groups' mean abilities / the SD at the first occasion

The model's means are of those who came. To them is added what dropout did to the mean of the people's scores, which
the mixed model of `engines.repeated_measures` gives. The error is linearised over people, in both parts together.
"""

import numpy as np

from itemlens.engines.arrays import Array, dense
from itemlens.engines.repeated_measures import mixed_model_means, plain_means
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


def mean_changes(fitted: FittedModel, occasion_of: Array, contrasts: Array) -> tuple[Array, Array]:
    """The (contrasts, groups) contrasts and their variances. `occasion_of` is (groups,), and 0 for the first."""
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
    return changes, (deviations**2).sum(axis=0)
