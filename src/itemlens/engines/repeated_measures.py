"""Means of repeated measures that allow for dropout: the mixed model with unstructured covariance (MMRM).

    means = (sum of w X' S^-1 X)^-1  sum of w X' S^-1 y

over people, where X marks the cell of each of a person's measures, and S is their covariance. Those who left are
predicted from what they scored while they came, which is right if leaving depends on nothing else.
"""

from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, rows_by_label

_MOST_STEPS = 200
_TOLERANCE = 1e-6


class Means(NamedTuple):
    values: Array
    """(cells,)"""
    influence: Array
    """(rows, cells): their error is about the weighted sum of these."""


def plain_means(scores: Array, cells: Array, weights: Array) -> Means:
    """Of those who came."""
    totals = np.bincount(cells, weights)
    means = np.bincount(cells, weights * scores) / totals
    return Means(means, np.eye(len(means))[cells] * ((scores - means[cells]) / totals[cells])[:, None])


def _patterns(person: Array, occasion: Array) -> list[tuple[Array, Array]]:
    """For each set of occasions that some people came to: those occasions, and the people's rows at them."""
    person = np.unique(person, return_inverse=True)[1]
    row = np.full((person.max() + 1, occasion.max() + 1), -1)
    row[person, occasion] = np.arange(len(person))
    came, pattern = np.unique(row >= 0, axis=0, return_inverse=True)
    people = rows_by_label(pattern, len(came))
    return [(np.flatnonzero(own), row[members][:, own]) for own, members in zip(came, people, strict=True)]


def mixed_model_means(scores: Array, cells: Array, person: Array, occasion: Array, weights: Array) -> Means:
    """By maximum likelihood, in EM steps for the covariance. A person has the weight of their first occasion."""
    patterns = _patterns(person, occasion)
    count = cells.max() + 1
    means = plain_means(scores, cells, weights).values
    # One more person, whose measures are independent, keeps the covariance invertible however few came.
    independent = scores.var() * np.eye(occasion.max() + 1)
    covariance = independent
    pull = np.empty(len(scores))
    for _ in range(_MOST_STEPS):
        information = np.zeros((count, count))
        squares = independent.copy()
        people = 1.0
        for came, rows in patterns:
            own_weights = weights[rows[:, 0]]
            precision = np.linalg.inv(covariance[np.ix_(came, came)])
            residuals = scores[rows] - means[cells[rows]]
            pull[rows] = own_weights[:, None] * residuals @ precision
            np.add.at(
                information, (cells[rows][:, :, None], cells[rows][:, None]), own_weights[:, None, None] * precision
            )
            regression = covariance[:, came] @ precision
            expected = residuals @ regression.T
            squares += (expected.T * own_weights) @ expected
            squares += own_weights.sum() * (covariance - regression @ covariance[came])
            people += own_weights.sum()
        inverse = np.linalg.inv(information)
        step = inverse @ np.bincount(cells, pull)
        means = means + step
        change = max(np.abs(step).max(), np.abs(squares / people - covariance).max())
        covariance = squares / people
        if change < _TOLERANCE:
            break
    return Means(means, inverse[cells] * (pull / weights)[:, None])
