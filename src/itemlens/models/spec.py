"""The item response models that methods share."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, standardised
from itemlens.engines.irt.items import Items
from itemlens.engines.irt.model import Model, Priors
from itemlens.engines.irt.sample import Sample
from itemlens.engines.links import Family
from itemlens.engines.splines import bends
from itemlens.errors import FitError, listing
from itemlens.models.covariates import covariate_basis

FEWEST_ITEMS = 3
_PLAIN = Priors(intercept=8, slope=3, shape=2.5, density=3, variance=1, shift_dif=4, slope_dif=1.5, shape_dif=1)
_STIFFNESS_AN_ANSWER = 0.02
_ITEM_BENDS, _DENSITY_BENDS = (0.25, 0.12, 0.06, 0.04), (0.2, 0.15, 0.1, 0.1)


@dataclass(frozen=True)
class ModelSpec:
    kind: Literal["flexible", "plain", "ml"]
    """With bends and mild priors; with mild priors alone; or by maximum likelihood."""
    families: tuple[Family, ...] = ()
    """Default: graded, which for a binary item is the 2PL."""
    common_slope: bool = False
    covariates: Literal["unused", "linear", "curved"] = "unused"
    theme: tuple[int, ...] = ()
    """Items that also load on a nuisance factor."""


FLEXIBLE = ModelSpec("flexible", covariates="curved")
PLAIN = ModelSpec("plain")


def _density_design(responses: Responses, spec: ModelSpec, shares: Array, contrasts: Array) -> Array:
    if responses.groupings and responses.grouping.values is not None:
        z = 2 * contrasts[:, 0]
        return z[:, None] if spec.kind == "ml" else np.column_stack([z, 0.2 * bends(z, 2)])
    # Maximum likelihood follows the custom of a standard normal reference group; otherwise no group is special.
    return np.eye(len(contrasts))[:, 1:] if spec.kind == "ml" else contrasts - shares @ contrasts


def weight_factors(responses: Responses) -> Array:
    """What each person's weight is multiplied by, so that a group weighs as many people as it has."""
    if responses.design is None or not responses.groupings or responses.grouping.values is not None:
        return np.full(responses.people, 1 / responses.weights.mean())
    codes = responses.grouping.codes
    return (responses.grouping.sizes / np.bincount(codes, responses.weights))[codes]


def unlinked_sets(responses: Responses) -> list[list[str]]:
    """The sets of items that no chain of people joins, if there are several."""
    answers = responses.answers
    if not answers.incomplete_items.all():
        return []
    seen = sparse.csr_array(
        answers.codes if responses.forms is None else responses.forms.items[np.unique(responses.forms.codes)]
    )
    owner = np.repeat(seen.indices[np.minimum(seen.indptr[:-1], seen.nnz - 1)], np.diff(seen.indptr))
    links = sparse.coo_array((np.ones(seen.nnz, bool), (owner, seen.indices)), shape=(answers.items,) * 2)
    count, component = connected_components(links, directed=False)
    return [[responses.items[j] for j in np.flatnonzero(component == k)] for k in range(count)] if count > 1 else []


def _priors(responses: Responses, spec: ModelSpec) -> Priors:
    if spec.kind != "flexible":
        return Priors() if spec.kind == "ml" else _PLAIN
    # A wrong curve misleads in proportion to the root of the sample and to the error in each person's ability.
    length = responses.answers.cell_counts.sum() / responses.people / len(responses.factors)
    count = 2 + int(np.searchsorted([60, 250], responses.people / length**2))
    return replace(_PLAIN, item_bends=_ITEM_BENDS[:count], density_bends=_DENSITY_BENDS[:count])


def build_model(responses: Responses, spec: ModelSpec) -> tuple[Model, Sample]:
    items, answers = len(responses.items), responses.answers
    if items < FEWEST_ITEMS:
        raise FitError(f"An item response model needs at least {FEWEST_ITEMS} items that vary, and there are {items}.")
    if responses.groupings:
        membership, contrasts = responses.grouping.support
    else:
        membership, contrasts = sparse.csr_array(np.ones((responses.people, 1))), np.zeros((1, 0))
    covariates = None
    if responses.covariates is not None and spec.covariates != "unused":
        values = responses.covariates.values
        covariates = standardised(values) if spec.covariates == "linear" else covariate_basis(values).columns
    sample = Sample.arrange(answers, membership, responses.weights * weight_factors(responses), covariates)
    priors = _priors(responses, spec)
    graded: tuple[Family, ...] = ("graded",)
    families = spec.families or graded * items
    loads = np.column_stack([responses.loads, *[np.isin(np.arange(items), spec.theme)] * bool(spec.theme)])
    model = Model(
        Items(families, answers.categories, loads, len(priors.item_bends)),
        contrasts,
        _density_design(responses, spec, sample.group_weights / sample.group_weights.sum(), contrasts),
        priors,
        covariates=0 if covariates is None else covariates.shape[1],
        common_slope=spec.common_slope,
        has_theme=bool(spec.theme),
        stiffness=_STIFFNESS_AN_ANSWER * answers.cell_counts.sum() / items,
        common_variance=covariates is not None and spec.kind == "ml",
    )
    return model, sample


def model_notes(responses: Responses) -> tuple[str, ...]:
    if sets := unlinked_sets(responses):
        listed = "; ".join(listing(items, 3) for items in sets[:6])
        return (
            f"The booklets fall into {len(sets)} unlinked sets that share no item ({listed}). Their scales are joined "
            "only by assuming that the people who took them are alike.",
        )
    return ()
