"""Whether the answers can tell a pattern of factors apart."""

import numpy as np

from itemlens.engines.arrays import Array

_ITEMS_OF_A_KIND = 4
"""More items with the same factors add nothing to the rank."""


def is_identified(loads: Array, correlated: bool) -> bool:
    """Whether the items' covariances, L R L' off its diagonal, fix the loadings L and any correlations R.

    They do where the Jacobian has full column rank, and that is the same at almost every L and R.
    """
    patterns, counts = np.unique(loads, axis=0, return_counts=True)
    loads = np.repeat(patterns, np.minimum(counts, _ITEMS_OF_A_KIND), axis=0)
    items, factors = loads.shape
    rng = np.random.default_rng(0)
    loadings = loads * rng.uniform(0.5, 1.5, loads.shape)
    between = np.triu(rng.uniform(0.1, 0.3, (factors, factors)), 1) if correlated else np.zeros((factors, factors))
    weighted = loadings @ (np.eye(factors) + between + between.T)
    changes = [np.outer(np.arange(items) == item, weighted[:, factor]) for item, factor in np.argwhere(loads)]
    changes += [np.outer(loadings[:, one], loadings[:, other]) for one, other in np.argwhere(between)]
    jacobian = np.array([(change + change.T)[np.triu_indices(items, 1)] for change in changes])
    return bool(np.linalg.matrix_rank(jacobian) == len(changes))


def has_general_factor(loads: Array) -> bool:
    """Whether one factor holds the items of all the others."""
    return loads.shape[1] > 1 and bool(loads.all(axis=0).any())
