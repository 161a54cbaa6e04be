"""An order in which to look at items, where the data are too few to decide on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from itemlens.analysis.decisions import Row
from itemlens.engines.empirical_bayes import chances_beyond_one

_OFFSET_SD = 0.5
"""How far anchors that are found from the data may misplace the scale, in units of moderate DIF. The Brier score
stops improving here, on tests simulated as in benchmarks/after_the_flag.py with other seeds."""


@dataclass(frozen=True)
class Chance:
    """The fields are columns of chances.csv."""

    focal: str
    item: str
    chance: float
    """That the item's true DIF is at least moderate."""
    decision: str
    higher_for: str | None


def chances_of(pairwise: Sequence[Row], is_scale_given: bool) -> tuple[Chance, ...]:
    """The likeliest first. Each comparison's items borrow from one another."""
    by_focal: dict[str, list[tuple[Row, float, float]]] = {}
    for row in pairwise:
        if row.effect is not None and row.se and row.scale and not row.too_few:
            size = row.magnitude if row.flagged else abs(row.effect)  # crossing DIF counts as it does in the decision
            signed = size if row.effect > 0 else -size
            by_focal.setdefault(row.focal, []).append((row, signed / row.scale.moderate, row.se / row.scale.moderate))
    offset_sd = 0.0 if is_scale_given else _OFFSET_SD
    chances = []
    for focal, entries in by_focal.items():
        rows, estimates, errors = zip(*entries, strict=True)
        values = chances_beyond_one(np.array(estimates), np.array(errors), offset_sd).tolist()
        chances += [
            Chance(focal, row.item, p, row.decision, row.higher_for) for row, p in zip(rows, values, strict=True)
        ]
    return tuple(sorted(chances, key=lambda own: -round(own.chance, 9)))
