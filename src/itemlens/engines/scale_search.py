"""Tell several scales from one, by the items' correlations.

With one factor, r_jk = g_j g_k, so the mean correlation between two sets of items is the geometric mean of those within
them. The ratio of the two estimates how the sets' true scores correlate.
"""

from itertools import combinations

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.clusters import Cluster, average_linkage, block_of

FEWEST_IN_A_SCALE = 3
_CLEAR_ERRORS = 3


def are_apart(sizes: Array, weights: Array, first: Cluster, second: Cluster, bound: float) -> bool:
    """Whether two sets' true scores clearly correlate less than `bound`. `sizes` are absolute correlations."""
    within = np.sqrt(np.prod([block_of(sizes, weights, own, own).mean for own in (first, second)]))
    pairs = weights[np.ix_(first, second)]
    if not pairs.all():
        return False
    # The pairs' errors are far from independent: they count as about one for each item of the smaller set.
    se = 1 / np.sqrt(pairs.mean() * min(len(first), len(second)))
    return bool(block_of(sizes, weights, first, second).mean + _CLEAR_ERRORS * se < bound * within)


def are_all_apart(sizes: Array, weights: Array, sets: list[Cluster], bound: float) -> bool:
    return all(are_apart(sizes, weights, first, second, bound) for first, second in combinations(sets, 2))


def separate_scales(sizes: Array, weights: Array, bound: float) -> list[Cluster]:
    """Split the tree of items from the top, wherever its two branches are apart. Items that hang off the tree singly
    or in pairs then join the scale that they correlate with most."""
    branches = {tuple(sorted(left + right)): (left, right) for left, right in average_linkage(sizes, weights)}

    def split(items: Cluster) -> list[Cluster]:
        if len(items) < 2 * FEWEST_IN_A_SCALE:
            return [items]
        smaller, larger = sorted(branches[items], key=len)
        if len(smaller) < FEWEST_IN_A_SCALE:
            parts = split(larger)
        else:
            parts = split(smaller) + split(larger)
            if len(parts) == 2 and not are_apart(sizes, weights, smaller, larger, bound):
                return [items]
        return parts if len(parts) > 1 else [items]

    cores = split(tuple(range(len(sizes))))
    if len(cores) == 1 or not are_all_apart(sizes, weights, cores, bound):
        return [tuple(range(len(sizes)))]
    scale_of = {item: number for number, core in enumerate(cores) for item in core}
    for item in set(range(len(sizes))) - set(scale_of):
        scale_of[item] = int(np.argmax([block_of(sizes, weights, (item,), core).mean for core in cores]))
    return sorted(tuple(sorted(item for item in scale_of if scale_of[item] == number)) for number in range(len(cores)))
