"""The gap between two groups' abilities, in within-group SDs:

    gap = sqrt(2) x the normal score of the chance that a focal person is abler than one of the reference group

For normal groups that is their difference in means over the root of their mean variance. Unlike that ratio it does not
depend on how a flexible model has stretched the scale.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from itemlens.engines.arrays import Array
from itemlens.models.fitted import FittedModel

_BLUR = 0.3
"""Of the SD of the difference between two people: about the spacing of the nodes."""


def ability_gap(fitted: FittedModel, focal: int, reference: int = 0) -> tuple[float, Array]:
    """With its derivative in the (labels, nodes) densities."""
    densities = fitted.densities[[reference, focal]]
    ability = fitted.fit.nodes @ fitted.direction()
    centred = ability - densities @ ability[:, None]
    # Two people at one node are told apart by a little noise, which is then taken out of the spread again.
    blur = _BLUR * np.sqrt((densities * centred**2).sum())
    is_abler = ndtr((ability[:, None] - ability) / blur)
    z = ndtri(np.clip(densities[1] @ is_abler @ densities[0], 1e-12, 1 - 1e-12))
    stretch = np.sqrt(2 * (1 + _BLUR**2))
    by_density = np.zeros_like(fitted.densities)
    by_density[reference] = densities[1] @ is_abler
    by_density[focal] = is_abler @ densities[0]
    return float(stretch * z), by_density * stretch * np.sqrt(2 * np.pi) * np.exp(z**2 / 2)
