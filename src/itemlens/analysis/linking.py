"""How the items stand to their bank: which have drifted, and what that does to the link and to the cut score."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from itemlens.analysis.anchors import MOST_ROUNDS
from itemlens.analysis.decisions import REVIEW, Row, decide, fill
from itemlens.analysis.outcomes import Analysis
from itemlens.data.evidence import Findings, Table, labelled, stacked
from itemlens.data.responses import FEWEST_TO_SHOW, Responses
from itemlens.engines.arrays import Array
from itemlens.engines.irt.items import Items, Role
from itemlens.engines.irt.linking import Link, Linking, jackknife_se, rescaling, robust_z
from itemlens.errors import FitError, InputError
from itemlens.io.read import item_names
from itemlens.methods.bank.drift import drift_findings, fit_for_drift
from itemlens.methods.base import Method
from itemlens.models.bank import BankFit, bank_of, in_bank
from itemlens.models.parameters import difficulties_of, model_names, readable
from itemlens.models.spec import ModelSpec
from itemlens.models.store import Store
from itemlens.parallel import announce

Over = Literal["all items", "stable items"]
_FEWEST_LINKED = 3
_FURTHEST_CENTRE = 2.0
"""Curves are customarily linked under standard normal weights, which miss a test whose difficulty is further out."""
_ABILITY = np.linspace(-20, 20, 801)
"""Where test characteristic curves are interpolated."""


@dataclass(frozen=True)
class Constants:
    """theta on the bank's scale = A x theta + B, where theta is standard among these people."""

    method: Linking
    over: Over
    items: int
    A: float
    A_se: float
    B: float
    B_se: float
    cut_score: float | None = None
    """The total that a person at the bank's standard now expects."""
    cut_score_se: float | None = None


@dataclass(frozen=True)
class ItemDrift:
    """Difficulties are on the bank's scale. An ordered item's is the mean of its thresholds."""

    item: str
    status: Literal["stable", "drifted", "new", "not testable"]
    bank_difficulty: float | None = None
    difficulty: float | None = None
    displacement: float | None = None
    """Positive is harder now."""
    displacement_se: float | None = None
    robust_z_a: float | None = None
    robust_z_b: float | None = None


@dataclass(frozen=True, eq=False)
class BankReview:
    rows: tuple[Row, ...]
    """Each item's test of drift."""
    items: tuple[ItemDrift, ...]
    constants: tuple[Constants, ...]
    is_recalibrated: bool
    """Whether the constants link a calibration of these answers alone, or the displaced difficulties."""
    new_items: Table = field(default_factory=dict)
    """The parameters of those that were calibrated onto the bank."""

    def __post_init__(self) -> None:
        if [row.item for row in self.rows] != [own.item for own in self.items]:
            raise ValueError("the tests of drift do not match the items")

    @property
    def to_review(self) -> list[Row]:
        """Largest first."""
        return sorted((row for row in self.rows if row.decision == REVIEW), key=lambda row: -row.magnitude)

    def having(self, status: str) -> list[ItemDrift]:
        return [own for own in self.items if own.status == status]

    def tables(self) -> dict[str, Table]:
        constants = stacked([{name: [value] for name, value in vars(own).items()} for own in self.constants])
        by_item = {name: [getattr(own, name) for own in self.items] for name in vars(self.items[0])}
        for name in ("p", "q", "flagged", "size", "pattern", "decision", "note"):
            by_item[name] = [getattr(row, name) for row in self.rows]
        linking = stacked([labelled(constants, kind="constants"), labelled(by_item, kind="item")])
        return {"linking": linking} | ({"new_items": self.new_items} if self.new_items else {})


def _fit_behind_the_tests(analysis: Analysis) -> BankFit | None:
    """The deciding method's, if it has one that holds everyone and every item that could be tested for drift."""
    whole = analysis.responses
    if not analysis.variables or analysis.variables[0].deciding.failure:
        return None
    deciding = analysis.variables[0].deciding
    contrast = deciding.contrasts[0]
    answered = whole.answers.by_item(whole.answers.cell_counts)
    is_left_out = ~np.isin(whole.items, contrast.responses.items) & (answered >= Method.fewest_people)
    if not deciding.method.tests_drift or contrast.responses.people < whole.people or is_left_out.any():
        return None
    free = ~contrast.anchors.mask & contrast.responses.comparable
    fitted = deciding.method.fit_model(contrast.responses, free, contrast.store)
    return fitted if isinstance(fitted, BankFit) else None


def _fit_for_drift(analysis: Analysis, store: Store) -> BankFit:
    whole = analysis.responses
    settings = analysis.settings
    answers = whole.answers
    is_usable = np.where(in_bank(whole), answers.by_item(answers.cell_counts) > 0, answers.categories > 1)
    alone = replace(whole, groupings=()).select(is_usable)
    given = None if settings.purify else np.ones(len(alone.items), bool)
    if settings.anchor:
        given = item_names(whole).mask(settings.anchor, "--anchor")[is_usable]
    try:
        return fit_for_drift(store, alone, given, MOST_ROUNDS)
    except FitError as error:
        raise InputError(f"{error} Check --bank, --items and --anchor.") from None


def _rows(analysis: Analysis, fitted: BankFit, findings: Findings) -> list[Row]:
    whole = analysis.responses
    answered = whole.answers.by_item(whole.answers.cell_counts).round().astype(int).tolist()
    rows = {
        name: Row(name, "drift", "bank", "now", "latent", n_reference=people, n_focal=people)
        for name, people in zip(whole.items, answered, strict=True)
    }
    modelled = [rows[name] for name in fitted.responses.items]
    fill(modelled, findings, np.arange(len(modelled)), whole.point)
    share = whole.weights.sum() ** 2 / (whole.weights**2).sum() / whole.people
    for row, is_fixed in zip(modelled, fitted.is_fixed.tolist(), strict=True):
        row.anchor = is_fixed
        row.effective_people = share * row.n_focal + 1e-6
    decide(list(rows.values()), analysis.settings.adjust, analysis.settings.alpha, Method.fewest_people)
    for name, row in rows.items():
        known = bank_of(whole).items.get(name)
        row.n_reference = int(known.people) if known and np.isfinite(known.people) else 0
        if known is None:
            row.note = "Not in the bank."
        elif not row.testable:
            row.note = "Too few people answered this item." if row.n_focal else "Nobody answered this item."
    return list(rows.values())


def _refuse_another_tests_bank(rows: list[Row]) -> None:
    """Drift is told from a change in the people by the items that agree, and those must be the most."""
    moved = sum(row.decision == REVIEW for row in rows)
    tested = sum(row.testable and not row.too_few for row in rows)
    if 2 * moved > tested > _FEWEST_LINKED:
        raise InputError(
            f"{moved:,} of {tested:,} items are far from the bank's parameters, so no majority sets its scale. Check "
            "that it is their bank, with the same names, key and direction. If it is, give the items that you know to "
            "be stable as --anchor."
        )


def _recalibrated(fitted: BankFit, store: Store) -> tuple[Array, Array] | None:
    """The item parameters from these answers alone, with ability standard normal and guessing held as it was; and
    which items have sound ones. None where people saw too few of the items for that, or it fails."""
    responses = fitted.responses
    items = fitted.fit.model.items
    if responses.is_sparsely_answered:
        return None
    guessing = fitted.fit.model.common(fitted.fit.point.vector)[items.role == Role.GUESS]
    spec = ModelSpec("ml", items.families, bank_of(responses).has_common_slope, guessing=tuple(guessing))
    try:
        alone = store.converged_fit(responses.as_one_group(), spec)
    except FitError:
        return None
    is_sound = ~alone.runaway_items & (responses.answers.by_item(responses.answers.cell_counts == 0) == 0)
    return alone.fit.model.common(alone.fit.point.vector), is_sound


def _displaced(fitted: BankFit, findings: Findings) -> Array:
    """The bank's parameters with each item's shift, on the scale on which these people are standard."""
    fit = fitted.fit
    items = fit.model.items
    everyone = fit.sample.group_weights @ fit.densities / fit.sample.group_weights.sum()
    mean = everyone @ fit.nodes[:, 0]
    sd = np.sqrt(everyone @ (fit.nodes[:, 0] - mean) ** 2)
    shifted = fitted.known.copy()
    shifted[items.first[:-1]] += np.nan_to_num(findings.shift)
    return rescaling(items, 1 / sd, -mean / sd) @ shifted


def _equated_cut(items: Items, parameters: Array, responses: Responses, cut: float, constants: Array) -> Array:
    """T_new((theta - B) / A) for (..., 2) constants, where T is the expected total and T_bank(theta) is the cut."""
    old, new = responses.worth @ items.probabilities(parameters, _ABILITY[:, None])
    standard = np.interp(cut, old, _ABILITY)
    return np.interp((standard - constants[..., 1]) / constants[..., 0], _ABILITY, new)


def _constants(link: Link, over: Over, responses: Responses, cut: float | None) -> Constants:
    stretch, shift = link.constants.tolist()
    without_each = link.without_each()
    stretch_se, shift_se = jackknife_se(without_each).tolist()
    constants = Constants(link.how, over, int(link.anchor.sum()), stretch, stretch_se, shift, shift_se)
    if cut is None:
        return constants
    equated = _equated_cut(link.items, link.parameters, responses, cut, np.vstack([link.constants, without_each]))
    return replace(constants, cut_score=float(equated[0]), cut_score_se=float(jackknife_se(equated[1:])))


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _new_items(fitted: BankFit, is_new: Array) -> Table:
    """In the form of a bank, on the logistic metric."""
    if not is_new.any():
        return {}
    responses = fitted.responses
    model = fitted.fit.model
    table: Table = {"item": np.array(responses.items), "model": np.array(model_names(model.items, "2pl"))}
    table["n"] = responses.answers.by_item(responses.answers.cell_counts).round().astype(int)
    table |= readable(model.items, model.common(fitted.fit.point.vector), responses.factors)
    table["lowest"] = responses.lowest
    return {name: column[is_new].tolist() for name, column in table.items() if not name.startswith("intercept")}


def review_bank(analysis: Analysis) -> BankReview:
    announce("Testing drift against the bank")
    store = analysis.store
    fitted = _fit_behind_the_tests(analysis) or _fit_for_drift(analysis, store)
    responses = fitted.responses
    items = fitted.fit.model.items
    findings = store.get(drift_findings, fitted)
    rows = _rows(analysis, fitted, findings)
    if analysis.settings.purify and not analysis.settings.anchor:
        _refuse_another_tests_bank(rows)
    row_of = {row.item: row for row in rows}
    modelled = [row_of[name] for name in responses.items]
    is_known = in_bank(responses)
    is_drifted = np.array([row.flagged and (not row.anchor or row.decision == REVIEW) for row in modelled])

    recalibrated = _recalibrated(fitted, store)
    new, is_sound = recalibrated or (_displaced(fitted, findings), is_known)
    parameters = np.array([fitted.known, new])
    thresholds = difficulties_of(items, parameters)
    is_linked = is_sound & np.array([row.testable and not row.too_few for row in modelled])
    subsets: dict[Over, Array] = {"all items": is_linked, "stable items": is_linked & ~is_drifted}
    cut = analysis.settings.cut_score if responses.items == analysis.responses.items else None
    middle = float(np.nanmedian(thresholds[0]))
    centre = middle if abs(middle) > _FURTHEST_CENTRE else 0.0
    points = responses.answers.points
    constants = [
        _constants(Link(items, parameters, thresholds, anchor, points, how, centre), over, responses, cut)
        for how in get_args(Linking)
        for over, anchor in subsets.items()
        if anchor.sum() >= _FEWEST_LINKED
    ]

    slopes = items.slopes(parameters)[..., 0]
    difficulties = np.nanmean(thresholds, axis=-1)
    z = np.full((2, len(modelled)), np.nan)
    z[:, is_linked] = robust_z(slopes[:, is_linked], difficulties[:, is_linked])
    is_shown = np.array([row.n_focal >= FEWEST_TO_SHOW for row in modelled])
    displacement = -findings.shift / slopes[0]
    drifts = {name: ItemDrift(name, "not testable") for name in row_of}
    for item in np.flatnonzero(is_shown).tolist():
        name = responses.items[item]
        drifts[name] = ItemDrift(name, "new", difficulty=_finite(difficulties[0, item]))
        if is_known[item]:
            numbers = (
                difficulties[0, item],
                difficulties[0, item] + displacement[item],
                displacement[item],
                findings.shift_se[item] / abs(slopes[0, item]),
                *z[:, item],
            )
            drifts[name] = ItemDrift(name, "drifted" if is_drifted[item] else "stable", *map(_finite, numbers))
    new_items = _new_items(fitted, ~is_known & is_shown)
    return BankReview(tuple(rows), tuple(drifts.values()), tuple(constants), recalibrated is not None, new_items)
