"""Suk and Lyu's two algorithms: a causal forest for the simple estimand, and BART for the general one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import fdtrc

from itemlens.data.blocks import Estimand
from itemlens.engines.arrays import Array
from itemlens.engines.doubly_robust import SMALLEST_PROPENSITY, linear_projection, simultaneous_band
from itemlens.engines.inference import ChiSquare, adjust_p_values, quadratic_test
from itemlens.methods.base import Feature
from itemlens.methods.separable.base import SeparableMethod, Separated, Studied
from itemlens.methods.separable.setting import Setting
from itemlens.models.patterns import varies
from itemlens.options import option
from itemlens.parallel import child_seed

_MIXED_RHAT = 1.1


def _predictors(setting: Setting) -> Array:
    return np.column_stack([setting.covariates, setting.ability_for_trees])


@dataclass(frozen=True, kw_only=True)
class SeparableForest(SeparableMethod):
    name = "separable-forest"
    title = "Simple separable DIF by causal forest"
    description = (
        "Doubly robust scores from an honest causal forest were regressed on ability, and both coefficients were "
        "tested jointly with HC3 errors (Suk & Lyu, 2026, Algorithm 1)."
    )
    supports = frozenset({Feature.ABILITY, Feature.COVARIATES})
    band = "95% at all points together, for the best straight line"

    trees: int = option(
        2000, "Trees in the causal forest. The two regression forests have a quarter as many.", 50, 100_000
    )

    @property
    def target(self) -> Estimand:
        return "simple"

    def separate(self, studied: Studied) -> Separated:
        from itemlens.engines.forest import causal_forest, regression_forest

        setting = studied.setting
        outcome = studied.points[studied.category].astype(float)
        predictors = _predictors(setting)
        group = setting.is_focal.astype(float)
        few = max(self.trees // 4, 50)
        if few not in setting.propensities:
            setting.propensities[few] = regression_forest(predictors, group, seed=setting.seed, trees=few)
        floor = SMALLEST_PROPENSITY * min(group.mean(), 1 - group.mean())
        propensity = np.clip(setting.propensities[few], floor, 1 - floor)
        expected = regression_forest(predictors, outcome, seed=child_seed(studied.seed, 0), trees=few)
        tau = causal_forest(
            predictors, outcome, group, expected, propensity, seed=child_seed(studied.seed, 1), trees=self.trees
        )
        surprise = group - propensity
        scores = tau + surprise / (propensity * (1 - propensity)) * (outcome - expected - surprise * tau)

        line = linear_projection(scores, setting.ability)
        statistic = quadratic_test(*line).statistic / 2
        intercept_se, slope_se = np.sqrt(np.diag(line.covariance))
        grid = setting.grid(self.reach, 0.25)
        at_mean = np.array([1, setting.ability.mean()])
        effect, margin = simultaneous_band(
            np.column_stack([np.ones_like(grid), grid]), line, child_seed(studied.seed, 2)
        )
        mean = at_mean @ line.estimate
        mean_variance = at_mean @ line.covariance @ at_mean
        uniform = quadratic_test(np.array([mean]), np.array([[mean_variance]]))
        return Separated(
            ChiSquare(statistic, np.array(2.0), fdtrc(2, len(scores) - 2, statistic)),
            mean,
            np.sqrt(mean_variance),
            bool(varies(uniform.p, quadratic_test(line.estimate[1:], line.covariance[1:, 1:]).p)),
            {"ability": grid, "effect": effect, "low": effect - margin, "high": effect + margin},
            {
                "intercept": line.estimate[0],
                "intercept_se": intercept_se,
                "slope": line.estimate[1],
                "slope_se": slope_se,
            },
        )


def _two_sided(draws: Array) -> Array:
    """Counting the observed side once more keeps a p-value above zero."""
    rarer = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
    return np.minimum(2 * (rarer + 1) / (len(draws) + 1), 1)


@dataclass(frozen=True, kw_only=True)
class SeparableBart(SeparableMethod):
    name = "separable-bart"
    title = "General separable DIF by BART"
    description = (
        "Probit Bayesian additive regression trees gave the density-weighted effect at each point of an ability grid, "
        "with posterior p-values adjusted by Benjamini and Hochberg's rule (Suk & Lyu, 2026, Algorithm 2)."
    )
    supports = frozenset({Feature.ABILITY, Feature.COVARIATES})
    reach = 3.0
    band = "95% at each point"

    trees: int = option(75, "Trees in the sum.", 1, 500)
    chains: int = option(10, "Markov chains.", 1, 100)
    draws: int = option(500, "Draws kept from each chain.", 10, 100_000)
    burn_in: int = option(500, "Draws dropped from the start of each chain.", 0, 100_000)
    k: float | None = option(None, "The leaf prior's tightness. Default: estimated, with a hyperprior.", 0.1, 100)
    propensity: bool = option(True, "Add the estimated propensity score as a predictor.")
    hold: Literal["focal", "reference"] = option("focal", "Whose route to ability is held fixed.")

    @property
    def target(self) -> Estimand:
        return "general"

    def separate(self, studied: Studied) -> Separated:
        from itemlens.engines.bart import BartSettings, fit_effect, fit_probability

        setting = studied.setting
        sampler = BartSettings(self.trees, self.chains, self.draws, self.burn_in, self.k)
        group = setting.is_focal.astype(float)
        grid = setting.grid(self.reach, 0.5)
        if self.propensity and sampler not in setting.propensities:
            setting.propensities[sampler] = fit_probability(
                group, _predictors(setting), seed=setting.seed, settings=sampler
            )
        # The sampler cuts each column's range evenly, which suits ranks better than a skewed covariate.
        ranks = [np.searchsorted(np.sort(own), own) for own in setting.covariates.T]
        weights = setting.densities(grid, self.hold == "focal")
        sampled = fit_effect(
            studied.category,
            group,
            _predictors(setting)[:, -1],
            np.column_stack(ranks).astype(float) if ranks else None,
            propensity=setting.propensities[sampler] if self.propensity else None,
            grid=grid,
            weights=weights,
            seed=studied.seed,
            settings=sampler,
            stage="Sampling chains",
        )
        draws = sampled.draws.reshape(-1, len(grid)) * np.ptp(studied.points)
        mass = weights.sum(axis=0) / weights.sum()
        p = _two_sided(draws)
        average = draws @ mass
        trend = draws @ (mass * (grid - mass @ grid))
        q = adjust_p_values(p, "bh")
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        worst = np.fmax.reduce(sampled.rhat)
        curve = {
            "ability": grid,
            "effect": draws.mean(axis=0),
            "low": low,
            "high": high,
            "sd": draws.std(axis=0),
            "p": p,
            "q": q,
        }
        return Separated(
            ChiSquare(np.abs(draws.mean(axis=0) / (draws.std(axis=0) + 1e-300)).max(), np.array(np.nan), q.min()),
            average.mean(),
            average.std(),
            bool(varies(_two_sided(average), _two_sided(trend))),
            curve | {"rhat": sampled.rhat, "effective_draws": sampled.effective_draws},
            {"rhat": worst, "effective_draws": np.fmin.reduce(sampled.effective_draws)},
            f"The chains have not mixed (R-hat {worst:.2f}); raise draws and burn_in." if worst > _MIXED_RHAT else None,
        )
