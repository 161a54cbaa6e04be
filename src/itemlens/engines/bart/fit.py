"""Run the chains of a probit BART model and reduce their draws to probabilities or to an effect curve."""

import math
from dataclasses import dataclass

import numpy as np

from itemlens.engines.bart.chain import BartSettings, sample_chain
from itemlens.engines.bart.convergence import effective_draws, split_rhat
from itemlens.engines.bart.cuts import bin_evenly
from itemlens.engines.bart.grid import EffectGrid
from itemlens.engines.bart.normal import add_probabilities
from itemlens.parallel import child_seed, thread_map

DEFAULT_GRID = np.linspace(-3, 3, 13)
DEFAULT_GRID.flags.writeable = False
_DEFAULTS = BartSettings()
# The more rows, the less a sweep can move a leaf, so in large samples each draw of an effect takes several sweeps.
_ROWS_PER_SWEEP = 10_000
_MOST_SWEEPS_PER_DRAW = 4


@dataclass(frozen=True)
class EffectDraws:
    grid: np.ndarray  # points
    draws: np.ndarray  # chains x draws x points: treated minus untreated, in probability
    k: np.ndarray  # chains x draws
    rhat: np.ndarray  # points
    effective_draws: np.ndarray  # points


def fit_probability(
    outcome: np.ndarray,
    predictors: np.ndarray,
    *,
    seed: np.random.SeedSequence,
    settings: BartSettings = _DEFAULTS,
    stage: str = "",
) -> np.ndarray:
    """Each row's posterior mean probability that `outcome` is 1, given `predictors` (rows x columns)."""
    columns = bin_evenly(list(predictors.T), len(predictors))

    def run(chain: int) -> np.ndarray:
        total = np.zeros(len(outcome))
        for batch in sample_chain(outcome, columns, settings, child_seed(seed, chain)):
            add_probabilities(batch.fits, total)
        return total

    totals = thread_map(run, range(settings.chains), stage=stage)
    return sum(totals, np.zeros(len(outcome))) / (settings.chains * settings.draws)


def fit_effect(
    outcome: np.ndarray,
    treatment: np.ndarray,
    ability: np.ndarray,
    covariates: np.ndarray | None = None,
    *,
    propensity: np.ndarray | None = None,
    grid: np.ndarray = DEFAULT_GRID,
    weights: np.ndarray | None = None,
    seed: np.random.SeedSequence,
    settings: BartSettings = _DEFAULTS,
    stage: str = "",
) -> EffectDraws:
    """Draws of the weighted mean over rows of P(outcome | treated, g, row) - P(outcome | untreated, g, row).

    Ability is set to each point g of `grid`, while `covariates` (rows x columns) and `propensity` keep each row's own
    values. `weights` (rows x points, equal by default) need not sum to one; they do not enter the likelihood.
    """
    rows = len(outcome)
    grid = np.array(grid, float)
    if not np.array_equal(np.unique(treatment), (0, 1)):
        raise ValueError("The treatment must hold both 0 and 1, and nothing else.")
    if not len(grid) or not np.isfinite(grid).all():
        raise ValueError(f"The grid is {grid}; it must hold one or more finite abilities.")
    weights = np.broadcast_to(1.0, (rows, len(grid))) if weights is None else weights
    if weights.shape != (rows, len(grid)):
        raise ValueError(f"The weights have shape {weights.shape}; rows x grid points is {(rows, len(grid))}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any(axis=0).all()):
        raise ValueError("The weights must be finite and not negative, with a positive one at every grid point.")

    held = [*(() if covariates is None else covariates.T), *(() if propensity is None else (propensity,))]
    columns = bin_evenly([treatment, ability, *held], rows)
    effect_grid = EffectGrid(columns, grid, weights)
    sweeps_per_draw = min(math.ceil(rows / _ROWS_PER_SWEEP), _MOST_SWEEPS_PER_DRAW)

    def run(chain: int) -> tuple[np.ndarray, np.ndarray]:
        batches = sample_chain(outcome, columns, settings, child_seed(seed, chain), sweeps_per_draw)
        effects, ks = zip(*((effect_grid.effects(batch.forests), batch.k.copy()) for batch in batches), strict=True)
        return np.concatenate(effects), np.concatenate(ks)

    draws, k = map(np.array, zip(*thread_map(run, range(settings.chains), stage=stage), strict=True))
    return EffectDraws(grid, draws, k, split_rhat(draws), effective_draws(draws))
