"""Draw data from a scenario. The curves here are written apart from the engine's, so each checks the other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, ndtr, softmax

from itemlens.data.evidence import DELTA_PER_LOGIT, Table
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.simulation.designs import Confounded, ExtraFactor, Scenario, Standard
from itemlens.simulation.habits import Habits

REFERENCE = "reference"
FOCAL = "focal"
_LOADING = 2.0
_SCHOOL_EFFECT = 0.35


@dataclass(frozen=True, eq=False)
class Simulated:
    frame: pl.DataFrame
    truth: Table
    """By item: its parameters, whether it is `unfair`, and where they are defined its true `effect` and `points`."""
    settings: dict[str, Any]
    """The settings that analyse these data as they were made."""
    true_curve: Callable[[Array, bool], Array] | None = None
    """The separable effect at given abilities; the flag says that they are standardised."""
    responses: Responses | None = None
    """In place of the frame, for people who were drawn from a file."""


@dataclass(frozen=True, eq=False)
class _Draft:
    scores: list[Array]
    is_focal: Array
    columns: dict[str, Any]
    truth: Table
    settings: dict[str, Any] = field(default_factory=dict)
    true_curve: Callable[[Array, bool], Array] | None = None
    skipping: Array | None = None
    """Each person's chance of leaving an item blank."""


def _names(count: int, stem: str = "item") -> list[str]:
    return [f"{stem}{number:0{len(str(count))}}" for number in range(1, count + 1)]


def _two_groups(is_focal: Array) -> pl.Series:
    return pl.Series([REFERENCE, FOCAL]).gather(is_focal.astype(np.uint32))


def _factor_settings(names: list[str], factors: int) -> dict[str, Any]:
    return {"factors": {f"F{k + 1}": names[k::factors] for k in range(factors)}} if factors > 1 else {}


def _at_least(scenario: Standard, logit: Array, steps: Array) -> Array:
    """(people, categories - 1): the chance of each category or a higher one."""
    if scenario.model == "gpcm":
        weights = np.cumsum(np.column_stack([np.zeros_like(logit), logit[:, None] - steps]), axis=1)
        return 1 - np.cumsum(softmax(weights, axis=1), axis=1)[:, :-1]
    if scenario.model == "graded":
        return expit(logit[:, None] - steps)
    floor = scenario.guessing * (scenario.model == "3pl")
    knows = ndtr(logit / 1.7) if scenario.model == "probit" else expit(logit)
    return (floor + (1 - floor - scenario.slipping) * knows)[:, None]


def _abilities(scenario: Standard, rng: np.random.Generator, is_focal: Array) -> Array:
    """(people, factors) with mean 0 and variance 1 in each group."""
    people = len(is_focal)
    general = rng.normal(size=people)
    if scenario.shape == "skewed":
        general = np.where(is_focal, (rng.gamma(4, size=people) - 4) / 2, general)
    elif scenario.shape == "bimodal":
        general = np.where(is_focal, 0.85 * rng.choice([-1, 1], people) + np.sqrt(1 - 0.85**2) * general, general)
    shared = scenario.correlation if scenario.factors > 1 else 1
    return np.sqrt(shared) * general[:, None] + np.sqrt(1 - shared) * rng.normal(size=(people, scenario.factors))


def _standard(scenario: Standard, rng: np.random.Generator) -> _Draft:
    people = scenario.people
    count = scenario.items
    names = _names(scenario.items)
    settings: dict[str, Any] = {"group": "group", "reference": REFERENCE} | _factor_settings(names, scenario.factors)
    if scenario.groups:
        share = scenario.focal_share or 1 - 1 / scenario.groups
        focal_people = int(np.clip(round(people * share), 1, people - 1))
        code = np.append(np.zeros(people - focal_people, int), 1 + np.arange(focal_people) % (scenario.groups - 1))
        labels = [REFERENCE, *([FOCAL] if scenario.groups == 2 else _names(scenario.groups - 1, FOCAL))]
        exposure = 1.0 * (code > 0)
        mean = -scenario.gap * code / (scenario.groups - 1)
        columns: dict[str, Any] = {"group": pl.Series(labels).gather(code)}
    else:
        # One SD below the mean stands for the reference group, and one SD above for the focal.
        quantity = rng.normal(size=people)
        exposure = (quantity + 1) / 2
        mean = -scenario.gap * (quantity + 1) / 2
        columns = {"quantity": quantity}
        settings = {"continuous": "quantity"} | _factor_settings(names, scenario.factors)
    is_focal = exposure > 0.5
    ability = _abilities(scenario, rng, is_focal) + mean[:, None]
    school_effects = np.zeros((1, count))
    school = np.zeros(people, int)
    if scenario.schools:
        # Schools are mostly of one group, and those that do well are sampled more often.
        school = np.argsort(np.argsort(exposure + rng.normal(0, 0.4, people))) * scenario.schools // people
        selected = rng.normal(size=scenario.schools)
        ability = mean[:, None] + np.sqrt(0.75) * (ability - mean[:, None]) + 0.5 * selected[school, None]
        school_effects = rng.normal(0, _SCHOOL_EFFECT, (scenario.schools, count))
        columns |= {"school": school + 1, "weight": np.exp(-0.6 * selected[school] + rng.normal(0, 0.2, people))}
        settings |= {"weight": "weight", "cluster": "school"}

    slopes = rng.uniform(scenario.lowest_slope, scenario.highest_slope, count)
    slopes = {"rasch": np.ones(count), "1pl": np.full(count, slopes.mean())}.get(scenario.model, slopes)
    difficulties = rng.uniform(-1.5, 1.5, count) - scenario.gap / 2
    steps = np.linspace(-1, 1, scenario.categories - 1) if scenario.is_ordered else np.zeros(1)
    unfair = np.isin(np.arange(count), rng.choice(count, scenario.dif_items, replace=False))
    if scenario.pattern == "crossing":  # curves cross where the people are
        difficulties[unfair] = -scenario.gap / 2
    shift = -scenario.dif * unfair * (scenario.pattern != "crossing")
    tilt = -scenario.dif * unfair * {"uniform": 0, "non-uniform": 0.4, "crossing": 1}[scenario.pattern]
    habits = Habits.draw(scenario, rng, ability[:, 0], exposure)
    if scenario.testlet_dif:
        unfair |= habits.testlet_of == 0
        shift = shift - scenario.testlet_dif * (habits.testlet_of == 0)

    def curve(
        item: int, own: Array, exposed: Array | float, noise: Array | float = 0.0, narrowing: Array | float = 1.0
    ) -> Array:
        above = own - difficulties[item]
        logit = slopes[item] * above + exposed * (shift[item] + tilt[item] * above) + noise
        return _at_least(scenario, logit, slopes[item] * steps * np.reshape(narrowing, (-1, 1)))

    scores = []
    for item in range(count):
        noise = school_effects[school, item] + habits.added_logits(item)
        chances = curve(item, ability[:, item % scenario.factors], exposure, noise, habits.narrowing)
        scores.append(habits.as_answered(item, (rng.random((people, 1)) < chances).sum(axis=1, dtype=np.int8), rng))
    unfair &= (shift != 0) | (tilt != 0)
    truth: Table = {"item": names, "unfair": unfair, "slope": slopes, "difficulty": difficulties}
    truth |= {"shift": shift + 0.0, "slope_change": tilt + 0.0}
    if habits.changes_curves:
        truth |= {"testlet": habits.testlet_of + 1, "reverse_worded": habits.wording < 0}
        truth |= dict.fromkeys(("effect", "points"), np.where(unfair, np.nan, 0.0))
    else:
        truth |= _true_sizes(scenario, curve, unfair, shift, scores)
    return _Draft(scores, is_focal, columns, truth, settings, skipping=habits.skipping if scenario.skipping else None)


def _true_sizes(
    scenario: Standard, curve: Callable[..., Array], unfair: Array, shift: Array, scores: list[Array]
) -> Table:
    """Each item's true `effect`, as delta or a standardised difference, and its `points`; NaN where not defined."""
    effect = np.where(unfair, np.nan, 0.0)
    points = np.where(unfair, np.nan, 0.0)
    if (
        scenario.model in ("2pl", "1pl", "rasch")
        and not (scenario.slipping or scenario.schools)
        and scenario.pattern == "uniform"
    ):
        effect = DELTA_PER_LOGIT * shift + 0.0
    if scenario.groups == 2 and scenario.shape == "normal" and not scenario.schools:
        ability = np.linspace(-9, 9, 361)
        share = scenario.focal_share or 0.5
        reference = np.exp(-(ability**2) / 2)
        focal = np.exp(-((ability + scenario.gap) ** 2) / 2)
        shared = reference * focal / ((1 - share) * reference + share * focal)
        for item in np.flatnonzero(unfair):
            difference = (curve(item, ability, 1.0) - curve(item, ability, 0.0)).sum(axis=1)
            points[item] = np.average(difference, weights=focal)
            if scenario.model in ("graded", "gpcm"):
                effect[item] = np.average(difference, weights=shared) / (scores[item].std() or np.nan)
    return {"effect": effect, "points": points}


def _extra_factor(scenario: ExtraFactor, rng: np.random.Generator) -> _Draft:
    people = scenario.people
    count = scenario.items
    names = _names(scenario.items)
    ability = rng.normal(size=(people, scenario.factors))
    extra = rng.normal(size=people)

    def pull(factor: Array, relation: str) -> Array:
        return factor * (relation in ("linear", "quadratic")) + (factor**2 - 1) * (relation == "quadratic")

    is_focal = rng.random(people) < expit(pull(ability[:, 0], scenario.impact) + pull(extra, scenario.extra))
    chosen = rng.choice(count, scenario.extra_items * (scenario.extra != "none"), replace=False)
    on_extra = np.isin(np.arange(count), chosen)
    intercepts = rng.normal(size=count)
    logits = _LOADING * (ability[:, np.arange(count) % scenario.factors] + extra[:, None] * on_extra) + intercepts
    scores = list((rng.random(logits.shape) < expit(logits)).astype(np.int8).T)
    unfair = on_extra & (scenario.extra != "fair")
    truth: Table = {"item": names, "unfair": unfair, "extra_factor": on_extra, "difficulty": -intercepts / _LOADING}
    settings = {"group": "group", "reference": REFERENCE} | _factor_settings(names, scenario.factors)
    return _Draft(scores, is_focal, {"group": _two_groups(is_focal)}, truth, settings)


def _confounding(scenario: Confounded, w1: Array, w2: Array) -> tuple[Array, Array]:
    """What the covariates add to the logits of the group and of the studied items."""
    on_group = -0.4 * w1 + 0.6 * w2
    on_item = 0.4 * w1 - 0.4 * w2
    if scenario.confounding == "nonlinear":
        on_group = on_group + 0.4 * (w1**2 - 1) + 0.5 * np.sin(2 * w1) + 0.5 * w1 * w2
        on_item = on_item + 0.9 * (np.abs(w1) - 0.8) + 0.4 * np.sin(2 * w1) + 0.4 * w1 * w2
    strength = scenario.strength * (scenario.confounding != "none")
    return -0.3 + strength * on_group, strength * on_item


def _confounded(scenario: Confounded, rng: np.random.Generator) -> _Draft:
    people = scenario.people
    studied = scenario.dif_items
    anchors = scenario.items - scenario.dif_items
    general = scenario.estimand == "general"
    w1 = rng.normal(size=people)
    w2 = rng.integers(2, size=people)
    on_group, on_item = _confounding(scenario, w1, w2)
    is_focal = rng.random(people) < expit(on_group)
    ability = rng.normal(size=people) + general * (0.4 * w1 - 0.5 * is_focal)
    logit = ability + on_item + is_focal * (scenario.effect + scenario.effect_slope * ability)
    slopes = rng.uniform(0.8, 2, anchors)
    difficulties = rng.uniform(-1.5, 1.5, anchors)
    logits = np.column_stack([np.tile(logit[:, None], studied), slopes * (ability[:, None] - difficulties)])
    scores = list((rng.random(logits.shape) < expit(logits)).astype(np.int8).T)

    def true_curve(grid: Array, is_standardised: bool) -> Array:
        at = (ability.mean() + ability.std() * grid if is_standardised else grid)[:, None, None]
        first = np.linspace(-6, 6, 241)[:, None]
        weights = np.exp(-(first**2) / 2 - general * (at - 0.4 * first + 0.5) ** 2 / 2) * np.ones(2)
        base = at + _confounding(scenario, first, np.arange(2))[1]
        difference = expit(base + scenario.effect + scenario.effect_slope * at) - expit(base)
        return (weights * difference).sum(axis=(1, 2)) / weights.sum(axis=(1, 2))

    is_studied = np.arange(scenario.items) < studied
    truth: Table = {
        "item": _names(studied, "studied") + _names(anchors, "anchor"),
        "unfair": is_studied & bool(scenario.effect or scenario.effect_slope),
        "slope": np.append(np.ones(studied), slopes),
        "difficulty": np.append(np.zeros(studied), difficulties),
    }
    settings = {"group": "group", "reference": REFERENCE, "covariates": ["w1", "w2"]}
    settings |= {"anchor": "anchor*"} if anchors else {"ability": "ability"}
    columns = {"group": _two_groups(is_focal), "w1": w1, "w2": w2, "ability": ability}
    return _Draft(scores, is_focal, columns, truth, settings, true_curve)


_DRAW: dict[type, Callable[..., _Draft]] = {Standard: _standard, ExtraFactor: _extra_factor, Confounded: _confounded}


def generate(scenario: Scenario, seed: np.random.SeedSequence) -> Simulated:
    rng = np.random.default_rng(seed)
    draft = _DRAW[type(scenario)](scenario, rng)
    people = scenario.people
    names = [str(name) for name in draft.truth["item"]]
    columns = dict(draft.columns)
    settings = dict(draft.settings)
    booklet = rng.integers(scenario.booklets, size=people)
    stops_early = draft.is_focal & (rng.random(people) < 0.5)
    if scenario.booklets > 1:
        columns["booklet"] = booklet + 1
        settings["booklet"] = "booklet"
    for item, (name, scores) in enumerate(zip(names, draft.scores, strict=True)):
        blank = stops_early & (item >= scenario.items - scenario.unreached)
        if scenario.booklets > 1:
            blank |= (item * scenario.booklets // scenario.items - booklet) % scenario.booklets > 1
        if scenario.missing:
            blank |= rng.random(people) < scenario.missing
        if draft.skipping is not None:
            blank |= rng.random(people) < draft.skipping
        columns[name] = pl.Series(scores).set(pl.Series(blank), None) if blank.any() else scores
    return Simulated(pl.DataFrame(columns), draft.truth, {"items": names} | settings, draft.true_curve)
