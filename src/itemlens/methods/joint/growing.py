"""Grow a DIF tree on one model of everyone, to which each split adds a column.

Running sums of scores propose a node's cut. The model is then refitted with ability free to differ across that cut, and
the cut is tested there, under the sampling design. So a difference in ability, however it interacts, is no split.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from itemlens.data.blocks import DifTree, ItemDifference, TreeNode
from itemlens.data.evidence import SIZES
from itemlens.engines.arrays import Array, standardised
from itemlens.engines.inference import adjust_p_values, quadratic_test
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.engines.mnlfa.information import Quadratic
from itemlens.engines.mnlfa.maximise import maximise
from itemlens.engines.mnlfa.model import INTERCEPT, Point
from itemlens.engines.tree.cuts import Cut, NodeScores, combined_p
from itemlens.methods.base import Method
from itemlens.methods.joint.anchoring import MOST_ROUNDS, fair_items, tolerance_for
from itemlens.methods.joint.build import ability_regressions, flexible_model, item_moderation
from itemlens.methods.joint.held_equal import Scale
from itemlens.methods.joint.moderators import Variable
from itemlens.methods.joint.sizes import Sizes
from itemlens.models.store import Store
from itemlens.parallel import announce


class Limits(NamedTuple):
    alpha: float
    fewest: int
    """People in a leaf."""
    depth: int


@dataclass(frozen=True)
class _Branch:
    node: TreeNode
    branches: tuple["_Branch", ...] = ()

    def pruned(self) -> "_Branch":
        """A split of negligible effects stays only if a sizeable one lies below it, which it had diluted."""
        branches = tuple(branch.pruned() for branch in self.branches)
        is_sizeable = any(own.size != SIZES[0] for own in self.node.differences)
        if is_sizeable or any(branch.branches for branch in branches):
            return _Branch(self.node, branches)
        return _Branch(replace(self.node, variable=None, cut=None, differences=()))

    def listed(self, number: int, parent: int | None = None) -> list[TreeNode]:
        nodes = [replace(self.node, node=number, parent=parent)]
        for branch in self.branches:
            nodes += branch.listed(number + len(nodes), number)
        return nodes


def _roundest(low: float, high: float) -> float:
    """The number of fewest digits from `low` up to, and not with, `high`."""
    for digits in range(-int(np.log10(max(abs(low), abs(high)))) - 1, 16):
        for near in (low, (low + high) / 2):
            if low <= round(near, digits) < high:
                return round(near, digits) + 0.0
    return low


def _label_codes(variable: Variable) -> Array:
    """0 for the reference, and the last for unknown."""
    known = np.nan_to_num(variable.values) @ np.arange(1, 1 + len(variable.labels))
    return np.where(variable.is_unknown, 1 + len(variable.labels), known).astype(int)


def _rules(variable: Variable, sides: Array) -> tuple[list[str], float | None]:
    """In words, for (2, people) sides; and a quantity's cut point."""
    name = variable.name
    if variable.is_quantity:
        values = variable.values[:, 0]
        cut = _roundest(float(np.nanmax(values[sides[0]])), float(np.nanmin(values[sides[1]])))
        rules = [f"{name} <= {cut:.15g}", f"{name} > {cut:.15g}"]
        has_unknown = [variable.is_unknown[side].any() for side in sides]
        return [f"{rule} or unknown" if own else rule for rule, own in zip(rules, has_unknown, strict=True)], cut
    labels = np.array([variable.reference, *(own.removeprefix(f"{name}=") for own in variable.labels), "unknown"])
    codes = _label_codes(variable)
    return [f"{name} = {', '.join(labels[np.unique(codes[side])])}" for side in sides], None


@dataclass(eq=False)
class _Grower:
    scale: Scale
    limits: Limits
    point: Point
    free: Array = field(init=False)
    """(splits, items)"""

    def __post_init__(self) -> None:
        self.free = np.zeros((0, len(self.scale.responses.items)), bool)
        self._refit()

    def _refit(self) -> None:
        self.point = maximise(self.point, self.free, tolerance_for(self.point))

    def _proposals(self, members: Array) -> list[tuple[Variable, Cut]]:
        """Each variable's best cut, the strongest first."""
        blocks = [(people.item_scores[INTERCEPT], people.regression_scores) for people in self.point.people()]
        by_item, by_term = (np.vstack(own)[members] for own in zip(*blocks, strict=True))
        density = self.point.moderated.model.density
        ability = np.append(density.lines, density.products) - density.items.size
        scores = NodeScores.of(by_item, by_term[:, ability], self.point.moderated.weights[members])
        proposals = []
        for variable in self.scale.moderators.variables:
            if variable.is_quantity:
                cut = scores.along(variable.values[members, 0], self.limits.fewest)
            else:
                cut = scores.among(_label_codes(variable)[members], self.limits.fewest)
            if cut:
                proposals.append((variable, cut))
        return sorted(proposals, key=lambda own: (own[1].p, -own[1].strength))

    def _add_column(self, sides: Array) -> Quadratic:
        """Let ability differ across a cut, and give the items a constrained shift across it."""
        members = sides.any(axis=0)
        column = (sides[1] - sides[1, members].mean()) * members
        both = standardised(np.column_stack([column, members]))
        moderated = self.point.moderated
        columns = np.column_stack([moderated.moderation.columns, column])
        moderation = item_moderation(columns, np.full(columns.shape[1], INTERCEPT))
        self.point = self.point.with_more(ability_regressions(moderated.model, both, both, both[:, :1]), moderation)
        self.free = np.vstack([self.free, np.zeros(self.free.shape[1], bool)])
        self._refit()
        return Quadratic.at(self.point, self.free)

    def _shifts(self, quadratic: Quadratic) -> Estimate:
        """(items, 1) across the latest cut."""
        return Estimate.stacked(quadratic.estimates(self.free, list(self.point.moderated.effects[-1, :, None])))

    def _confirmed_p(self, quadratic: Quadratic, cut: Cut, tested: Array) -> float:
        """One item of each target stays put, since a shift of them all is a difference in ability."""
        items = self.point.moderated.model.items
        moving = tested.copy()
        moving[(np.abs(items.slopes(self.point.local)) * tested[:, None]).argmax(axis=0)] = False
        if not moving.any():
            return 1.0
        df = self.scale.responses.design_df
        (together,) = quadratic.estimates(self.free, [self.point.moderated.effects[-1, moving]])
        overall = quadratic_test(*together, df)
        by_item = quadratic_test(*self._shifts(quadratic), df).p[tested]
        return combined_p(cut.choices, float(overall.p), float(overall.df), by_item)

    def _differences(self, quadratic: Quadratic, sides: Array, tested: Array) -> tuple[ItemDifference, ...]:
        """Free the items that differ across the latest cut, and size them."""
        responses = self.scale.responses
        if self.scale.anchors is not None:
            self.free[-1] = tested & ~np.isin(responses.items, list(self.scale.anchors))
        for _ in range(MOST_ROUNDS if self.scale.anchors is None else 0):
            free = tested & ~fair_items(self.point, self._shifts(quadratic), ~self.free[-1], tested)
            if np.array_equal(free, self.free[-1]):
                break
            self.free[-1] = free
        self._refit()
        shifts = self._shifts(Quadratic.at(self.point, self.free))
        found = Sizes(responses, self.point).findings(shifts, np.array([INTERCEPT]), sides)
        q = adjust_p_values(np.where(tested, found.uniform.p, np.nan), "bh")
        return tuple(
            ItemDifference(
                responses.items[j],
                float(found.effect[j]),
                found.scale[j].name,
                float(found.ci_low[j]),
                float(found.ci_high[j]),
                float(q[j]),
                found.scale[j].size(abs(found.effect[j]), found.se[j], significant=True),
            )
            for j in sorted(np.flatnonzero(q < self.limits.alpha), key=lambda j: -abs(found.effect[j]))
        )

    def grow(self, members: Array, rule: str, depth: int) -> _Branch:
        announce("Growing the tree")
        leaf = TreeNode(0, None, rule, int(members.sum()), None)
        proposals = self._proposals(members) if depth < self.limits.depth else []
        best = None
        for variable, cut in proposals:
            p = len(proposals) * cut.p
            if p < self.limits.alpha:
                second = members.copy()
                second[members] = cut.second
                sides = np.array([members & ~second, second])
                answered = np.array([(self.point.moderated.codes[side] > 0).sum(axis=0) for side in sides])
                tested = answered.min(axis=0) >= Method.fewest_people
                quadratic = self._add_column(sides)
                p = len(proposals) * self._confirmed_p(quadratic, cut, tested)
                if p < self.limits.alpha:
                    rules, point = _rules(variable, sides)
                    differences = self._differences(quadratic, sides, tested)
                    node = replace(leaf, p=p, variable=variable.name, cut=point, differences=differences)
                    return _Branch(node, tuple(map(self.grow, sides, rules, [depth + 1] * 2)))
            best = min(p, best or 1.0)
        return _Branch(replace(leaf, p=best))


def grow_tree(store: Store, scale: Scale, limits: Limits, first_number: int) -> DifTree:
    start = flexible_model(store, scale.responses, scale.spec, scale.moderators, with_effects=False)
    root = _Grower(scale, limits, start).grow(np.ones(scale.responses.people, bool), "everyone", 0)
    return DifTree(scale.name, tuple(root.pruned().listed(first_number)))
