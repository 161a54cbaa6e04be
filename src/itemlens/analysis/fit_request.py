"""From the flags of `fit` to the responses and the model that are fitted."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from itemlens.data.responses import FEWEST_TO_SHOW, Grouping, Responses
from itemlens.engines.arrays import Array
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.read import item_names
from itemlens.models.identification import has_general_factor, is_identified
from itemlens.models.parameters import BinaryModel, OrderedModel, ml_spec
from itemlens.models.spec import FEWEST_ITEMS, ModelSpec
from itemlens.settings import FitSettings

_RATING_SCALE = "rsm"
_MODELS = (*get_args(BinaryModel), *get_args(OrderedModel), _RATING_SCALE)
_WHOLE_TEST = ("1pl", "rasch", _RATING_SCALE)


@dataclass(frozen=True)
class ModelChoice:
    spec: ModelSpec
    is_rasch: bool
    """Slopes are reported as 1, and ability in logits."""


def with_groups_to_fit(whole: Responses, settings: FitSettings) -> Responses:
    if len(whole.groupings) > 1 or (whole.groupings and whole.grouping.values is not None):
        raise InputError("fit takes one --group of labels. Cross two as 'a*b', and give quantities as --covariates.")
    if whole.ability is not None:
        raise InputError("fit estimates ability. Leave out --ability, or give that column as --covariates.")
    if settings.free and not whole.groupings:
        raise InputError("--free lets items differ between groups. Name the groups with --group.")
    return _without_small_groups(whole.grouped_by(whole.grouping)) if whole.groupings else whole


def _without_small_groups(whole: Responses) -> Responses:
    """A group's mean ability, or its own parameters, would show the answers of so few people."""
    grouping = whole.grouping
    is_shown = grouping.sizes >= FEWEST_TO_SHOW
    if is_shown.all():
        return whole
    if not is_shown.any():
        raise InputError(f"No group of {grouping.name} has {FEWEST_TO_SHOW} people. Merge them, or leave out --group.")
    people = counted(grouping.sizes[~is_shown].sum(), "person", "people")
    groups = counted((~is_shown).sum(), "group")
    note = f"{grouping.name}: {people} in {groups} of fewer than {FEWEST_TO_SHOW} left out, so that no answers show."
    renumbered = np.append(np.where(is_shown, np.cumsum(is_shown) - 1, -1), -1)[grouping.codes]
    labels = tuple(label for label, shown in zip(grouping.labels, is_shown, strict=True) if shown)
    hidden = tuple(
        f"{grouping.name}: {quoted(label)} is a group of" for label in grouping.labels if label not in labels
    )
    notes = [own for own in whole.notes if not own.startswith(hidden)]
    if not is_shown[0]:
        note += f" The reference is {quoted(labels[0])}."
    kept = replace(whole.grouped_by(Grouping(grouping.name, labels, renumbered)), notes=(*notes, note))
    return kept if len(labels) > 1 else replace(kept, groupings=())


def _are_factors_uncorrelated(responses: Responses) -> bool:
    """A bifactor model's are. Were they not, each specific factor could take in any part of the general one."""
    loads = responses.loads
    if len(responses.items) < FEWEST_ITEMS or is_identified(loads, correlated=True):
        return False
    if has_general_factor(loads) and is_identified(loads, correlated=False):
        return True
    raise InputError(
        f"The factors {listing(responses.factors)} cannot be told apart, whatever the answers. Give each factor two "
        "items of its own or, for a bifactor model, name one factor with every item and others with three or more, "
        "as in --factors G=q1:q9 --factors A=q1:q3."
    )


def choose_model(responses: Responses, whole: Responses, models: tuple[str, ...]) -> ModelChoice:
    split = [entry.partition("=") for entry in models]
    entries = [(name.strip().lower(), items) for names, _, items in split for name in names.split(",")]
    for name, items in entries:
        if name not in _MODELS:
            raise InputError(f"There is no model {quoted(name)}. Choose from {listing(_MODELS)}.")
        if items and name in _WHOLE_TEST:
            raise InputError(f"{name} ties all slopes, so it applies to the whole test. Write --model {name} alone.")
    general: list[Any] = [name for name, items in entries if not items]
    is_rating_scale = _RATING_SCALE in general
    if is_rating_scale and {name for name, _ in entries} - {_RATING_SCALE, "rasch"}:
        raise InputError("rsm gives all items one slope and one set of thresholds. Write --model rsm alone.")
    if is_rating_scale and responses.bank:
        raise InputError("A bank fixes each item's own thresholds, so new items cannot be rsm. Use --model rasch.")
    binary: Any = (
        "rasch" if is_rating_scale else next((name for name in general if name in get_args(BinaryModel)), "2pl")
    )
    spec = ml_spec(responses, binary, next((name for name in general if name in get_args(OrderedModel)), None))
    families = np.array(spec.families, dtype=object)
    for name, items in entries:
        if not items:
            continue
        chosen = np.isin(responses.items, item_names(whole).find([items], "--model"))
        if name in get_args(BinaryModel) and (ordered := chosen & ~responses.is_binary).any():
            names = listing(np.array(responses.items)[ordered])
            raise InputError(f"{names}: {name} needs binary items. Use graded or gpcm.")
        families[chosen] = "graded" if name == "2pl" else name
    spec = replace(
        spec,
        families=tuple(families),
        covariates="linear",
        common_thresholds=is_rating_scale,
        uncorrelated=_are_factors_uncorrelated(responses),
    )
    return ModelChoice(spec, is_rasch=binary == "rasch")


def on_one_rating_scale(responses: Responses) -> Responses:
    """Every ordered item with the same categories, including any that nobody chose for it."""
    answers = responses.answers
    is_ordered = ~responses.is_binary
    if not is_ordered.any():
        raise InputError("rsm is for ratings, and these items are binary. Use --model rasch.")
    worth = responses.worth.round(9)
    scale = np.unique(worth[is_ordered[answers.item_of_cell]])
    is_short = is_ordered & (len(scale) - answers.categories > max(1, len(scale) // 3))
    if is_short.any():
        short = listing(np.array(responses.items)[is_short])
        scores = listing((f"{score:g}" for score in scale), 11)
        raise InputError(
            f"rsm needs one scale for all items, and several of the scores {scores} are never used in {short}. "
            "Use --model rasch, which gives each item its own thresholds."
        )
    lowest = np.where(is_ordered, scale[0], responses.lowest)
    shifted = replace(answers, points=_whole_points(worth - lowest[answers.item_of_cell], responses))
    points = [
        _whole_points(scale - scale[0], responses) if ordered else shifted.points[answers.cells_of(item)]
        for item, ordered in enumerate(is_ordered)
    ]
    return replace(responses, answers=shifted.widened(points), lowest=lowest)


def _whole_points(own_points: Array, responses: Responses) -> Array:
    return (own_points / responses.point).round().astype(np.int64)


def free_items(responses: Responses, whole: Responses, specs: tuple[str, ...]) -> Array:
    """(comparisons, items) true where an item may differ between groups, and enough people answered it to show."""
    asked = np.isin(responses.items, item_names(whole).find(specs, "--free"))
    if asked.all():
        raise InputError("--free names every item, which leaves nothing to put the groups on one scale. Name fewer.")
    if not responses.groupings:
        return np.zeros((0, len(asked)), bool)
    is_shown = responses.answered >= FEWEST_TO_SHOW
    return asked & responses.comparable & is_shown[1:] & is_shown[0]
