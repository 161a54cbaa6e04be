"""Intervals of what flagged items cost, whether a model or a table gave the estimates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.dtf_posterior import Shifts, total_quantiles
from itemlens.engines.inference import critical_value

_UNINFORMATIVE_SE = 2.0
"""In logits: wider than any distribution of DIF that the posterior considers."""


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% limits. One that is zero by definition has none."""

    estimate: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def around(cls, estimate: float, variance: float, df: float) -> "Interval":
        margin = critical_value(df) * np.sqrt(variance)
        return cls(float(estimate), float(estimate - margin), float(estimate + margin))

    def centred_on(self, estimate: float) -> "Interval":
        assert self.low is not None and self.high is not None
        return Interval(estimate, self.low + estimate - self.estimate, self.high + estimate - self.estimate)

    def times(self, factor: float) -> "Interval":
        """For a positive factor."""
        return Interval(factor * self.estimate, self.low and factor * self.low, self.high and factor * self.high)


class Cost(NamedTuple):
    """One comparison on one scale, in whole points."""

    score_difference: Interval
    item_points: Array
    gap_with_flagged: Interval | None
    gap_without_flagged: Interval | None


def allowing_for_missed_items(
    plain: Interval, shifts: Shifts, flagged: Array, beyond_shift: Array, factor: Array
) -> Interval:
    """Widen the interval of the flagged items' sum to span the posterior interval of the sum over all items.

    `beyond_shift` is the variance of what each item costs beyond a shift of its curve, which stays as it was
    estimated. Each `factor` has its own error of scale.
    """
    is_known = np.isfinite(shifts.shift) & (shifts.se < _UNINFORMATIVE_SE)
    if not is_known.any():
        return plain
    by_factor = [is_known & (factor == own) for own in np.unique(factor[is_known])]
    low, middle, high = np.transpose(
        [total_quantiles(Shifts(*(column[own] for column in shifts)), beyond_shift[own].sum()) for own in by_factor]
    )
    centre = plain.estimate + middle.sum() - (shifts.worth * shifts.shift)[flagged & is_known].sum()
    ends = [centre - np.linalg.norm(middle - low), centre + np.linalg.norm(high - middle)]
    ends += [end for end in (plain.estimate, plain.low, plain.high) if end is not None]
    return Interval(plain.estimate, float(min(ends)), float(max(ends)))
