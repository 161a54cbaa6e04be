"""A model on a bank's scale: its items' parameters are fixed, and each group's distribution of ability is estimated.

    an item's parameters in a group = the bank's + drift + contrast x DIF

Drift and DIF are held at zero for anchors. An item that is not in the bank is estimated, which calibrates it onto the
bank. The likelihood conditions on nothing but the answers, so an adaptive test's routing can be ignored.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from itemlens.data.bank import Bank, BankItem
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.irt.density import Density
from itemlens.engines.irt.estimate import estimate
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.engines.irt.items import Items, Role
from itemlens.engines.irt.likelihood import Likelihood
from itemlens.engines.irt.maximise import Fit, maximise
from itemlens.engines.irt.model import CORRELATIONS, DIF, Model
from itemlens.engines.irt.parameter_table import Block, ParameterTable, Status
from itemlens.engines.irt.quadrature import Grid
from itemlens.engines.irt.sample import Sample
from itemlens.engines.irt.start import starting_vector
from itemlens.engines.links import Family, graded_offsets
from itemlens.errors import FitError
from itemlens.models.build import MEANS, build_model
from itemlens.models.fitted import FittedModel
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.tuning import TUNING

BANK = "bank"
DRIFT = "drift"
DRIFTED = "drifted"
"""The blocks of the known parameters, of the changes that are held at zero, and of those that are estimated."""
POPULATION = "population"
"""The block of the coefficients of ability and its square, alike in all groups."""
_MOST_ANSWERS_SEARCHED = 2_000_000
"""A search for anchors sees about this many. Only its last fit, which gives the tests, sees everyone."""
_SQUARED_ERRORS_LEFT = 0.01
"""By which that fit may stop short, for each parameter: a tenth of a standard error."""


def bank_of(responses: Responses) -> Bank:
    assert responses.bank is not None
    return responses.bank


def in_bank(responses: Responses) -> Array:
    """(items,)"""
    known = bank_of(responses).items
    return np.array([name in known for name in responses.items], bool)


def with_declared_categories(responses: Responses) -> Responses:
    """With every category of the bank's items, chosen or not."""
    answers = responses.answers
    known = bank_of(responses).items
    step = round(1 / responses.point)
    points = [
        step * np.arange(known[name].categories) if name in known else answers.points[answers.cells_of(item)]
        for item, name in enumerate(responses.items)
    ]
    widened = answers.widened(points)
    return responses if widened is answers else replace(responses, answers=widened)


def _engine_parameters(item: BankItem) -> list[float]:
    """Its intercept, slope and shapes, as the links define them."""
    logits = -item.slope * np.array(item.difficulties)
    if item.family == "3pl":
        return [logits[0], item.slope, logit(item.guessing)]
    if item.family == "gpcm":
        shapes = (np.cumsum(logits) - logits[0] * np.arange(1, item.categories))[1:]
        return [logits[0], item.slope, *shapes]
    if item.categories == 2:
        return [logits[0], item.slope]
    shapes = np.log(-np.diff(logits))
    return [logits[0] - graded_offsets(shapes)[0], item.slope, *shapes]


def known_parameters(responses: Responses, items: Items) -> Array:
    """(item parameters,) NaN where the bank has none. A one-parameter bank gives its slope to every item."""
    bank = bank_of(responses)
    parameters = np.full(items.size, np.nan)
    if bank.has_common_slope:
        parameters[items.role == Role.SLOPE] = next(iter(bank.items.values())).slope
    for item, name in enumerate(responses.items):
        if name in bank.items:
            parameters[items.first[item] : items.first[item + 1]] = _engine_parameters(bank.items[name])
    return parameters


def bank_spec(responses: Responses, spec: ModelSpec) -> ModelSpec:
    """With the bank's models for its items. Unless the spec names theirs, the rest follow the bank's like items."""
    bank = bank_of(responses)
    usual: dict[bool, Family] = {}
    for is_binary in (True, False):
        families = [item.family for item in bank.items.values() if (item.categories == 2) == is_binary]
        otherwise: Family = "gpcm" if bank.has_common_slope and not is_binary else "graded"
        usual[is_binary] = max(sorted(set(families)), key=families.count, default=otherwise)
    wanted = spec.families or [usual[is_binary] for is_binary in responses.is_binary.tolist()]
    families = [
        bank.items[name].family if name in bank.items else family
        for name, family in zip(responses.items, wanted, strict=True)
    ]
    return replace(spec, families=tuple(families), common_slope=False)


def _density_blocks(density: Density, usual: ParameterTable) -> list[Block]:
    """The bank sets the origin and the unit, so no group's distribution is standard."""
    means = usual[MEANS]
    moments = np.append(density.lines, density.products)
    spline_sds = np.array(TUNING.density_spline_sds[: density.splines])
    return [
        usual[CORRELATIONS],
        Block(POPULATION, Status.FREE, moments, means.prior_sd),
        Block("group moments", Status.FREE, moments, means.prior_sd, design=means.design),
        Block("density splines", Status.PENALISED, density.curved, spline_sds),
        Block("group splines", Status.PENALISED, density.curved, spline_sds, design=means.design),
        Block("covariates", Status.FREE, density.tilts, means.prior_sd),
    ]


def _on_bank(store: Store, usual: Model, responses: Responses, spec: ModelSpec, drifted: Array) -> Model:
    """The usual model of some responses, with the bank's parameters in place of estimates."""
    items = usual.items
    known = store.get(known_parameters, responses, items)
    is_known = np.isfinite(known)
    dif = usual.table[DIF]
    may_drift = in_bank(responses)[items.item_of[dif.local]]
    has_drifted = drifted[items.item_of[dif.local]]
    prior_sd = np.asarray(dif.prior_sd)
    of_items = [block for block in usual.table.blocks if 0 <= block.local.max(initial=-1) < items.size]
    # Maximum likelihood keeps to the customary normal distribution.
    density = replace(usual.density, splines=0 if spec.kind == "ml" else len(TUNING.density_spline_sds))
    blocks = (
        Block(BANK, Status.FIXED, np.flatnonzero(is_known), prior_mean=known[is_known]),
        *(replace(block, local=block.local[~is_known[block.local]]) for block in of_items if block is not dif),
        Block(DRIFTED, Status.FREE, dif.local[may_drift & has_drifted], prior_sd[may_drift & has_drifted]),
        Block(DRIFT, Status.CONSTRAINED, dif.local[may_drift & ~has_drifted], prior_sd[may_drift & ~has_drifted]),
        *_density_blocks(density, usual.table),
        dif,
    )
    return Model(density, ParameterTable(blocks, usual.groups, density.local_size))


@dataclass(frozen=True, eq=False)
class BankFit(FittedModel):
    """Each item's DIF is estimated together with its drift, so that drift common to the groups is never DIF."""

    @cached_property
    def _drift_positions(self) -> list[Array]:
        """For each item, in the vector; none for an item that is not in the bank."""
        model = self.fit.model
        position = np.full(model.items.size, -1)
        for name in (DRIFT, DRIFTED):
            position[model.table[name].local] = model.table.positions(name)[0]
        return [own[own >= 0] for own in np.split(position, model.items.first[1:-1])]

    @cached_property
    def _estimates(self) -> list[Estimate]:
        """Each item's drift, and then its DIF."""
        targets = [np.append(own, self.dif_positions(item)) for item, own in enumerate(self._drift_positions)]
        estimates = iter(self.one_step.estimates([target for target in targets if len(target)]))
        return [next(estimates) if len(own) else Estimate(np.empty(0), np.empty((0, 0)), None) for own in targets]

    @cached_property
    def dif_estimates(self) -> list[Estimate]:
        pairs = zip(self._estimates, self._drift_positions, strict=True)
        return [joint.part(slice(len(drift), None)) for joint, drift in pairs]

    @cached_property
    def drift_estimates(self) -> dict[int, Estimate]:
        """By item of the bank: its parameters, averaged over the people who answered it, less the bank's."""
        responses = self.responses
        multiples = np.ones((len(responses.items), 1))
        if responses.groupings:
            shares = divide(responses.answered, responses.answered.sum(axis=0))
            multiples = np.hstack([multiples, shares.T @ responses.grouping.contrasts])
        return {
            item: self._estimates[item].mapped(np.kron(multiples[item], np.eye(len(drift))))
            for item, drift in enumerate(self._drift_positions)
            if len(drift)
        }

    @cached_property
    def known(self) -> Array:
        """(item parameters,) the bank's; for an item that it lacks, the estimates."""
        model = self.fit.model
        parameters = model.common(self.fit.point.vector)
        parameters[model.table[BANK].local] = model.table[BANK].prior_mean
        return parameters

    @property
    def is_fixed(self) -> Array:
        """(items,) true where the item is held at the bank's parameters, and so sets the scale."""
        model = self.fit.model
        return np.isin(np.arange(len(self.responses.items)), model.items.item_of[model.table[DRIFT].local])


def _no_dif(model: Model) -> Array:
    return np.zeros((model.contrasts.shape[1], len(model.items.families)), bool)


def _unfitted(model: Model, sample: Sample, grid: Grid, vector: Array) -> Fit:
    return Fit(Likelihood(model, sample, grid).at(vector), _no_dif(model), False, 0)


def _rough_grid(model: Model, sample: Sample, vector: Array, mean: float, exact: bool) -> Grid:
    """For unit variance. An item gives at most a^2 (categories - 1) / 4 of information, or thereabouts."""
    answers = sample.original
    slopes = model.items.slopes(model.common(vector))[:, 0]
    information = answers.by_item(answers.cell_counts) @ (slopes**2 * (answers.categories - 1) / 4) / answers.people
    return Grid.covering(np.array([[mean]]), np.ones((1, 1, 1)), np.ones(1), np.array([[information]]), exact)


def _all_fixed(store: Store, responses: Responses, spec: ModelSpec) -> tuple[Responses, Model, Sample]:
    declared = store.get(with_declared_categories, responses)
    usual, sample = store.get(build_model, declared, bank_spec(declared, spec))
    return declared, usual, sample


def draft_on_bank(store: Store, responses: Responses, spec: ModelSpec, bank: Bank) -> Fit:
    """With no drift and no DIF, on a few thousand people. `bank` may be another reading of theirs."""
    declared, usual, sample = _all_fixed(store, responses, spec)
    if bank is not declared.bank:
        declared = replace(declared, bank=bank)
        items = replace(usual.items, families=bank_spec(declared, spec).families)
        usual = replace(usual, density=replace(usual.density, items=items))
    model = _on_bank(store, usual, declared, spec, np.zeros(len(declared.items), bool))
    vector = model.table.prior_mean.copy()
    if not in_bank(declared).all():
        vector = starting_vector(model, sample, _no_dif(model))
    # Tests are aimed at the people who take them.
    mean = np.median([np.mean(bank.items[name].difficulties) for name in declared.items if name in bank.items])
    vector[model.table.positions(POPULATION)[0, 0]] = mean
    fewer = store.get(Sample.thinned, sample, TUNING.draft_rows)
    start = _unfitted(model, fewer, _rough_grid(model, sample, vector, float(mean), False), vector)
    return estimate(model, fewer, start.free, False, start)


def _checked(responses: Responses, spec: ModelSpec, fit: Fit) -> BankFit:
    if not (fit.converged and np.isfinite(fit.point.objective)):
        raise FitError(f"The model on the bank's scale did not converge in {fit.steps} steps.")
    return BankFit(responses, bank_spec(responses, spec), fit)


def first_look(store: Store, responses: Responses, spec: ModelSpec) -> BankFit | None:
    """The draft, where it holds so few of the people that looking at it first saves a search time, and yet enough
    answers to each item to show what is gross."""
    draft = store.get(draft_on_bank, store, responses, spec, bank_of(responses))
    declared, _, sample = _all_fixed(store, responses, spec)
    is_useful = draft.converged and draft.sample is not sample and not responses.is_sparsely_answered
    return BankFit(declared, bank_spec(declared, spec), draft) if is_useful else None


def _searched_fit(store: Store, responses: Responses, spec: ModelSpec, free: Array, drifted: Array) -> BankFit:
    declared, usual, sample = _all_fixed(store, responses, spec)
    if not (in_bank(declared) & ~drifted).any():
        raise FitError("No anchor is an item of the bank, so nothing sets its scale.")
    model = _on_bank(store, usual, declared, spec, drifted)
    draft = store.get(draft_on_bank, store, responses, spec, bank_of(responses))
    vector = model.table.carried_over(model.table.prior_mean, draft.model.table, draft.point.vector)
    if spec.kind != "ml":
        rows = _MOST_ANSWERS_SEARCHED * declared.people / declared.answers.cell_counts.sum()
        sample = store.get(Sample.thinned, sample, round(rows))
    start = _unfitted(model, sample, draft.point.likelihood.grid, vector)
    return _checked(declared, spec, estimate(model, sample, free, spec.kind == "ml", start))


def _whole_fit(store: Store, responses: Responses, spec: ModelSpec, searched: BankFit) -> BankFit:
    """Newton's steps from the fit to part of the people, whose information stands in for everyone's."""
    sample = _all_fixed(store, responses, spec)[2]
    fit = searched.fit
    if fit.sample is sample:
        return searched
    share = fit.sample.weights.sum() / sample.weights.sum()
    point = Likelihood(fit.model, sample, fit.point.likelihood.grid).at(fit.point.vector)
    tolerance = _SQUARED_ERRORS_LEFT * len(searched.covariance.active)
    whole = maximise(point, fit.free, tolerance, lambda gradient: share * searched.covariance.solve(gradient))
    return _checked(searched.responses, spec, whole)


def fit_on_bank(
    store: Store, responses: Responses, spec: ModelSpec, free: Array, drifted: Array, searching: bool = False
) -> BankFit:
    """`free` is (comparisons, items), and says which items may differ by group; the `drifted` may leave the bank."""
    searched = store.get(_searched_fit, store, responses, spec, free.copy(), drifted.copy())
    return searched if searching else store.get(_whole_fit, store, responses, spec, searched)


def at_standard_normal(store: Store, responses: Responses, spec: ModelSpec, fit: Fit | None = None) -> Fit:
    """The bank's items, and any others as in `fit`, with ability taken as standard normal. Nothing is estimated, so a
    person's score does not depend on who else is scored."""
    declared, usual, sample = _all_fixed(store, responses, spec)
    model = _on_bank(store, usual, declared, spec, np.zeros(len(declared.items), bool)) if fit is None else fit.model
    vector = model.table.prior_mean.copy() if fit is None else fit.point.vector.copy()
    for block in model.table.blocks:
        if block.local.min(initial=model.local_size) >= model.items.size:
            vector[model.table.span[block.name]] = 0
    point = Likelihood(model, sample, _rough_grid(model, sample, vector, 0.0, True)).at(vector)
    return Fit(point, _no_dif(model) if fit is None else fit.free, True, 0)
