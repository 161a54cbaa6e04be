"""The item response models that methods share. Each is fitted once for a set of responses."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, dense, standardised
from itemlens.engines.irt.estimate import Fit, estimate
from itemlens.engines.irt.information.covariance import Covariance
from itemlens.engines.irt.items import Items
from itemlens.engines.irt.model import Model, Priors
from itemlens.engines.irt.sample import Sample
from itemlens.engines.links import Family
from itemlens.engines.splines import bends
from itemlens.errors import FitError, listing
from itemlens.models.covariates import covariate_basis
from itemlens.models.gross_dif import gross_dif

FEWEST_ITEMS = 3
RUNAWAY_SLOPE = 10.0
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


def _weights(responses: Responses) -> Array:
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


def _build(responses: Responses, spec: ModelSpec) -> tuple[Model, Sample]:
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
    sample = Sample.arrange(answers, membership, responses.weights * _weights(responses), covariates)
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


def built(responses: Responses, spec: ModelSpec) -> tuple[Model, Sample]:
    return responses.remember(("model", spec), lambda: _build(responses, spec))


def precision_of(responses: Responses, fit: Fit) -> Covariance:
    return Covariance(fit, responses.design and responses.design.scaled(_weights(responses)))


def fitted(responses: Responses, spec: ModelSpec, free: Array) -> Covariance:
    """The model with the (comparisons, items) mask `free` untied. Its information is computed only if it is used."""
    if responses.covariates is None:
        spec = replace(spec, covariates="unused")
    model, sample = built(responses, spec)
    fits: dict[bytes, Covariance] = responses.remember(("fits", spec), dict)
    if free.tobytes() not in fits:
        # A fit that tied an outlying item may have lost the ability scale, and is no place to start from.
        sound = [own.fit for own in fits.values() if not (free & ~own.fit.free & gross_dif(responses)).any()]
        nearest = min(sound, key=lambda fit: (fit.free != free).sum(), default=None)
        fit = estimate(model, sample, free.copy(), exact=spec.kind == "ml", start=nearest)
        if not np.isfinite(fit.point.objective):
            raise FitError("The item response model has no finite likelihood on these data.")
        fits[free.tobytes()] = precision_of(responses, fit)
    return fits[free.tobytes()]


def converged(responses: Responses, spec: ModelSpec, free: Array) -> Covariance:
    precision = fitted(responses, spec, free)
    if not precision.fit.converged:
        runaway = [responses.items[j] for j in np.flatnonzero(runaway_items(precision.fit))]
        cause = f" The slope runs away for {listing(runaway)}." if runaway else ""
        raise FitError(f"The item response model did not converge in {precision.fit.steps} steps.{cause}")
    return precision


def runaway_items(fit: Fit) -> Array:
    return np.abs(fit.model.items.slopes(fit.point.local)).max(axis=(0, 2)) > RUNAWAY_SLOPE


def model_notes(responses: Responses) -> tuple[str, ...]:
    if sets := responses.remember("unlinked", lambda: unlinked_sets(responses)):
        listed = "; ".join(listing(items, 3) for items in sets[:6])
        return (
            f"The booklets fall into {len(sets)} unlinked sets that share no item ({listed}). Their scales are joined "
            "only by assuming that the people who took them are alike.",
        )
    return ()


def label_mixing(responses: Responses) -> Array:
    """(labels, model groups): each label is one group, or the people on one side of a quantity's mean."""
    grouping = responses.grouping
    if grouping.values is None:
        return np.eye(len(grouping.labels))
    at_knots = dense(grouping.indicator.T.multiply(responses.weights) @ grouping.support[0])
    return at_knots / at_knots.sum(axis=1, keepdims=True)


def label_densities(responses: Responses, fit: Fit) -> Array:
    """(labels, nodes)"""
    return label_mixing(responses) @ fit.point.densities


def fair_probabilities(fit: Fit) -> Array:
    """(cells, nodes): the groups' curves averaged over the people at each ability."""
    people = fit.sample.group_weights[:, None] * fit.point.densities + 1e-300
    probabilities = np.exp(fit.point.table[:, : fit.point.likelihood.cells])
    return (probabilities * (people / people.sum(axis=0))[:, None]).sum(axis=0)


def label_parameters(responses: Responses, fit: Fit, dif: Array | None = None) -> Array:
    """(labels, item parameters). With other (comparisons, varying) DIF values, the people's average curve is kept."""
    model, grouping = fit.model, responses.grouping
    own = fit.point.vector[model.dif_positions]
    parameters = np.tile(fit.point.vector[model.item_column], (len(grouping.labels), 1))
    shifts = grouping.contrasts @ (own if dif is None else dif)
    if dif is not None:
        shifts -= fit.sample.group_weights / fit.sample.group_weights.sum() @ model.contrasts @ (dif - own)
    parameters[:, model.varying] += shifts
    return parameters
