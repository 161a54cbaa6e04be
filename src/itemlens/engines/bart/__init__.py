"""Probit Bayesian additive regression trees (BART).

Kernels here call kernels in other files, and Numba's cache watches only the caller's file: after changing one, delete
this package's `__pycache__`.
"""

from itemlens.engines.bart.chain import BartSettings
from itemlens.engines.bart.convergence import effective_draws, split_rhat
from itemlens.engines.bart.fit import DEFAULT_GRID, EffectDraws, fit_effect, fit_probability

__all__ = [
    "DEFAULT_GRID",
    "BartSettings",
    "EffectDraws",
    "effective_draws",
    "fit_effect",
    "fit_probability",
    "split_rhat",
]
