"""What a method has to show besides its rows, as plain data. A report draws each block that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Literal

from itemlens.data.group_blocks import Departures, GroupMeans
from itemlens.engines.arrays import Array

Estimand = Literal["general", "simple"]


@dataclass(frozen=True)
class Accuracy:
    """How well held-out people's groups were predicted."""

    error: float
    auc: float | None
    misplaced: dict[str, float]
    """By group, the share of its people who were put in another."""


@dataclass(frozen=True, eq=False)
class Importance:
    """How much each predictor helps to tell the groups apart, with limits."""

    focal: str
    measure: str
    predictors: tuple[str, ...]
    kinds: tuple[str, ...]
    """What each predictor is: item, ability or random."""
    values: Array
    low: Array
    high: Array
    accuracy: Accuracy | None = None

    @property
    def has_random_variable(self) -> bool:
        return "random" in self.kinds


@dataclass(frozen=True, eq=False)
class EffectCurve:
    """One item's separable effect in points, by ability."""

    item: str
    ability: Array
    effect: Array
    low: Array
    high: Array
    confounding_to_erase: float
    """The share of the remaining variance of group and item that a confounder must explain to remove the effect."""
    confounding_to_doubt: float
    """The same, to bring the effect's interval to zero."""


@dataclass(frozen=True)
class Overlap:
    """The checks of a separable analysis, among the people on whom one item is studied."""

    people: int
    left_out: int
    lowest_propensity: float
    highest_propensity: float
    impact: float
    """The groups' gap in ability, given the covariates."""
    impact_se: float
    impact_p: float


@dataclass(frozen=True, eq=False)
class SeparableEffects:
    focal: str
    estimand: Estimand
    component: str | None
    ability_component: str | None
    band: str
    """What the curves' bands cover, in words."""
    curves: tuple[EffectCurve, ...]
    checks: tuple[Overlap, ...]


@dataclass(frozen=True)
class SharedFactor:
    """Something that items share besides ability, in one comparison."""

    kind: str
    name: str
    items: tuple[str, ...]
    reference: str
    focal: str
    difference: float
    """Focal less reference, at equal ability."""
    se: float
    p: float
    unit: str
    is_set_aside: bool
    """Whether the items are compared at an equal level of it, so that the difference is no item's DIF."""
    differs: bool
    """Whether the difference is clear and sizeable. A testlet then goes to review as a whole."""


@dataclass(frozen=True)
class ItemDifference:
    """At a split: its second branch less its first, at equal ability."""

    item: str
    effect: float
    effect_scale: str
    ci_low: float
    ci_high: float
    q: float
    size: str


@dataclass(frozen=True)
class TreeNode:
    node: int
    parent: int | None
    rule: str
    """Who is in it, of its parent's people."""
    people: int
    p: float | None
    """Of its best split, adjusted for the search."""
    variable: str | None = None
    """What it splits on. None for a leaf."""
    cut: float | None = None
    differences: tuple[ItemDifference, ...] = ()


@dataclass(frozen=True)
class DifTree:
    scale: str
    nodes: tuple[TreeNode, ...]
    """Each before its branches."""


@dataclass(frozen=True, eq=False)
class PathEffect:
    item: str
    parameter: str
    covariate: str
    values: Array
    """At each tau, for each SD of the covariate."""


@dataclass(frozen=True, eq=False)
class LassoPath:
    scale: str
    tau: Array
    bic: Array
    chosen: int
    effects: tuple[PathEffect, ...]
    """Those that are ever nonzero."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """A field for each kind of block."""

    importances: tuple[Importance, ...] = ()
    separable_effects: tuple[SeparableEffects, ...] = ()
    shared_factors: tuple[SharedFactor, ...] = ()
    group_means: tuple[GroupMeans, ...] = ()
    departures: tuple[Departures, ...] = ()
    trees: tuple[DifTree, ...] = ()
    lasso_paths: tuple[LassoPath, ...] = ()

    @classmethod
    def joined(cls, parts: "Sequence[Blocks]") -> "Blocks":
        kinds = [kind.name for kind in fields(cls)]
        return cls(**{kind: tuple(chain.from_iterable(getattr(part, kind) for part in parts)) for kind in kinds})
