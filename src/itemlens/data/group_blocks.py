"""What a model of three or more groups has to show, as plain data. No group is special in it."""

from dataclasses import dataclass

from itemlens.engines.arrays import Array


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """Of one scale, in pooled within-group SDs from the average group. Arrays are by group, and NaN for a group that is
    too small or not linked to the rest."""

    scale: str
    groups: tuple[str, ...]
    mean: Array
    se: Array
    """With the linking error."""
    linking_se: Array
    sd: Array
    rank_low: Array
    rank_high: Array
    """The best and the worst rank that the group may have, at 95%. The highest mean has rank 1."""
    mean_ignoring_dif: Array
    se_from_reference: Array | None = None
    """Of each mean less the first group's, if the method's gaps are these differences."""


@dataclass(frozen=True, eq=False)
class Departures:
    """Each group's curve against the consensus of the other groups. Arrays are (groups, items), and NaN where a group
    has too few answers to an item."""

    groups: tuple[str, ...]
    items: tuple[str, ...]
    effect_scales: tuple[str, ...]
    """By item."""
    moderate: Array
    """(items,) where a moderate effect begins."""
    effect: Array
    """Positive where the group scores higher than the consensus at equal ability."""
    unsigned_effect: Array
    """Where the difference varies with ability, with both sides counted as positive."""
    se: Array
    p: Array
    q: Array
    size: Array
    """A position in `SIZES`; 0 unless flagged."""
    flagged: Array
    anchor: Array
    """True where the model gives the group the consensus curve."""
