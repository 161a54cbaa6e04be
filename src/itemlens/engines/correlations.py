"""Correlations between items, and which way each item runs."""

import numpy as np

from itemlens.engines.answers import Answers
from itemlens.engines.arrays import Array, dense, divide
from itemlens.parallel import slices

_MOST_ITEMS_TO_ORIENT = 600
_WEAK = 0.4


def pair_moments(answers: Answers, weights: Array) -> tuple[Array, Array, Array]:
    """(items, items) over the people who answered both: their weight, the mean product of categories, and the
    correlation."""
    people, firsts, squares, products = np.zeros((4, answers.items, answers.items))
    is_complete = not answers.incomplete_items.any()
    for rows in slices(answers.people, (1 << 20) // answers.items):
        codes, weight = dense(answers.codes[rows]), weights[rows, None]
        seen, score = np.ones((len(codes), 1)) if is_complete else 1.0 * (codes > 0), np.maximum(codes - 1.0, 0)
        people += (seen * weight).T @ seen
        firsts += (score * weight).T @ seen
        squares += (score**2 * weight).T @ seen
        products += (score * weight).T @ score
    mean, product = divide(firsts, people), divide(products, people)
    variance = np.maximum(divide(squares, people) - mean**2, 0)
    return people, product, divide(product - mean * mean.T, np.sqrt(variance * variance.T))


def oriented_correlations(answers: Answers) -> Array:
    """Each item's correlation with the rest, once the items that run the other way are counted in reverse.

    With many reverse-worded items, a plain rest score cancels to nothing, and every item seems to run against it.
    """
    plain = answers.rest_correlations
    # Among ratings, a habit of agreeing can keep the cancelled correlations above zero.
    is_cancelled = (plain < -0.05).sum() > 1 or (answers.categories.max() > 2 and np.median(plain) < _WEAK)
    if not is_cancelled or answers.items > _MOST_ITEMS_TO_ORIENT:
        return plain
    correlations = pair_moments(answers, np.ones(answers.people))[2] * (1 - np.eye(answers.items))
    signs = np.where(np.linalg.eigh(correlations)[1][:, -1] < 0, -1, 1)
    signs *= np.sign(signs.sum()) or signs[0]
    with_rest = correlations @ signs
    rest_variance = answers.items - 1 + signs @ with_rest - 2 * signs * with_rest
    return np.clip(with_rest / np.sqrt(np.maximum(rest_variance, 1)), -1, 1)
