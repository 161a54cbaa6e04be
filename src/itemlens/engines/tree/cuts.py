"""Where a node's people are best cut in two, from running sums of their scores and without a fit.

With e_i a person's efficient scores in the items' shifts, C their summed squares, and t the share on one side,

    U = sum over that side of e_i,    LM = U' C^-1 U / (t (1 - t))

is chi-square at any one cut (Zeileis, Hothorn and Hornik, 2008). One item's own LM is kept too, since DIF in a single
item is lost among the degrees of freedom of all.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, gammaln, log_ndtr

from itemlens.engines.arrays import Array, divide, spread_over

_TRIM = 0.05
"""The least share on either side of a cut in a quantity."""
_MOST_LABELS_IN_FULL = 8
_LEAST_EIGENVALUE = 0.02
"""Of the scores' correlations. What is smaller is the direction of ability, which was projected out."""


class Choices(NamedTuple):
    """What the best cut was chosen from."""

    cuts: int
    labels: int = 0
    """For a variable of labels."""
    span: float = 0.0
    """For a quantity: the log odds of the last cut's share, less those of the first."""

    def adjusted(self, p: float, df: float) -> float:
        """The chance that the best cut does as well as one whose own p is `p`: the lowest of the bounds that hold.

        They are Bonferroni's; Scheffe's for labels; and for a quantity, DeLong's (1981) tail of the supremum.
        """
        bound = min(self.cuts * p, 1.0)
        statistic = float(chdtri(df, p))
        if not np.isfinite(statistic):
            return bound
        if self.labels:
            return min(bound, float(chdtrc(df * (self.labels - 1), statistic)))
        if statistic < df + np.sqrt(2 * df):  # not yet in the tail
            return bound
        density = np.exp(df / 2 * np.log(statistic / 2) - statistic / 2 - gammaln(df / 2))
        return min(bound, max(p, float(density * ((1 - df / statistic) * self.span + 4 / statistic))))


class Cut(NamedTuple):
    second: Array
    """(people,) true in the second branch."""
    choices: Choices
    p: float
    strength: float
    """Orders cuts whose p is too small to hold."""


def combined_p(choices: Choices, overall_p: float, df: float, item_p: Array) -> float:
    """Half of the error rate is spent on all items together, and half on the clearest one."""
    by_item = len(item_p) * choices.adjusted(float(np.nanmin(item_p, initial=1)), 1)
    return min(2 * min(choices.adjusted(overall_p, df), by_item), 1.0)


def _surprise(statistic: Array, df: int) -> Array:
    """About -log p of a chi-square, by Wilson and Hilferty's cube root."""
    variance = 2 / (9 * df)
    return -log_ndtr((1 - variance - np.cbrt(statistic / df)) / np.sqrt(variance))


class NodeScores(NamedTuple):
    by_item: Array
    """(people, items), each column with a sum of squares of 1."""
    whiten: Array
    """(items, df)"""
    weights: Array

    @classmethod
    def of(cls, item_scores: Array, ability_scores: Array, weights: Array) -> "NodeScores":
        """What the scores of ability's distribution explain is removed, so that a gap in ability is no instability."""
        nuisance = np.column_stack([np.ones(len(weights)), ability_scores])
        root = np.sqrt(weights)[:, None]
        residuals = item_scores - nuisance @ np.linalg.lstsq(nuisance * root, item_scores * root, rcond=1e-6)[0]
        residuals *= weights[:, None]
        by_item = divide(residuals, np.sqrt((residuals**2).sum(axis=0)))
        values, vectors = np.linalg.eigh(by_item.T @ by_item)
        kept = values > _LEAST_EIGENVALUE
        return cls(by_item, vectors[:, kept] / np.sqrt(values[kept]), weights)

    def _totals(self, bins: Array) -> Array:
        """(bins, items + 2): the sums of the scores, the share of the weight, and the people."""
        columns = np.column_stack([self.by_item, self.weights / self.weights.sum(), np.ones(len(bins))])
        return spread_over(bins, 1.0, bins.max() + 1).T @ columns

    def _best(self, sides: Array, choices: Choices) -> tuple[int, float, float]:
        """From each candidate's totals on one side: the best, its adjusted p, and its strength."""
        share = sides[:, -2:-1]
        z = sides[:, :-2] / np.sqrt(share * (1 - share))
        df = max(self.whiten.shape[1], 1)
        overall = ((z @ self.whiten) ** 2).sum(axis=1)
        by_item = _surprise((z**2).max(axis=1), 1) - np.log(z.shape[1])
        strength = np.maximum(_surprise(overall, df), by_item)
        best = int(strength.argmax())
        p = combined_p(choices, float(chdtrc(df, overall[best])), df, chdtrc(1, z[best] ** 2))
        return best, p, float(strength[best] - np.log(choices.cuts))

    def along(self, values: Array, fewest: int) -> Cut | None:
        """For a quantity. Those whose value is unknown go with the larger side."""
        is_known = ~np.isnan(values)
        distinct, known_bins = np.unique(values[is_known], return_inverse=True)
        if len(distinct) < 2:
            return None
        bins = np.full(len(values), len(distinct))
        bins[is_known] = known_bins
        totals = self._totals(bins)
        below = np.cumsum(totals[: len(distinct) - 1], axis=0)
        is_larger = 2 * below[:, -1] >= is_known.sum()
        smaller = np.minimum(below[:, -1], is_known.sum() - below[:, -1])
        allowed = np.flatnonzero(smaller >= max(fewest, _TRIM * len(values)))
        if not len(allowed):
            return None
        below += np.outer(is_larger, totals[len(distinct) :].sum(axis=0))
        shares = below[allowed[[0, -1]], -2]
        choices = Choices(len(allowed), span=float(np.diff(np.log(shares / (1 - shares)))[0]))
        best, p, strength = self._best(below[allowed], choices)
        return Cut(np.where(is_known, bins > allowed[best], ~is_larger[allowed[best]]), choices, p, strength)

    def among(self, codes: Array, fewest: int) -> Cut | None:
        """For labels: every division of a few, and of many those along their scores' first principal axis."""
        present, bins = np.unique(codes, return_inverse=True)
        labels = len(present)
        totals = self._totals(bins)
        if labels <= _MOST_LABELS_IN_FULL:
            divisions = (np.arange(2, 2**labels, 2)[:, None] >> np.arange(labels) & 1).astype(bool)
        else:
            means = totals[:, :-2] @ self.whiten / totals[:, -2:-1]
            axis = np.linalg.svd(means * np.sqrt(totals[:, -2:-1]), full_matrices=False)[2][:1].sum(axis=0)
            divisions = np.argsort(np.argsort(means @ axis)) >= np.arange(1, labels)[:, None]
            divisions ^= divisions[:, :1]
        people = divisions @ totals[:, -1]
        divisions = divisions[np.minimum(people, len(codes) - people) >= fewest]
        if not len(divisions):
            return None
        choices = Choices(len(divisions) if labels <= _MOST_LABELS_IN_FULL else 2 ** min(labels - 1, 60), labels)
        best, p, strength = self._best(divisions @ totals, choices)
        return Cut(divisions[best, bins], choices, p, strength)
