"""Which item response model is wanted, in few enough words to be the key of its fit."""

from dataclasses import dataclass, replace
from typing import Literal

from itemlens.engines.links import Family
from itemlens.models.nuisance import Nuisance

FEWEST_ITEMS = 3


@dataclass(frozen=True)
class ModelSpec:
    kind: Literal["flexible", "plain", "ml"]
    """With spline terms and mild priors; with mild priors alone; or by maximum likelihood."""
    families: tuple[Family, ...] = ()
    """Default: graded, which for a binary item is the 2PL."""
    common_slope: bool = False
    common_thresholds: bool = False
    """The rating scale model: ordered items, and groups, differ only in where the same thresholds lie."""
    uncorrelated: bool = False
    """The factors, in every group."""
    covariates: Literal["unused", "linear", "curved"] = "unused"
    """How they predict ability."""
    guessing: tuple[float, ...] = ()
    """The logits of the 3PL items' floors, where those are known."""
    nuisances: tuple[Nuisance, ...] = ()
    consensus: bool = False
    """Whether each group has DIF parameters of its own, so that masks of free items are (groups, items). Otherwise
    each comparison with the reference has them."""
    builds_on: "ModelSpec | None" = None
    """A simpler model, from whose fit this one's starts."""

    def with_nuisances(self, nuisances: tuple[Nuisance, ...]) -> "ModelSpec":
        return replace(self, nuisances=nuisances, builds_on=self)


FLEXIBLE = ModelSpec("flexible", covariates="curved")
PLAIN = ModelSpec("plain")
