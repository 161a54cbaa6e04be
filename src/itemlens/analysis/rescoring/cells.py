"""The versions of a test: one for each combination of the groups by which items are split.

An item that is split by several variables differs by the sum of their effects. Someone whose group is unknown, or too
small to calibrate, gets the average of the groups' parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from itemlens import limits
from itemlens.analysis.rescoring.plan import Plan, Split
from itemlens.data.responses import Grouping, Responses
from itemlens.engines.arrays import Array, spread_over, standardised
from itemlens.engines.splines import interpolation
from itemlens.methods.base import Method

_KNOT_SPACING = 0.5
"""In SDs of a quantity. Scores are interpolated between the knots."""
_MOST_CELLS = 2000


@dataclass(frozen=True, eq=False)
class _Axis:
    """One variable's share of the design."""

    places: Array
    """(people, 1 or 2): each person's point, or the two knots beside them."""
    shares: Array
    contrasts: Array
    """(points, columns)"""
    names: list[str]
    columns: list[str | None]
    """The label that each column stands for; None for a quantity's."""
    remoteness: Array
    """(points,) zero for those whose version may keep the original cut score."""


def calibrated_labels(grouping: Grouping) -> Array:
    return np.flatnonzero(grouping.sizes >= Method.fewest_people)


def _label_axis(grouping: Grouping, weights: Array, keeps_reference: bool) -> _Axis:
    labels = calibrated_labels(grouping)
    place_of = np.full(len(grouping.labels) + 1, len(labels))
    place_of[labels] = np.arange(len(labels))
    places = place_of[grouping.codes]
    people = np.bincount(places, weights, len(labels) + 1)[:-1]
    indicators = np.eye(len(labels))[:, 1:]
    average = people @ indicators / max(people.sum(), 1e-300)
    contrasts = np.vstack([indicators - average, np.zeros_like(average)])
    is_bound = keeps_reference and not grouping.pooled and 0 in labels
    return _Axis(
        places[:, None],
        np.ones((len(places), 1)),
        contrasts,
        [f"{grouping.name}={grouping.labels[label]}" for label in labels] + [f"{grouping.name}=(average)"],
        [grouping.labels[label] for label in labels[1:]],
        np.append((labels > 0) & is_bound, 1.0),
    )


def _quantity_axis(grouping: Grouping) -> _Axis:
    assert grouping.values is not None
    is_known = grouping.codes >= 0
    known = grouping.values[is_known]
    z = np.zeros(len(is_known))
    z[is_known] = standardised(known)
    knots, shares = interpolation(z, _KNOT_SPACING)
    names = [f"{grouping.name}={value:.4g}" for value in known.mean() + known.std() * knots]
    return _Axis(
        shares.indices.reshape(-1, 2), shares.data.reshape(-1, 2), knots[:, None] / 2, names, [None], np.abs(knots)
    )


@dataclass(frozen=True, eq=False)
class Cells(Grouping):
    """Everyone as one population, with the versions as the points at which a model is evaluated."""

    membership: sparse.csr_array = field(kw_only=True)
    """(people, cells)"""
    design: Array = field(kw_only=True)
    """(cells, columns)"""
    remoteness: Array = field(kw_only=True)
    """(cells,) least for the versions to which the others may be equated."""
    names: tuple[str, ...] = field(kw_only=True)
    columns: tuple[tuple[str, str | None], ...] = field(kw_only=True)
    """Each column's variable and label."""

    @classmethod
    def of(cls, responses: Responses, plan: Plan) -> "Cells":
        """With no split there is one cell."""
        people = responses.people
        places = np.zeros((people, 1), np.int64)
        shares = np.ones((people, 1))
        design = np.zeros((1, 0))
        names = [""]
        remoteness = np.zeros(1)
        columns: list[tuple[str, str | None]] = []
        variables = {split.variable for split in plan.splits}
        for grouping in (own for own in responses.groupings if own.name in variables):
            if grouping.values is None:
                axis = _label_axis(grouping, responses.weights, grouping.name in plan.named_references)
            else:
                axis = _quantity_axis(grouping)
            crossed = places[:, :, None] * len(axis.names) + axis.places[:, None]
            present = np.flatnonzero(np.bincount(crossed.ravel()))
            remedy = "Split by fewer variables, or remove some of the items."
            limits.require_at_most(len(present), _MOST_CELLS, "Combinations of groups", remedy)
            places = np.searchsorted(present, crossed).reshape(people, -1)
            shares = (shares[:, :, None] * axis.shares[:, None]).reshape(people, -1)
            earlier, own = np.divmod(present, len(axis.names))
            design = np.hstack([design[earlier], axis.contrasts[own]])
            names = [" & ".join(filter(None, (names[a], axis.names[b]))) for a, b in zip(earlier, own, strict=True)]
            remoteness = remoteness[earlier] + axis.remoteness[own]
            columns += [(grouping.name, label) for label in axis.columns]
        return cls(
            "version",
            ("everyone",),
            np.zeros(people, np.int8),
            membership=spread_over(places, shares, len(design)),
            design=design,
            remoteness=remoteness,
            names=tuple(name or "everyone" for name in names),
            columns=tuple(columns),
        )

    @property
    def support(self) -> tuple[sparse.csr_array, Array]:
        return self.membership, self.design

    def free(self, items: Sequence[str], splits: Sequence[Split]) -> Array:
        """(columns, items). The first label has no column of its own: it differs where all the others do."""
        place = {item: position for position, item in enumerate(items)}
        free = np.zeros((len(self.columns), len(items)), bool)
        for split in splits:
            if split.item in place:
                own = [column == (split.variable, split.label) for column in self.columns]
                every = [variable == split.variable for variable, _ in self.columns]
                free[:, place[split.item]] |= own if any(own) else np.array(every, bool)
        return free
