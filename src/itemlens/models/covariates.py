"""A basis in which a linear model can follow curved and interacting effects of covariates."""

from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, standardised
from itemlens.engines.splines import natural_spline

_MOST_COLUMNS = 60
_PEOPLE_A_COLUMN = 50


class Basis(NamedTuple):
    columns: Array
    """(people, columns), centred, uncorrelated and of unit variance."""
    linear: int
    """How many of the first columns are linear in the covariates."""


def covariate_basis(values: Array) -> Basis:
    """The covariates; then, while the sample can bear them, splines of the continuous ones and all products."""
    z = standardised(values)
    people, count = z.shape
    room = min(_MOST_COLUMNS, people // _PEOPLE_A_COLUMN) - count
    continuous = [column for column in z.T if len(np.unique(column)) > 6]
    curved = min(4 + 2 * (people >= 10_000), room // max(2 * len(continuous), 1))
    extra = []
    for column in continuous if curved > 0 else []:
        knots = np.unique(np.quantile(column, np.linspace(0.02, 0.98, curved + 2)))
        extra += list(natural_spline(column, knots).T) if len(knots) > 2 else []
    if count * (count - 1) // 2 <= room - len(extra):
        extra += [z[:, a] * z[:, b] for a in range(count) for b in range(a)]
    linear = whitened(z)
    if not extra:
        return Basis(linear, linear.shape[1])
    rest = standardised(np.column_stack(extra))
    return Basis(np.hstack([linear, whitened(rest - linear @ (linear.T @ rest) / people)]), linear.shape[1])


def whitened(centred: Array) -> Array:
    values, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = values > 1e-8
    return centred @ (vectors[:, kept] / np.sqrt(values[kept]))
