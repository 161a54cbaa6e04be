"""The same people over time: how much they changed, with and without the items that shifted, and whether the items
shifted more in one group, such as a trial's arm."""

from dataclasses import dataclass, replace
from itertools import compress, product

import numpy as np

from itemlens.analysis.intervals import Interval
from itemlens.analysis.outcomes import Analysis, Contrast, VariableOutcome
from itemlens.analysis.run import compare_groups
from itemlens.data.evidence import ALL_GROUPS, Table
from itemlens.data.responses import Grouping, Responses
from itemlens.data.scales import scales_of
from itemlens.engines.arrays import Array
from itemlens.engines.inference import adjust_p_values, quadratic_test, uniform_or_any
from itemlens.errors import FitError, listing
from itemlens.methods.base import Method
from itemlens.methods.latent.method import Latent
from itemlens.models.change import mean_changes
from itemlens.models.effects import uniform_rows
from itemlens.models.fitted import FittedModel
from itemlens.models.spec import PLAIN
from itemlens.models.store import Store
from itemlens.parallel import announce

DESCRIPTION = (
    "The mean change was estimated in a multi-group item response model of the occasions, with and without the shifted "
    "items held equal, and corrected for dropout by a mixed model for repeated measures of the people's scores."
)
_MOST_CELLS = 40
"""Groups x occasions. Each is a group of the model, with its own search for anchors."""


@dataclass(frozen=True)
class Change:
    """Since the first occasion, in SDs of that occasion."""

    scale: str
    variable: str | None
    group: str
    less: str | None
    """The group whose change is taken off, if this is a difference between two."""
    occasion: str
    with_shifted: Interval
    without_shifted: Interval
    shifted: tuple[str, ...]
    """The items that were free on any occasion."""


@dataclass(frozen=True)
class ShiftByGroup:
    """An item's shift since the first occasion in two groups, in logits. Positive is a higher score now."""

    item: str
    variable: str
    reference: str
    focal: str
    occasion: str
    shift_reference: float
    shift_focal: float
    difference: float
    se: float
    p: float
    q: float = 1.0
    flagged: bool = False


@dataclass(frozen=True, eq=False)
class OccasionsReview:
    variable: str
    first: str
    people_at_all: int
    """Who came to every occasion."""
    changes: tuple[Change, ...]
    shifts: tuple[ShiftByGroup, ...]
    notes: tuple[str, ...]

    def tables(self) -> dict[str, Table]:
        change: Table = {
            name: [getattr(own, name) for own in self.changes]
            for name in ("scale", "variable", "group", "less", "occasion")
        }
        for name in ("with_shifted", "without_shifted"):
            for suffix, end in (("", "estimate"), ("_low", "low"), ("_high", "high")):
                change[name + suffix] = [getattr(getattr(own, name), end) for own in self.changes]
        change["shifted"] = [", ".join(own.shifted) or None for own in self.changes]
        shifts = {name: [getattr(own, name) for own in self.shifts] for name in ShiftByGroup.__annotations__}
        return {"change": change} | ({"shift_by_group": shifts} if self.shifts else {})


@dataclass(frozen=True, eq=False)
class _Question:
    """One contrast of a model's groups."""

    group: str
    less: str | None
    occasion: str
    contrast: Array


def _default_method(responses: Responses) -> Method:
    return Latent().given_a_bank() if responses.bank else Latent()


def _linear_model(responses: Responses, free: Array, store: Store) -> FittedModel:
    """A mean change needs a scale of equal intervals, which splines would not keep, unless a bank sets it."""
    if responses.bank:
        return _default_method(responses).fit_model(responses, free, store)
    return store.converged_fit(responses, PLAIN, free)


def _shifted(contrast: Contrast, alpha: float) -> Array:
    """(comparisons, items): all but the user's anchors or, failing those, each item that does not anchor and whose own
    test is significant. That takes in more than are flagged, since one that is missed would bias the change."""
    anchors = contrast.anchors
    if anchors.ending == "given":
        return ~anchors.mask
    is_suspect = np.array([(own.p < alpha) | own.flagged.astype(bool) for own in contrast.evidence.comparisons])
    return is_suspect & ~anchors.mask if anchors.history else is_suspect


def _changes(
    contrast: Contrast, alpha: float, occasion_of: Array, questions: list[_Question], variable: str | None
) -> list[Change]:
    """For each scale."""
    responses = contrast.responses
    shifted = _shifted(contrast, alpha)
    chosen_at = None if contrast.anchors.ending == "given" else alpha
    store = Store()
    contrasts = np.array([question.contrast for question in questions])
    changes = []
    for name, items in scales_of(responses).items():
        scale = replace(responses.select(items), covariates=None)
        free = shifted[:, items] & scale.comparable
        if (free | ~scale.comparable).all(axis=1).any():
            raise FitError(f"No item of {name} holds still, so nothing joins the occasions' scales.")
        intervals = []
        for mask, level in ((np.zeros_like(free), None), (free, chosen_at)):
            estimates, variances = mean_changes(_linear_model(scale, mask, store), occasion_of, contrasts, level)
            intervals.append([Interval.around(*own, scale.design_df) for own in zip(estimates, variances, strict=True)])
        freed = tuple(compress(scale.items, free.max(axis=0)))
        changes += [
            Change(
                name, variable, question.group, question.less, question.occasion, with_shifted, without_shifted, freed
            )
            for question, with_shifted, without_shifted in zip(questions, *intervals, strict=True)
        ]
    return changes


def _overall_changes(variable: VariableOutcome) -> list[Change]:
    if variable.responses.grouping.pooled:
        raise FitError("It is measured from one occasion; name that as --reference.")
    (contrast,) = variable.deciding.contrasts
    responses = contrast.responses
    labels = responses.grouping.labels
    unit = np.eye(len(labels))
    is_large = responses.grouping.sizes >= Method.fewest_people
    questions = [
        _Question(ALL_GROUPS, None, labels[k], unit[k] - unit[0]) for k in range(1, len(labels)) if is_large[k]
    ]
    if variable.deciding.failure or not (questions and is_large[0]):
        raise FitError(variable.deciding.failure or "There are too few people.")
    return _changes(contrast, variable.settings.alpha, np.arange(len(labels)), questions, None)


def _crossed(responses: Responses, arms: Grouping, time: Grouping) -> Responses:
    """With a group for each arm at each occasion, arm by arm."""
    labels = tuple(f"{arm} & {occasion}" for arm, occasion in product(arms.labels, time.labels))
    if len(labels) > _MOST_CELLS:
        raise FitError(f"They make {len(labels)} groups x occasions, and the limit is {_MOST_CELLS}.")
    codes = np.where((arms.codes < 0) | (time.codes < 0), -1, arms.codes.astype(int) * len(time.labels) + time.codes)
    cells = Grouping(f"{arms.name}*{time.name}", labels, codes)
    if small := list(compress(labels, cells.sizes < Method.fewest_people)):
        raise FitError(f"Fewer than {Method.fewest_people} people are in {listing(small, 4)}.")
    return responses.grouped_by(cells)


def _shifts(contrast: Contrast, arms: Grouping, time: Grouping) -> list[ShiftByGroup]:
    """The default's test of (focal now - focal at first) - (reference now - reference at first), in each item's
    parameters."""
    store = contrast.store
    unit = np.eye(len(arms.labels) * len(time.labels)).reshape(len(arms.labels), len(time.labels), -1)
    since_first = unit - unit[:, :1]
    shifts = []
    for items in scales_of(contrast.responses).values():
        scale = store.get(Responses.select, contrast.responses, items)
        fitted = _default_method(scale).fit_model(scale, ~contrast.anchors.mask[:, items] & scale.comparable, store)
        for (item, name), arm, occasion in product(
            enumerate(scale.items), range(1, len(arms.labels)), range(1, len(time.labels))
        ):
            both = since_first[[0, arm], occasion]
            if scale.answered[both.any(axis=0), item].min() < Method.fewest_people:
                continue
            estimate = fitted.dif_estimates[item]
            each = np.eye(len(estimate.values) // scale.grouping.comparisons)
            reference, focal = (np.kron(own @ scale.grouping.contrasts, each) for own in both)
            difference = estimate.mapped(focal - reference)
            to_shift = uniform_rows(difference.covariance)
            uniform = difference.mapped(to_shift)
            p = uniform_or_any(*(quadratic_test(*own, scale.design_df).p for own in (uniform, difference)))
            numbers = (*(to_shift @ own @ estimate.values for own in (reference, focal)), uniform.values, uniform.se, p)
            labels = (name, arms.name, arms.labels[0], arms.labels[arm], time.labels[occasion])
            shifts.append(ShiftByGroup(*labels, *(own.item() for own in numbers)))
    return shifts


def _by_group(analysis: Analysis, arms: Grouping, time: Grouping) -> tuple[list[Change], list[ShiftByGroup]]:
    settings = analysis.settings
    crossed = replace(_crossed(analysis.responses, arms, time), ability=None)
    contrast = compare_groups(crossed, _default_method(crossed), analysis)
    shifts = _shifts(contrast, arms, time)
    adjusted = adjust_p_values(np.array([own.p for own in shifts]), settings.adjust).tolist()
    shifts = [replace(own, q=q, flagged=q < settings.alpha) for own, q in zip(shifts, adjusted, strict=True)]

    unit = np.eye(len(crossed.grouping.labels)).reshape(len(arms.labels), len(time.labels), -1)
    questions = []
    for occasion, label in enumerate(time.labels[1:], 1):
        own = unit[:, occasion] - unit[:, 0]
        questions += [_Question(arm, None, label, own[k]) for k, arm in enumerate(arms.labels)]
        questions += [_Question(arm, arms.labels[0], label, own[k] - own[0]) for k, arm in enumerate(arms.labels) if k]
    occasion_of = np.tile(np.arange(len(time.labels)), len(arms.labels))
    return _changes(contrast, settings.alpha, occasion_of, questions, arms.name), shifts


def review_occasions(analysis: Analysis) -> OccasionsReview:
    announce("Estimating the change over occasions")
    responses = analysis.responses
    assert responses.persons is not None
    variable = next(own for own in analysis.variables if own.name == responses.time)
    time = next(own for own in responses.groupings if own.name == responses.time)
    changes: list[Change] = []
    shifts: list[ShiftByGroup] = []
    notes = []
    try:
        changes += _overall_changes(variable)
    except FitError as error:
        notes.append(f"No change is given for everyone together. {error}")
    for arms in responses.groupings:
        if arms is time or arms.values is not None or time.name in arms.name.split("*"):
            continue
        try:
            own_changes, own_shifts = _by_group(analysis, arms, time)
        except FitError as error:
            notes.append(f"The shift and the change are not compared by {arms.name}. {error}")
        else:
            changes += own_changes
            shifts += own_shifts
    people_at_all = int((np.bincount(responses.persons) == len(time.labels)).sum())
    return OccasionsReview(time.name, time.labels[0], people_at_all, tuple(changes), tuple(shifts), tuple(notes))
