"""What the page and the terminal say of three or more groups, and of the invariance models."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from itemlens.analysis.invariance import Invariance, InvarianceModel
from itemlens.analysis.review import MethodReview
from itemlens.data.group_blocks import Departures, GroupMeans
from itemlens.engines.arrays import Array
from itemlens.engines.inference import critical_value
from itemlens.errors import counted, listing
from itemlens.report.wording import Narrator, p_value, signed

_MOST_NAMED = 3
_MOST_RIVALS = 4
_POOR_CFI = 0.9
"""The customary least for an acceptable fit."""
_CROSSING_SHARE = 0.5
"""Where the signed effect is less than this share of the unsigned one, a departure has no one direction."""
_MOST_DEPARTING = 0.25
"""Of the cells. Asparouhov and Muthen's (2014) rough limit for trusting means from a partly invariant scale."""


class Cell(IntEnum):
    """What the map shows of one item in one group. From `LOWER` on, the cell departs."""

    UNTESTED = 0
    AGREES = 1
    SLIGHTLY_LOWER = 2
    SLIGHTLY_HIGHER = 3
    LOWER = 4
    HIGHER = 5
    MUCH_LOWER = 6
    MUCH_HIGHER = 7
    CROSSING = 8


def _cells(block: Departures) -> Array:
    """(groups, items)"""
    is_flagged = block.flagged > 0
    cells = np.where(is_flagged, Cell.SLIGHTLY_LOWER + 2 * block.size + (block.effect > 0), Cell.AGREES)
    crosses = (block.size > 0) & (np.abs(block.effect) < _CROSSING_SHARE * block.unsigned_effect)
    return np.where(np.isnan(block.effect), Cell.UNTESTED, np.where(crosses, Cell.CROSSING, cells)).astype(int)


def _natural(label: str) -> list[tuple[int, str]]:
    """Sorts 2 before 10."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", label.casefold())]


class GroupDepartures(NamedTuple):
    group: str
    tested: int
    higher: list[str]
    lower: list[str]
    crossing: list[str]

    @property
    def departing(self) -> int:
        return len(self.higher) + len(self.lower) + len(self.crossing)


@dataclass(frozen=True, eq=False)
class DepartureMap:
    """Of all scales together. The groups are in the order of their names, whichever is the reference."""

    narrator: Narrator
    blocks: tuple[Departures, ...]

    @classmethod
    def of(cls, narrator: Narrator, outcome: MethodReview | None = None) -> "DepartureMap | None":
        blocks = (outcome or narrator.variable.deciding).blocks.departures
        return cls(narrator, blocks) if any(np.isfinite(block.effect).any() for block in blocks) else None

    @cached_property
    def groups(self) -> list[str]:
        return sorted(self.blocks[0].groups, key=_natural)

    @cached_property
    def items(self) -> list[str]:
        return [item for block in self.blocks for item in block.items]

    @cached_property
    def cells(self) -> Array:
        """(groups, items) of `Cell`."""
        return np.hstack([_cells(block)[[*map(block.groups.index, self.groups)]] for block in self.blocks])

    @cached_property
    def departs(self) -> Array:
        return self.cells >= Cell.LOWER

    @cached_property
    def scale_of(self) -> list[str]:
        """By item."""
        names = {item: scale.name for scale in self.narrator.variable.scales for item in scale.items}
        return [names[item] for item in self.items]

    def by_group(self) -> list[GroupDepartures]:
        def among(cells: Array, *kinds: Cell) -> list[str]:
            return list(compress(self.items, np.isin(cells, kinds)))

        return [
            GroupDepartures(
                group,
                int(np.count_nonzero(cells)),
                among(cells, Cell.HIGHER, Cell.MUCH_HIGHER),
                among(cells, Cell.LOWER, Cell.MUCH_LOWER),
                among(cells, Cell.CROSSING),
            )
            for group, cells in zip(self.groups, self.cells, strict=True)
        ]

    def headline(self) -> str:
        tested = np.count_nonzero(self.cells)
        if not (count := int(self.departs.sum())):
            return "No group is found to depart from the others on any item by a moderate amount or more."
        return (
            f"A group departs from the others on an item in {count:,} of {tested:,} cases ({count / tested:.0%}), in "
            f"{int(self.departs.any(axis=1).sum()):,} of {counted(len(self.groups), 'group')}."
        )

    def sentences(self) -> list[str]:
        def leading(names: list[str], counts: Array, noun: str) -> str:
            order = np.argsort(-counts, kind="stable")[:_MOST_NAMED]
            return listing(f"{names[place]} ({counted(counts[place], noun)})" for place in order if counts[place])

        if not self.departs.any():
            return []
        names = [*map(self.narrator.name, self.groups)]
        sentences = [
            f"Items with the most: {leading(self.items, self.departs.sum(axis=0), 'group')}.",
            f"Groups with the most: {leading(names, self.departs.sum(axis=1), 'item')}.",
        ]
        if self.departs.sum() > _MOST_DEPARTING * np.count_nonzero(self.cells):
            sentences.append("With more than a quarter departing, the common scale rests on few items.")
        return sentences

    def against_the_review(self) -> str:
        """Why the summary may count other items than the map."""
        variable = self.narrator.variable
        if {row.item for row in variable.to_review} == set(np.array(self.items)[self.departs.any(axis=0)]):
            return ""
        reference = self.narrator.name(variable.deciding.pairwise[0].reference)
        return (
            f"The summary counts other items, because it compares each group with {reference}: two small departures "
            "in opposite directions add up, and equal ones cancel."
        )


class MeanRow(NamedTuple):
    group: str
    people: int
    mean: float
    se: float
    low: float
    high: float
    linking_se: float
    sd: float
    rank_low: int
    rank_high: int
    ignoring_dif: float

    @property
    def ranks(self) -> str:
        return str(self.rank_low) if self.rank_low == self.rank_high else f"{self.rank_low} to {self.rank_high}"


@dataclass(frozen=True, eq=False)
class Ranking:
    """One scale's means."""

    narrator: Narrator
    block: GroupMeans

    @classmethod
    def all_of(cls, narrator: Narrator, outcome: MethodReview | None = None) -> "list[Ranking]":
        return [cls(narrator, block) for block in (outcome or narrator.variable.deciding).blocks.group_means]

    @property
    def prefix(self) -> str:
        return f"{self.block.scale}: " if len(self.narrator.variable.deciding.blocks.group_means) > 1 else ""

    @cached_property
    def rows(self) -> list[MeanRow]:
        """The highest first."""
        block = self.block
        groups = self.narrator.variable.groups
        people = dict(zip(groups.labels, groups.sizes, strict=True))
        margin = critical_value() * block.se
        return [
            MeanRow(
                self.narrator.name(block.groups[group]),
                people[block.groups[group]],
                mean=block.mean[group],
                se=block.se[group],
                low=block.mean[group] - margin[group],
                high=block.mean[group] + margin[group],
                linking_se=block.linking_se[group],
                sd=block.sd[group],
                rank_low=int(block.rank_low[group]),
                rank_high=int(block.rank_high[group]),
                ignoring_dif=block.mean_ignoring_dif[group],
            )
            for group in np.argsort(-block.mean)
            if np.isfinite(block.mean[group])
        ]

    def _end(self, rivals: list[str], end: str) -> str:
        if len(rivals) == 1:
            return f"The {end} mean is that of {rivals[0]}."
        if len(rivals) > _MOST_RIVALS:
            return f"Any of {len(rivals):,} groups may have the {end} mean."
        return f"The {end} mean is that of {listing(rivals[:-1])} or {rivals[-1]}."

    def _resting_on_a_minority(self) -> list[str]:
        """The placed groups in which half or more of the scale's items depart."""
        departures = DepartureMap.of(self.narrator)
        if departures is None:
            return []
        cells = departures.cells[:, np.array(departures.scale_of) == self.block.scale]
        departing = (cells >= Cell.LOWER).sum(axis=1)
        doubtful = compress(departures.groups, (departing > 0) & (2 * departing >= np.count_nonzero(cells, axis=1)))
        placed = {row.group for row in self.rows}
        return [name for name in map(self.narrator.name, doubtful) if name in placed]

    def sentences(self) -> list[str]:
        rows = self.rows
        spread = f"{self.prefix}The means span {rows[0].mean - rows[-1].mean:.2f} standard deviations"
        highest = [row.group for row in rows if row.rank_low == 1]
        lowest = [row.group for row in reversed(rows) if row.rank_high == len(rows)]
        if len(highest) == len(rows):
            sentences = [f"{spread}, and no group is clearly above another."]
        else:
            sentences = [f"{spread}.", self._end(highest, "highest"), self._end(lowest, "lowest")]
        moved = max(rows, key=lambda row: abs(row.ignoring_dif - row.mean))
        shift = moved.ignoring_dif - moved.mean
        if abs(shift) >= 0.005:
            sentences.append(f"Ignoring DIF would move {moved.group} the most, by {signed(shift)}.")
        elif np.isfinite(shift):
            sentences.append("Ignoring DIF would move no mean.")
        if doubtful := self._resting_on_a_minority():
            sentences.append(
                f"Half or more of the items depart in {listing(doubtful)}, where another choice of fair items could "
                "move the mean beyond its interval."
            )
        if left_out := list(compress(self.block.groups, np.isnan(self.block.mean))):
            named = listing(map(self.narrator.name, left_out))
            sentences.append(f"Too small, or not linked to the rest, to be placed: {named}.")
        return sentences


def _verdict(model: InvarianceModel, larger: InvarianceModel, claim: str, alpha: float) -> str:
    if (test := model.test) is None:
        return ""
    p = p_value(test.p)
    figures = f"χ²({test.df:,}) = {test.statistic:,.1f}, p {'< ' + p[1:] if p.startswith('<') else '= ' + p}"
    if model.indices and larger.indices:
        figures += f", change in CFI {signed(model.indices.cfi - larger.indices.cfi, 3)}"
    return f"{claim} is {'rejected' if test.p < alpha else 'not rejected'} ({figures})."


def invariance_sentences(invariance: Invariance, alpha: float) -> list[str]:
    models = {model.level: model for model in invariance.models}
    sentences = [
        _verdict(models["metric"], models["configural"], "Metric invariance (equal slopes)", alpha),
        _verdict(models["scalar"], models["metric"], "Scalar invariance (equal intercepts too)", alpha),
    ]
    if invariance.freed:
        claim = f"Partial invariance, with {counted(len(invariance.freed), 'item')} free in some groups,"
        sentences.append(_verdict(models["partial"], models["configural"], claim, alpha))
    if (own_fit := models["configural"].indices) and own_fit.cfi < _POOR_CFI:
        sentences.insert(0, f"Even the configural model fits poorly (CFI {own_fit.cfi:.2f}), so the tests are rough.")
    best = min(invariance.models, key=lambda model: model.bic)
    return [*filter(None, sentences), f"BIC prefers the {best.level} model."]
