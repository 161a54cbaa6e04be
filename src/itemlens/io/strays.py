"""Spot values that are probably codes for "no answer", and not scores or measurements."""

import re

import numpy as np

from itemlens.engines.arrays import Array

_USUAL_CODES = {7, 8, 9, 77, 88, 96, 97, 98, 99, 666, 777, 888, 996, 997, 998, 999}
_CODE_LIKE = re.compile(r"-1|-?([789])\1*|-?9+[678]")


def stray_score(own: list[int], scales: list[set[int]]) -> int | None:
    """One of an item's ascending values that lies apart from the scale. `scales` are all items' values."""
    steps = np.diff(own)
    for position in range(1, len(own)):
        below, value = own[position - 1], own[position]
        bridging = (
            sum(any(below < other < value for other in scale) for scale in scales) if value - below > 1 else len(scales)
        )
        is_far = position > 1 and value - below > max(3, below - own[0])
        is_uneven = position == len(own) - 1 and position > 1 and value - below > steps[:-1].max() and not bridging
        if below >= 0 and 2 * bridging < len(scales) and (value in _USUAL_CODES or is_far or is_uneven):
            return value
    if own and own[0] < 0:
        everything = {value for scale in scales for value in scale if value not in _USUAL_CODES or -value in scale}
        is_bipolar = min(everything) == -max(everything) and everything != {-1, 0, 1}
        if not is_bipolar and max(everything) > 0:
            return own[0]
    return None


def far_values(values: Array) -> Array:
    """The few distinct values of a quantity that lie further from the rest than the rest span."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    for sign in (1, -1):
        ordered, people = (sign * distinct)[::sign], counts[::sign]
        for apart in range(1, min(6, len(distinct) - 5)):
            gap, span = ordered[-apart] - ordered[-apart - 1], ordered[-apart - 1] - ordered[0]
            is_negative_code = (
                sign < 0 and apart == 1 and distinct[1] > 0 and gap > max(span / 10, 2) and is_code(distinct[0])
            )
            if people[-apart:].sum() < 0.3 * people.sum() and (gap > span or is_negative_code):
                return sign * ordered[-apart:]
    return np.empty(0)


def is_code(value: float) -> bool:
    return bool(_CODE_LIKE.fullmatch(f"{value:.15g}"))
