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
def _bend_coefficients() -> Array:
    x = np.linspace(-6, 6, 241)
    root_weight = np.sqrt(np.exp(-(x**2) / 2) / np.exp(-(x**2) / 2).sum())[:, None]
    space = _spline_space(x) * root_weight
    nearest = np.linalg.lstsq(space, hermevander(x, 6) * root_weight)[0]
    triangle = np.linalg.qr(space @ nearest, mode="r")
    return (nearest @ np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 2:]


def bends(x: Array, count: int) -> Array:
    """Up to five ever wigglier curves, like the Hermite polynomials from the square up but with straight tails.

    For a standard normal x they have unit variance and are uncorrelated with x and with each other.
    """
    return _spline_space(x) @ _bend_coefficients()[:, :count]


def interpolation(x: Array, spacing: float, quadratic: bool) -> tuple[Array, sparse.csr_array]:
    """Evenly spaced knots, and shares (people, knots) such that shares @ f(knots) is f(x) for any smooth f.

    A person's log-likelihood is a smooth function of x, so a model can be evaluated at a few knots without the loss
    that comes from cutting x into bins. Quadratic shares are more accurate; linear ones are never negative.
    """
    position = x / spacing
    centre = np.round(position) if quadratic else np.floor(position)
    t = position - centre
    if quadratic:
        steps, shares = [-1, 0, 1], np.column_stack([t * (t - 1) / 2, 1 - t**2, t * (t + 1) / 2])
    else:
        steps, shares = [0, 1], np.column_stack([1 - t, t])
    knots = np.unique(np.unique(centre)[:, None] + steps)
    return knots * spacing, spread_over(np.searchsorted(knots, centre[:, None] + steps), shares, len(knots))
