"""Find sets of items that go together more than one common factor explains.

If one factor explains everything, r_jk = g_j g_k. A cluster's pairs exceed that, and pairs from different clusters do
not, so g is fitted to those alone. That keeps a tight cluster from capturing the factor.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from itemlens.engines.arrays import Array, divide
from itemlens.tuning import TUNING

Cluster = tuple[int, ...]
_ROUNDS = 4
_WHOLE_TEST = 0.75
_LEAST_MEMBER_Z = 1.0
_WEAKEST_MEMBER = 0.25
"""An item or cluster joins another if their pairs show at least this share of the tighter one's own dependence."""


def one_factor_residuals(correlations: Array, weights: Array) -> Array:
    """r - g g', for the g that minimises the sum of weight x residual^2. The diagonal has no weight."""
    values, vectors = np.linalg.eigh(correlations * (weights > 0))
    g = vectors[:, -1] * np.sqrt(max(values[-1], 0))
    weighted = weights * correlations
    for _ in range(40):
        g = np.clip((g + divide(weighted @ g, weights @ g**2)) / 2, -1, 1)
    return correlations - np.outer(g, g)


def average_linkage(values: Array, weights: Array) -> Iterator[tuple[Cluster, Cluster]]:
    """The merges of agglomerative clustering, each time of the two sets with the highest weighted mean value."""
    members: dict[int, Cluster] = {item: (item,) for item in range(len(values))}
    sums = values * weights
    totals = weights.copy()
    is_open = ~np.eye(len(values), dtype=bool)
    while len(members) > 1:
        means = np.where(is_open, divide(sums, totals), -np.inf)
        first, second = sorted(map(int, np.unravel_index(means.argmax(), means.shape)))
        yield members[first], members[second]
        members[first] = tuple(sorted(members[first] + members.pop(second)))
        for table in (sums, totals):
            table[first] += table[second]
            table[:, first] += table[:, second]
        is_open[second] = is_open[:, second] = False


class Block(NamedTuple):
    """Of the pairs between two sets of items."""

    mean: float
    z: float


def block_of(values: Array, weights: Array, rows: Cluster, columns: Cluster) -> Block:
    pairs = np.ix_(rows, columns)
    weight = weights[pairs].sum() / (2 if rows == columns else 1)
    mean = (values[pairs] * weights[pairs]).sum() / max(weights[pairs].sum(), 1e-300)
    return Block(float(mean), float(mean * np.sqrt(weight)))


def _evidence(residuals: Array, weights: Array, cluster: Cluster) -> float:
    """The log likelihood ratio of a common residual in the cluster, less the price of picking these items."""
    items = len(residuals)
    ways = -np.log(items + 1) - betaln(len(cluster) + 1, items - len(cluster) + 1)
    z = max(block_of(residuals, weights, cluster, cluster).z, 0)
    return float(z**2 / 2 - ways - TUNING.evidence_z**2 / 2)


def _best_cut(residuals: Array, weights: Array) -> list[Cluster]:
    """The disjoint branches of the tree with the most evidence in all."""
    best: dict[Cluster, tuple[float, list[Cluster]]] = {}
    for left, right in average_linkage(residuals, weights):
        merged = tuple(sorted(left + right))
        below = [best.pop(side, (0.0, [])) for side in (left, right)]
        best[merged] = below[0][0] + below[1][0], below[0][1] + below[1][1]
        if len(merged) <= len(residuals) - 2 and (own := _evidence(residuals, weights, merged)) > best[merged][0]:
            best[merged] = own, [merged]
    return next(iter(best.values()))[1]


def _pruned(residuals: Array, weights: Array, cluster: Cluster) -> Cluster:
    """Without the items that show no dependence on the others, or that nobody answered together with them."""
    kept = tuple(item for item in cluster if block_of(residuals, weights, (item,), cluster).z > _LEAST_MEMBER_Z)
    return kept if len(kept) > 1 else ()


def _completed(residuals: Array, weights: Array, clusters: list[Cluster]) -> list[Cluster]:
    """A cluster's evidence favours its strongest items. This adds the weaker ones that clearly belong."""
    clusters = list(clusters)
    while True:
        taken = {item for cluster in clusters for item in cluster}
        others = clusters + [(item,) for item in range(len(residuals)) if item not in taken]
        sides = np.array([np.isin(np.arange(len(residuals)), own) for own in others], float)
        totals = sides[: len(clusters)] @ weights @ sides.T
        means = divide(sides[: len(clusters)] @ (residuals * weights) @ sides.T, totals)
        z = means * np.sqrt(totals) * (1 - np.eye(*means.shape))
        sizes = sides.sum(axis=1)
        own = np.pad(np.diagonal(means), (0, len(others) - len(clusters)))
        z[means < _WEAKEST_MEMBER * np.maximum(own[: len(clusters), None], own)] = 0
        z[sizes[: len(clusters), None] + sizes > len(residuals) - 2] = 0
        if z.max(initial=0) < TUNING.evidence_z:
            return sorted(clusters)
        cluster, other = (others[index] for index in np.unravel_index(z.argmax(), z.shape))
        clusters = [rest for rest in clusters if rest not in (cluster, other)] + [tuple(sorted(cluster + other))]


def _is_noise(residuals: Array, weights: Array) -> bool:
    """A quick look: no pair stands out, and no eigenvalue passes 2 sqrt(items), the edge of Wigner's law."""
    z = residuals * np.sqrt(weights)
    return bool(z.max() < TUNING.evidence_z and np.linalg.eigvalsh(z)[-1] < 2 * np.sqrt(len(z)))


def _either_half(correlations: Array, weights: Array, clusters: list[Cluster]) -> list[Cluster]:
    """Of two parts that make up a test, correlations cannot say which has a factor of its own: one, the other or both.

    So take both parts' slopes on the common factor to be alike, a. With o = r / (1 - r) within a part, and
    b = r / sqrt((1 - r_1)(1 - r_2)) between them, a part's own factor has the variance a^2 (o / b - 1).
    """
    first = clusters[0]
    rest = tuple(sorted(set(range(len(correlations))) - set(first)))
    second = clusters[-1] if len(clusters) == 2 else rest
    between = block_of(correlations, weights, first, second).mean
    is_lone_cluster = len(clusters) == 1 and 3 * len(first) < len(correlations)  # too small to be the common factor
    if is_lone_cluster or len(first) + len(second) < _WHOLE_TEST * len(correlations) or between <= 0:
        return clusters
    within = np.array([min(block_of(correlations, weights, part, part).mean, 0.95) for part in (first, second)])
    excess = within / (1 - within) / (between / np.sqrt(np.prod(1 - within))) - 1
    is_kept = np.array([True, len(clusters) == 2 or excess[1] > max(excess[0], TUNING.faint_testlet)])
    is_kept &= (excess > TUNING.faint_testlet) | (excess[::-1] < TUNING.strong_testlet)
    return sorted(part for part, keep in zip((first, second), is_kept, strict=True) if keep)


def dependent_clusters(correlations: Array, weights: Array, has_factor: bool) -> list[Cluster]:
    """From (items, items) correlations and the inverses of their variances, with all items running one way.

    Without `has_factor`, the correlations are residuals already.
    """
    clusters: list[Cluster] = []
    for _ in range(_ROUNDS if has_factor else 1):
        between = weights.copy()
        for cluster in clusters:
            between[np.ix_(cluster, cluster)] = 0
        residuals = one_factor_residuals(correlations, between) if has_factor else correlations
        if _is_noise(residuals, weights):
            return []
        found = [own for cluster in _best_cut(residuals, weights) if (own := _pruned(residuals, weights, cluster))]
        found = _completed(residuals, weights, found) if found else found
        if found == clusters:
            break
        clusters = found
    return _either_half(correlations, weights, clusters) if has_factor and 0 < len(clusters) <= 2 else clusters
