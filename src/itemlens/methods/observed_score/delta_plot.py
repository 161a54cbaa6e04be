"""Angoff's delta plot: each item's distance from the major axis of the two groups' difficulties."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from itemlens.data.evidence import Evidence, Findings, Scale
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.errors import FitError
from itemlens.methods.base import Feature, PairwiseMethod, Run
from itemlens.options import option

NO_P_VALUE = "This rule has no p-value."


@dataclass(frozen=True, kw_only=True)
class DeltaPlot(PairwiseMethod):
    """delta = 13 - 4 z(p), for the share p who are right. Centred on the anchors, whose axis has slope b:

    distance = (b delta_reference - delta_focal) / sqrt(b^2 + 1)
    """

    name = "delta-plot"
    title = "Delta plot"
    description = (
        "Each item's difficulty in the two groups was put on the delta scale, and items far from the major axis were "
        "flagged (Angoff & Ford, 1973)."
    )
    references = (
        "Angoff, W. H., & Ford, S. F. (1973). Item-race interaction on a test of scholastic aptitude. Journal of "
        "Educational Measurement, 10, 95-106.",
    )
    supports = frozenset[Feature]()
    matches_on_score = True

    threshold: float = option(1.5, "The distance from the axis at which an item is flagged.", 0.01, 100)

    def compare(self, pair: Responses, anchor: Array, run: Run) -> Evidence:
        right = np.clip(pair.group_counts[:, 1::2] / pair.answered, 0.001, 0.999)
        deltas = 13 - 4 * ndtri(right)
        if anchor.sum() < 2 or (spread := np.cov(deltas[:, anchor]))[0, 1] <= 0:
            raise FitError("The anchors' difficulties do not rise together in the two groups, so there is no axis.")
        half_gap = (spread[1, 1] - spread[0, 0]) / 2
        slope = (half_gap + np.hypot(half_gap, spread[0, 1])) / spread[0, 1]
        normal = np.array([slope, -1]) / np.hypot(slope, 1)
        distance = normal @ (deltas - deltas[:, anchor].mean(axis=1, keepdims=True))
        variances = 16 * right * (1 - right) / pair.answered * 2 * np.pi * np.exp(ndtri(right) ** 2)

        findings = Findings.blank(len(anchor), NO_P_VALUE)
        scale = Scale("distance from the axis", self.threshold / 1.5, self.threshold)
        findings.set_effect(distance, np.sqrt(normal**2 @ variances), scale)
        findings.statistic[:] = np.abs(distance)
        findings.flagged[:] = np.abs(distance) > self.threshold
        findings.extras = {"delta_reference": deltas[0], "delta_focal": deltas[1]}
        return Evidence((findings,))
