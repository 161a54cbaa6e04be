"""The normal distribution in arithmetic that vectorises, which calls to `erfc` and `log` do not."""

import math

import numpy as np
from numpy import float32

from itemlens.engines.jit import kernel

# Options for kernels that allocate nothing: counting references to arrays costs as much as a pass over the rows.
LOOP = {"fastmath": True, "_nrt": False, "no_cfunc_wrapper": True}
# Kernels that only other kernels call compile faster without an entry from Python, and must not be called from it.
INNER = LOOP | {"no_cpython_wrapper": True}

_TAIL = 0.02425  # where the two parts of Acklam's approximation to the quantile meet


@kernel(**INNER)
def normal_cdf(x: float32) -> float32:
    """Abramowitz and Stegun's formula 26.2.19; the absolute error in single precision is below 2e-6."""
    size = min(abs(x), float32(8))
    base = float32(3.80036e-5) + size * (float32(4.88906e-5) + size * float32(5.383e-6))
    base = float32(0.049867347) + size * (float32(0.0211410061) + size * (float32(0.0032776263) + size * base))
    power = float32(1) + size * base
    for _ in range(4):
        power *= power
    tail = float32(0.5) / power
    return tail if x < float32(0) else float32(1) - tail


@kernel(**INNER)
def _central_quantile(p: float) -> float:
    q = p - 0.5
    r = q * q
    top = (-39.69683028665376 * r + 220.9460984245205) * r - 275.9285104469687
    top = ((top * r + 138.3577518672690) * r - 30.66479806614716) * r + 2.506628277459239
    bottom = (-54.47609879822406 * r + 161.5858368580409) * r - 155.6989798598866
    bottom = ((bottom * r + 66.80131188771972) * r - 13.28068155288572) * r + 1.0
    return q * top / bottom


@kernel(**INNER)
def _lower_quantile(p: float) -> float:
    q = math.sqrt(-2.0 * math.log(max(p, 1e-300)))
    top = (-0.007784894002430293 * q - 0.3223964580411365) * q - 2.400758277161838
    top = ((top * q - 2.549732539343734) * q + 4.374664141464968) * q + 2.938163982698783
    bottom = (0.007784695709041462 * q + 0.3224671290700398) * q + 2.445134137142996
    return top / ((bottom * q + 3.754408661907416) * q + 1.0)


@kernel(**LOOP)
def draw_residuals(fit: np.ndarray, sign: np.ndarray, uniform: np.ndarray, residual: np.ndarray) -> None:
    """Set `residual` to standard normal draws truncated so that `fit + residual` has the given sign.

    Inverts the distribution function at `uniform`, which lies in [0, 1) and is overwritten.
    """
    for i in range(len(fit)):
        uniform[i] = (1.0 - uniform[i]) * normal_cdf(sign[i] * fit[i])
        residual[i] = -sign[i] * _central_quantile(uniform[i])
    for i in range(len(fit)):
        p = uniform[i]
        if p > 1.0 - _TAIL:
            residual[i] = sign[i] * _lower_quantile(max(1.0 - p, 1e-16))
        elif p < _TAIL:
            margin = sign[i] * fit[i]
            if margin < -2.0:  # here a small absolute error is a large relative one
                p *= 0.5 * math.erfc(-margin / math.sqrt(2.0)) / normal_cdf(margin)
            residual[i] = -sign[i] * _lower_quantile(p)


@kernel(**LOOP)
def add_probabilities(fits: np.ndarray, total: np.ndarray) -> None:
    """Add the probabilities of `fits` (draws x rows) to `total` (rows)."""
    for draw in range(len(fits)):
        fit = fits[draw]
        for i in range(len(total)):
            total[i] += normal_cdf(fit[i])
