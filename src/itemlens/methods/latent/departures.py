"""Each group's departure from the consensus on each item, decided as the rows of items.csv are."""

import numpy as np

from itemlens.data.evidence import SIZES, Findings, Table
from itemlens.data.group_blocks import Departures
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.engines.inference import adjust_p_values
from itemlens.models.consensus import FEWEST_TO_VOTE


def shown_cells(responses: Responses) -> Array:
    """(groups, items) true where this group and another have enough answers."""
    has_enough = responses.shared & (responses.answered * responses.effective_shares[:, None] >= FEWEST_TO_VOTE - 1e-6)
    return has_enough & (has_enough.sum(axis=0) > 1)


def departures_of(
    responses: Responses, findings: tuple[Findings, ...], anchor: Array, adjust: str, alpha: float
) -> Departures:
    """All the cells of a scale are one family of tests."""
    is_shown = shown_cells(responses)
    effect, unsigned, se, p = (
        np.where(is_shown, [getattr(own, name) for own in findings], np.nan)
        for name in ("effect", "unsigned", "se", "p")
    )
    q = adjust_p_values(p, adjust)
    scales = findings[0].scale
    magnitude = np.fmax(np.abs(effect), unsigned)
    size = np.zeros(p.shape, np.int64)
    for group, item in np.argwhere(q < alpha).tolist():
        size[group, item] = SIZES.index(scales[item].size(magnitude[group, item], se[group, item], significant=True))
    return Departures(
        responses.grouping.labels,
        responses.items,
        effect_scales=tuple(scale.name for scale in scales),
        moderate=np.array([scale.moderate for scale in scales]),
        effect=effect,
        unsigned_effect=unsigned,
        se=se,
        p=p,
        q=q,
        size=size,
        flagged=q < alpha,
        anchor=anchor,
    )


def departures_table(departures: Departures) -> Table:
    item, group = np.nonzero(np.isfinite(departures.effect).T)
    table: Table = {
        "item": np.array(departures.items)[item],
        "group": np.array(departures.groups)[group],
        "flagged": departures.flagged[group, item],
        "size": np.array(SIZES)[departures.size[group, item]],
        "effect": departures.effect[group, item],
        "effect_scale": np.array(departures.effect_scales)[item],
    }
    for name in ("se", "unsigned_effect", "p", "q"):
        values = getattr(departures, name)[group, item]
        table[name] = [None if np.isnan(value) else value for value in values.tolist()]
    return table | {"anchor": departures.anchor[group, item]}
