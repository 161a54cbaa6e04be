"""Totals of equal difficulty, by true-score equating (Lord, 1980).

Two totals are equivalent if they are expected at the same ability. With T the expected total of a version,

    equated(x) = T_original( T_shortened^-1( T_base( T_version^-1(x) ) ) )

The inner pair takes a group's total to one base version of the split items, in the model of the rescored
test. The outer pair takes that to the original test, in the model that has all items.
"""

from dataclasses import dataclass

import numpy as np

from itemlens.analysis.rescoring.abilities import STANDARD_ABILITY, Scoring
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array

_DUST = 1e-6


def _rising(curve: Array, low: float, high: float) -> Array:
    return np.concatenate([[low], np.maximum.accumulate(curve).clip(low, high), [high]])


def _through(totals: Array, source: Array, target: Array, ends: tuple[Array, Array]) -> Array:
    """target(source^-1(totals)). The lowest totals are equivalent, and so are the highest."""
    return np.interp(totals, _rising(source, *ends[0]), _rising(target, *ends[1]))


def _base_version(after: Scoring) -> int:
    """The reference's, if the user named one. Otherwise the easiest: nobody should fail by the accident of which
    group is the largest."""
    mean_totals = after.test_curves @ np.exp(-(STANDARD_ABILITY**2) / 2)
    return int(np.lexsort([-mean_totals, after.cells.remoteness])[0])


def _range(responses: Responses) -> Array:
    """The lowest and the highest total. Missing answers add nothing, so a total can fall short of the first."""
    lowest = responses.lowest.sum()
    return np.array([lowest, lowest + responses.point * responses.answers.top_points.sum()])


@dataclass(frozen=True, eq=False)
class Conversion:
    versions: tuple[str, ...]
    base: str
    """The version to which the others are equated."""
    totals: Array
    """Every total of the rescored test."""
    equated: Array
    """(versions, totals): the total of equal difficulty on the original test."""
    point: float
    lowest_before: float

    @classmethod
    def of(cls, whole: Responses, is_kept: Array, before: Scoring, after: Scoring) -> "Conversion":
        old_range = _range(whole)
        new_range = _range(whole.select(is_kept))
        totals = np.arange(new_range[0], new_range[1] + whole.point / 2, whole.point).round(6)
        base = _base_version(after)
        shortened = before.item_curves[is_kept].sum(axis=0)
        equated = []
        for curve in after.test_curves:
            in_base = _through(totals, curve, after.test_curves[base], (new_range, new_range))
            equated.append(_through(in_base, shortened, before.test_curves[0], (new_range, old_range)))
        return cls(
            after.cells.names,
            after.cells.names[base],
            totals,
            np.array(equated).round(6),
            whole.point,
            float(old_range[0]),
        )

    def apply(self, totals: Array, after: Scoring) -> Array:
        """(people,) each person's equated total. Below the lowest total, which takes blanks, it is in proportion."""
        lowest = self.totals[0]
        by_version = after.cells.membership.tocsc()
        equated = np.zeros(len(totals))
        for version, row in enumerate(self.equated):
            own = slice(by_version.indptr[version], by_version.indptr[version + 1])
            people = by_version.indices[own]
            equated[people] += by_version.data[own] * np.interp(totals[people], self.totals, row)
        is_below = totals < lowest
        equated[is_below] = totals[is_below] * (self.lowest_before / lowest if lowest > 0 else 1)
        return equated.round(6)

    def passes(self, equated: Array, cut: float) -> Array:
        """Whether the nearest total of the original test would pass."""
        steps = np.floor((equated - self.lowest_before) / self.point + 0.5)
        return self.lowest_before + self.point * steps >= cut - _DUST

    def cuts(self, cut: float) -> dict[str, float]:
        """Each version's lowest passing total."""
        first = self.passes(self.equated, cut).argmax(axis=1)
        return dict(zip(self.versions, self.totals[first].tolist(), strict=True))
