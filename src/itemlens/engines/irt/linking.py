"""Put a separately fitted group on the reference group's scale: ability there is `stretch` x its own + `shift`."""

from typing import Literal

import numpy as np

from itemlens.engines.arrays import Array, Matrix, assembled, diagonal
from itemlens.engines.irt.items import Items, Role

Linking = Literal["stocking-lord", "haebara", "mean-sigma"]
_LONGEST_STRETCH = 10
"""In logs."""


def rescaling(items: Items, stretch: float, shift: float) -> Matrix:
    """The matrix that takes a one-factor model's item parameters to the new scale."""
    slopes = np.flatnonzero(items.role == Role.SLOPE)
    to_intercept = assembled(np.full(len(slopes), -shift / stretch), slopes - 1, slopes, (items.size,) * 2)
    return diagonal(np.where(items.role == Role.SLOPE, 1 / stretch, 1.0)) + to_intercept


def link(
    items: Items, parameters: Array, difficulties: Array, anchor: Array, points: Array, how: Linking
) -> tuple[float, float]:
    """The stretch and shift, from the two groups' (2, ...) parameters and their anchors' difficulties."""
    if how == "mean-sigma":
        stretch = difficulties[0].std() / difficulties[1].std()
        return stretch, difficulties[0].mean() - stretch * difficulties[1].mean()
    from scipy.optimize import leastsq  # slow to import, and needed only here

    ability = np.linspace(-4, 4, 41)[:, None]
    weights = np.exp(-(ability[:, 0] ** 2) / 4)  # squared, they are the normal density
    cells = np.repeat(anchor, items.categories)
    target = items.probabilities(parameters[0], ability)[cells]

    def misfit(trial: Array) -> Array:
        own = (ability - trial[1]) / np.exp(np.clip(trial[0], -_LONGEST_STRETCH, _LONGEST_STRETCH))
        gaps = (items.probabilities(parameters[1], own)[cells] - target) * weights
        return gaps.ravel() if how == "haebara" else points[cells] @ gaps

    log_stretch, shift = leastsq(misfit, np.zeros(2), full_output=True)[0].clip(-_LONGEST_STRETCH, _LONGEST_STRETCH)
    return float(np.exp(log_stretch)), float(shift)
