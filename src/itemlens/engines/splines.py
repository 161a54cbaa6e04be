"""Smooth bases for ability and covariates, and interpolation between knots."""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy import sparse

from itemlens.engines.arrays import Array, spread_over

_NORMAL_KNOTS = np.linspace(-2.7, 2.7, 7)


def natural_spline(x: Array, knots: Array) -> Array:
    """The len(knots) - 2 curved terms of a cubic spline that is straight beyond its outer knots."""
    cubes = np.maximum(x[..., None] - knots, 0) ** 3
    scaled = (cubes[..., :-1] - cubes[..., -1:]) / (knots[-1] - knots[:-1])
    return scaled[..., :-1] - scaled[..., -1:]


def _spline_space(x: Array) -> Array:
    return np.concatenate([np.ones_like(x)[..., None], x[..., None], natural_spline(x, _NORMAL_KNOTS)], axis=-1)


@cache
def _spline_coefficients() -> Array:
    x = np.linspace(-6, 6, 241)
    root_weight = np.sqrt(np.exp(-(x**2) / 2) / np.exp(-(x**2) / 2).sum())[:, None]
    space = _spline_space(x) * root_weight
    nearest = np.linalg.lstsq(space, hermevander(x, 6) * root_weight)[0]
    triangle = np.linalg.qr(space @ nearest, mode="r")
    return (nearest @ np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 2:]


def spline_terms(x: Array, count: int) -> Array:
    """Up to five ever wigglier curves, like the Hermite polynomials from the square up but with straight tails.

    For a standard normal x they have unit variance and are uncorrelated with x and with each other.
    """
    return _spline_space(x) @ _spline_coefficients()[:, :count] if count else np.empty((*x.shape, 0))


def interpolation(x: Array, spacing: float) -> tuple[Array, sparse.csr_array]:
    """Evenly spaced knots for a standardised x, and each person's shares, (people, knots), of the two beside them.

    A person's log-likelihood is a smooth function of x, so a model evaluated at the knots can be interpolated to each
    person's own value. Unlike cutting x into bins, that keeps every difference between people. Sharing adds a variance
    of spacing^2 / 6, so the knots are drawn in by as much, which leaves slopes on x unbiased.
    """
    below = np.floor(x / spacing)
    past, sides = x / spacing - below, below[:, None] + [0, 1]
    knots = np.unique(np.unique(below)[:, None] + [0, 1])
    shares = spread_over(np.searchsorted(knots, sides), np.column_stack([1 - past, past]), len(knots))
    return knots * spacing / (1 + spacing**2 / 6), shares
