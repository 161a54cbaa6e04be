"""Put a separately fitted group on the reference group's scale: ability there is `stretch` x its own + `shift`."""

from typing import Literal

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from itemlens.engines.arrays import Array
from itemlens.engines.irt.items import SLOPE, Items

Linking = Literal["stocking-lord", "haebara", "mean-sigma"]


def rescaling(items: Items, stretch: float, shift: float) -> sparse.csr_array:
    """The matrix that takes a one-factor model's item parameters to the new scale."""
    slopes = np.flatnonzero(items.role == SLOPE)
    to_intercept = sparse.coo_array((np.full(len(slopes), -shift / stretch), (slopes - 1, slopes)), (items.size,) * 2)
    return sparse.csr_array(sparse.diags_array(np.where(items.role == SLOPE, 1 / stretch, 1.0)) + to_intercept)


def link(
    items: Items, parameters: Array, difficulties: Array, anchor: Array, points: Array, how: Linking
) -> tuple[float, float]:
    """The stretch and shift, from the two groups' (2, ...) parameters and their anchors' difficulties."""
    if how == "mean-sigma":
        stretch = difficulties[0].std() / difficulties[1].std()
        return stretch, difficulties[0].mean() - stretch * difficulties[1].mean()
    ability = np.linspace(-4, 4, 41)[:, None]
    weights, cells = np.exp(-(ability[:, 0] ** 2) / 4), np.repeat(anchor, items.categories)
    target = np.exp(items.log_probabilities(parameters[0], ability))[cells]

    def misfit(trial: Array) -> Array:
        own = (ability - trial[1]) / np.exp(trial[0])
        gaps = (np.exp(items.log_probabilities(parameters[1], own))[cells] - target) * weights
        return gaps.ravel() if how == "haebara" else points[cells] @ gaps

    log_stretch, shift = least_squares(misfit, np.zeros(2), bounds=(-10, 10)).x
    return float(np.exp(log_stretch)), float(shift)
