"""Each person's likelihood and scores, where their background moves some items' logits.

For a graded item let A = P(Y >= y) and C = P(Y <= y), so that P(Y = y) = A C (1 - exp(-gap)). Adding d to the item's
predictor multiplies the odds of A by m = exp(d), and those of C by 1 / m. So a person's curves follow from the common
tables without a logarithm, and the derivative of log P(Y = y) in d is C - A.
"""

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.jit import kernel
from itemlens.engines.mnlfa.tables import Layout, Tables

_FURTHEST_SHIFT = 30.0
_MOST_SWEEPS = 1000
_RESCALE_EVERY = 32
"""Items, after which a product of chances is brought back from underflow."""


@kernel(fastmath=True, inline="always")
def _exp(x: float) -> float:
    """(Taylor's series at x / 64)^64, within 1e-11 for |x| < 10. Unlike the library's, it is vectorised."""
    x = min(max(x, -_FURTHEST_SHIFT), _FURTHEST_SHIFT) / 64
    tail = 1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320)))
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * tail))))
    for _ in range(6):
        power *= power
    return power


@kernel(fastmath=True)
def person_scores(
    codes: Array,
    prior: Array,
    shifts: Array,
    is_moved: Array,
    layout: Layout,
    tables: Tables,
    wants_curvature: bool,
) -> tuple[Array, Array, Array, Array]:
    """From (people, items) codes, (people, nodes) priors and (people, items, 2) shifts of intercepts and slopes.

    Gives each person's log-likelihood, posterior, scores in the item parameters, and their squared scores less their
    observed information, L'' / L: (3, people, items), in the intercept, the intercept and slope, and the slope.
    """
    people, items = codes.shape
    nodes = prior.shape[1]
    slabs, first_slab, first_row, testlet, first_parameter, argument, terms, testlet_weights = layout
    chance, at_least, at_most, table_scores, lower, upper = tables
    depth = len(testlet_weights)
    testlets = testlet.max() + 1
    log_likelihood = np.zeros(people)
    posterior = np.empty((people, nodes))
    scores = np.zeros((people, first_parameter[-1]))
    curvature = np.zeros((3, people if wants_curvature else 0, items))
    joint = np.empty((1 + testlets * depth, nodes))  # at the grid's nodes, and then at each slab of each testlet
    totals = np.empty((testlets, nodes))
    own_least = np.empty((len(terms), nodes))
    own_most = np.empty((len(terms), nodes))
    weighted = np.empty(nodes)

    for i in range(people):
        for q in range(nodes):
            joint[0, q] = prior[i, q]
        for place in range(testlets * depth):
            joint[1 + place] = testlet_weights[place % depth]
        for j in range(items):
            if j % _RESCALE_EVERY == _RESCALE_EVERY - 1:
                log_likelihood[i] += _normalise(joint[0])
            if codes[i, j] == 0:
                continue
            for u in range(slabs[j]):
                row = first_row[j] + (codes[i, j] - 1) * slabs[j] + u
                place = 0 if testlet[j] < 0 else 1 + testlet[j] * depth + u
                slab = first_slab[j] + u
                if not is_moved[j]:
                    for q in range(nodes):
                        joint[place, q] *= chance[row, q]
                    continue
                intercept = shifts[i, j, 0]
                slope = shifts[i, j, 1]
                for q in range(nodes):
                    weighted[q] = _exp(intercept * terms[slab, 0, q] + slope * terms[slab, 1, q])
                for q in range(nodes):
                    m = weighted[q]
                    by_least = at_least[row, q] * m + (1 - at_least[row, q])
                    by_most = at_most[row, q] + (1 - at_most[row, q]) * m
                    inverse = 1 / (by_least * by_most)
                    own_least[slab, q] = at_least[row, q] * m * by_most * inverse
                    own_most[slab, q] = at_most[row, q] * by_least * inverse
                    joint[place, q] *= chance[row, q] * m * inverse

        for t in range(testlets):
            totals[t] = 1e-300
            for u in range(depth):
                for q in range(nodes):
                    totals[t, q] += joint[1 + t * depth + u, q]
            for q in range(nodes):
                joint[0, q] *= totals[t, q]
            log_likelihood[i] += _normalise(joint[0])
        log_likelihood[i] += _normalise(joint[0])
        for q in range(nodes):
            posterior[i, q] = joint[0, q]
        for place in range(testlets * depth):
            for q in range(nodes):
                joint[1 + place, q] *= joint[0, q] / totals[place // depth, q]

        for j in range(items):
            if codes[i, j] == 0:
                continue
            first = first_parameter[j]
            for u in range(slabs[j]):
                row = first_row[j] + (codes[i, j] - 1) * slabs[j] + u
                place = 0 if testlet[j] < 0 else 1 + testlet[j] * depth + u
                slab = first_slab[j] + u
                current = -1
                for p in range(first_parameter[j + 1] - first):
                    if argument[first + p] != current:
                        current = argument[first + p]
                        if is_moved[j]:
                            for q in range(nodes):
                                below = (at_least[row, q] - own_least[slab, q]) * lower[row, current, q]
                                above = (own_most[slab, q] - at_most[row, q]) * upper[row, current, q]
                                weighted[q] = joint[place, q] * (table_scores[row, current, q] + below + above)
                        else:
                            for q in range(nodes):
                                weighted[q] = joint[place, q] * table_scores[row, current, q]
                    total = 0.0
                    for q in range(nodes):
                        total += weighted[q] * terms[slab, p, q]
                    scores[i, first + p] += total
                if wants_curvature:
                    by_intercept = by_both = by_slope = 0.0
                    for q in range(nodes):
                        a = own_least[slab, q] if is_moved[j] else at_least[row, q]
                        c = own_most[slab, q] if is_moved[j] else at_most[row, q]
                        second = joint[place, q] * ((c - a) ** 2 - a * (1 - a) - c * (1 - c))
                        by_intercept += second * terms[slab, 0, q] ** 2
                        by_both += second * terms[slab, 0, q] * terms[slab, 1, q]
                        by_slope += second * terms[slab, 1, q] ** 2
                    curvature[0, i, j] += by_intercept
                    curvature[1, i, j] += by_both
                    curvature[2, i, j] += by_slope
    return log_likelihood, posterior, scores, curvature


@kernel(fastmath=True, inline="always")
def _normalise(values: Array) -> float:
    """Divide by the sum, and give its log."""
    total = 1e-300
    for q in range(len(values)):
        total += values[q]
    inverse = 1 / total
    for q in range(len(values)):
        values[q] *= inverse
    return np.log(total)


@kernel()
def descend(curvature: Array, gradient: Array, start: Array, tau: float) -> Array:
    """Maximise gradient'd - d'curvature d / 2 - tau |start + d|, and give start + d."""
    values = start.copy()
    pull = gradient.copy()
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for k in range(len(values)):
            target = values[k] * curvature[k, k] + pull[k]
            move = np.sign(target) * max(abs(target) - tau, 0.0) / curvature[k, k] - values[k]
            if move != 0:
                values[k] += move
                for other in range(len(values)):
                    pull[other] -= move * curvature[k, other]
                largest = max(largest, move * move * curvature[k, k])
        if largest < 1e-10:
            break
    return values
