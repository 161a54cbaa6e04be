"""What answers share besides ability, as rows of the parameter table.

Each kind is a factor that is independent of ability, with one loading that its items share and, where items may differ
in it, a penalised loading for each. The shared loading is what keeps a nuisance factor from turning into ability.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from itemlens.engines.arrays import Array
from itemlens.engines.irt.density import Density
from itemlens.engines.irt.factors import Habit
from itemlens.engines.irt.parameter_table import Block, Status, shared
from itemlens.engines.links import graded_start
from itemlens.tuning import TUNING

Kind = Literal["testlet", "wording", "agreeing", "extremes", "careless", "speeded", "omitting"]
_HABITS: dict[Kind, Literal["shift", "spread", "class"]] = {
    "wording": "shift",
    "agreeing": "shift",
    "extremes": "spread",
    "careless": "class",
    "speeded": "class",
}
_RARE = -3.0
"""The prior log odds of a latent class: about one person in twenty."""


@dataclass(frozen=True)
class Nuisance:
    kind: Kind
    items: tuple[int, ...]
    signs: tuple[int, ...] = ()
    """For a testlet, wording or agreeing: 1 where the factor raises the item's score, and -1 where it lowers it."""
    name: str = ""
    """The user's, for a testlet that was given."""
    may_differ: bool = False
    """Whether the groups' difference on a habit is estimated, and so is no item's DIF. A difference in wording or on a
    testlet belongs to some items, and stays their DIF."""

    @property
    def habit(self) -> Habit | None:
        return Habit(_HABITS[self.kind], self.items) if self.kind in _HABITS else None

    @property
    def label(self) -> str:
        """Unique within a model, and the same in any other model that has this nuisance."""
        return f"{self.kind} from item {self.items[0]}"

    @property
    def loading(self) -> str:
        """The block of the loading that its items share."""
        return f"{self.label}: loading"

    @property
    def difference(self) -> str:
        """The block of the groups' differences on a habit: a parameter for each comparison."""
        return f"{self.label}: difference"


def _on_term(density: Density, nuisance: Nuisance, term: int) -> tuple[Array, Array]:
    """The nuisance's items' parameters that multiply a term of the basis: in their predictors, and in their shapes."""
    items = density.items
    own = np.flatnonzero((items.term_of == term) & np.isin(items.item_of, nuisance.items))
    return own[items.argument_of[own] == 0], own[items.argument_of[own] > 0]


def _testlet_blocks(density: Density, nuisance: Nuisance) -> list[Block]:
    """z_j += sign_j (loading + own_j) u"""
    loadings, _ = _on_term(density, nuisance, density.items.factors.testlet_term)
    signs = np.array(nuisance.signs)
    return [
        shared(nuisance.loading, loadings, TUNING.slope_sd, start=0.8, multiple=signs),
        Block(f"{nuisance.label}: own loadings", Status.PENALISED, loadings, TUNING.own_loading_sd),
    ]


def _spread_blocks(nuisance: Nuisance, loadings: Array, shapes: Array, moments: Array) -> list[Block]:
    """log gap_jk -= (loading + own_jk) e: the fonder of the ends, the closer together a person's thresholds lie."""
    return [
        shared(nuisance.loading, shapes, TUNING.shape_sd, start=0.35, multiple=-1.0),
        Block(f"{nuisance.label}: own gaps", Status.PENALISED, shapes, TUNING.own_spread_sd),
        Block(f"{nuisance.label}: own loadings", Status.PENALISED, loadings, TUNING.own_loading_sd),
        Block(f"{nuisance.label}: distribution", Status.PENALISED, moments, TUNING.habit_shape_sd),
    ]


def _class_blocks(density: Density, nuisance: Nuisance, loadings: Array, shapes: Array, odds: Array) -> list[Block]:
    """In the class, all binary items have one chance of a right answer, and an ordered item's categories are alike."""
    items = density.items
    is_binary = items.categories[items.item_of[loadings]] == 2
    categories = items.categories[items.item_of[shapes]]
    even = [graded_start(np.ones(k))[1][a - 1] for k, a in zip(categories, items.argument_of[shapes], strict=True)]
    return [
        shared(f"{nuisance.label}: chance", loadings[is_binary], TUNING.shape_sd, start=-0.7),
        Block(f"{nuisance.label}: even categories", Status.FIXED, shapes, prior_mean=np.array(even)),
        Block(f"{nuisance.label}: share", Status.FREE, odds, TUNING.shape_sd, prior_mean=_RARE),
    ]


def nuisance_blocks(density: Density, nuisances: tuple[Nuisance, ...], contrasts: Array) -> list[Block]:
    """`contrasts` is (groups, comparisons), centred, so that a habit's mean over all people stays zero."""
    blocks = [block for own in nuisances if own.kind == "testlet" for block in _testlet_blocks(density, own)]
    for number, nuisance in enumerate(own for own in nuisances if own.habit):
        loadings, shapes = _on_term(density, nuisance, density.items.factors.habit_term(number))
        mean, moments = np.split(density.habit(number), [1])
        if nuisance.kind == "extremes":
            blocks += _spread_blocks(nuisance, loadings, shapes, moments)
        elif _HABITS[nuisance.kind] == "class":
            blocks += _class_blocks(density, nuisance, loadings, shapes, mean)
        else:  # z_j += sign_j loading u
            signs = np.array(nuisance.signs)
            blocks.append(shared(nuisance.loading, loadings, TUNING.slope_sd, start=0.6, multiple=signs))
        status = Status.FREE if nuisance.may_differ else Status.CONSTRAINED
        blocks.append(Block(nuisance.difference, status, mean, TUNING.mean_sd, design=contrasts))
    return blocks
