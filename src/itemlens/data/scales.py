"""The scales of a test."""

from itertools import compress

import numpy as np
from scipy.sparse.csgraph import connected_components

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array


def scales_of(responses: Responses) -> dict[str, Array]:
    """Each scale's (items,) mask. A scale is a factor, or factors that share items."""
    if len(responses.factors) == 1:
        return {responses.factors[0]: np.ones(len(responses.items), bool)}
    count, scale_of_factor = connected_components(responses.loads.T @ responses.loads, directed=False)
    joined = [scale_of_factor == scale for scale in range(count)]
    return {" + ".join(compress(responses.factors, own)): responses.loads @ own for own in joined}
