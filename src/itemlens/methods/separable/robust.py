"""The recommended separable method: doubly robust, with a simultaneous band and a test that sees curved effects."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from itemlens.data.blocks import Estimand
from itemlens.engines.doubly_robust import curve_basis, simultaneous_band
from itemlens.engines.inference import quadratic_test, uniform_or_any
from itemlens.methods.base import Feature
from itemlens.methods.separable.base import SeparableMethod, Separated, Studied
from itemlens.models.patterns import varies
from itemlens.options import option

_TESTED_TERMS = 3


@dataclass(frozen=True, kw_only=True)
class Separable(SeparableMethod):
    name = "separable"
    title = "Separable DIF, doubly robust"
    description = (
        "The separable effect (Suk & Lyu, 2026) was estimated as a spline in ability from cross-fitted doubly robust "
        "scores, averaged over each person's possible abilities, and tested by a doubly robust score test."
    )
    supports = frozenset({Feature.ORDERED, Feature.ABILITY, Feature.COVARIATES})
    items_in_parallel = True

    estimand: Estimand = option("general", "general allows the groups to differ in ability; simple does not.")
    hold: Literal["focal", "reference"] = option("focal", "Whose route to ability the general estimand holds fixed.")

    @property
    def target(self) -> Estimand:
        return self.estimand

    def separate(self, studied: Studied) -> Separated:
        setting = studied.setting
        adjustment = studied.setting.adjustment
        scores, covariance = adjustment.null_scores(studied.category, studied.points)
        uniform, overall = (quadratic_test(scores[:size], covariance[:size, :size]) for size in (1, _TESTED_TERMS))
        p = uniform_or_any(uniform.p, overall.p)
        test = (uniform if p == uniform_or_any(uniform.p, np.array(1.0)) else overall)._replace(p=p)

        tilt = np.ones_like(adjustment.nodes)
        if self.estimand == "general":
            # By Bayes' rule this ratio turns the observed covariates at each ability into the estimand's.
            both = adjustment.propensity, adjustment.covariate_propensity
            tilt = both[0] / both[1] if self.hold == "focal" else (1 - both[0]) / (1 - both[1])
        curve, average = adjustment.effect(studied.category, studied.points, tilt)
        grid = setting.grid(self.reach, 0.25)
        effect, margin = simultaneous_band(curve_basis((grid - setting.centre) / setting.spread), curve, studied.seed)
        bending = quadratic_test(curve.estimate[1:_TESTED_TERMS], curve.covariance[1:_TESTED_TERMS, 1:_TESTED_TERMS])
        return Separated(
            test,
            average.estimate[0],
            np.sqrt(average.covariance[0, 0]),
            bool(varies(uniform.p, bending.p)),
            {"ability": grid, "effect": effect, "low": effect - margin, "high": effect + margin},
            {"uniform_p": float(uniform.p), "overall_p": float(overall.p)},
        )
