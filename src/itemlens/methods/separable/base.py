"""The loop over items that the three separable methods share."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, field
from typing import ClassVar

import numpy as np

from itemlens.data.blocks import Blocks, EffectCurve, Estimand, Overlap, SeparableEffects
from itemlens.data.evidence import PROPORTION, Evidence, Findings, Table, labelled, stacked
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.engines.inference import ChiSquare, critical_value
from itemlens.errors import FitError, counted
from itemlens.methods.base import Method, PairwiseMethod, Run
from itemlens.methods.latent.method import Latent
from itemlens.methods.separable.setting import Setting, check_covariates, setting_for
from itemlens.models.fitted import FittedModel
from itemlens.models.patterns import shape_of
from itemlens.models.store import Store
from itemlens.options import option
from itemlens.parallel import announce, thread_map

SUK_AND_LYU = (
    "Suk, Y., & Lyu, W. (2026). Identifying causes of test unfairness: Manipulability and separability. "
    "arXiv:2601.13449."
)
_FEWEST_TO_FIT = 5


@dataclass(frozen=True, eq=False)
class Studied:
    """One item, among the people of a setting."""

    name: str
    setting: Setting
    category: Array
    points: Array
    seed: np.random.SeedSequence


@dataclass(frozen=True, eq=False)
class Separated:
    """Effects are in item points."""

    test: ChiSquare
    effect: float
    se: float
    varies: bool
    curve: Table
    """At least the columns ability, effect, low and high."""
    extras: dict[str, float] = field(default_factory=dict)
    note: str | None = None


def robustness(z: float, people: int) -> float:
    """Cinelli and Hazlett's robustness value: the share of the remaining variance of both group and item that an
    unmeasured confounder must explain to remove `z` standard errors of the effect.

    RV = (sqrt(f^4 + 4 f^2) - f^2) / 2, with f^2 = z^2 / people
    """
    squared = max(z, 0) ** 2 / people
    return float(np.sqrt(squared**2 + 4 * squared) - squared) / 2


@dataclass(frozen=True, kw_only=True)
class SeparableMethod(PairwiseMethod):
    references: ClassVar[tuple[str, ...]] = (SUK_AND_LYU,)
    adjusts: ClassVar[bool] = True
    reach: ClassVar[float] = 2.0
    """Curves run this many SDs either side of the mean ability."""
    band: ClassVar[str] = "95% at all points together"
    items_in_parallel: ClassVar[bool] = False
    """Otherwise the threads go to each item's trees or chains."""

    component: str | None = option(None, "The changeable thing that acts on the item, such as vocabulary familiarity.")
    ability_component: str | None = option(None, "The thing that acts through ability, such as a classroom barrier.")

    @property
    def anchor_finder(self) -> Method:
        return Latent()

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        return Latent().fit_model(responses, free, store)

    @property
    @abstractmethod
    def target(self) -> Estimand: ...

    @abstractmethod
    def separate(self, studied: Studied) -> Separated: ...

    def _setting(self, pair: Responses, anchor: Array, item: int, run: Run) -> Setting:
        answered = pair.answers.category(item) >= 0
        without = item if pair.ability is None and not run.anchors_given else None
        if np.bincount(pair.grouping.codes[answered], minlength=2).min() < _FEWEST_TO_FIT:
            raise FitError(f"Fewer than {_FEWEST_TO_FIT} people in a group answered this item.")
        if without is not None or (pair.forms is None and not answered.all()):
            return setting_for(pair, anchor, without, answered, run)
        return run.store.get(setting_for, pair, anchor, None, answered, run)

    def _item(self, pair: Responses, anchor: Array, item: int, run: Run) -> tuple[Separated, Overlap] | str:
        try:
            setting = self._setting(pair, anchor, item, run)
            chosen, category = np.unique(pair.answers.category(item)[setting.rows], return_inverse=True)
            if len(chosen) < 2:
                raise FitError("Where the groups overlap, everyone gave the same answer.")
        except FitError as error:
            return str(error)
        name = pair.items[item]
        points = pair.answers.points[pair.answers.cells_of(item)][chosen]
        return self.separate(Studied(name, setting, category, points, run.seed_for(self.name, name))), setting.checks()

    def compare(self, pair: Responses, anchor: Array, run: Run) -> Evidence:
        check_covariates(pair)
        # The user's anchors define ability here. Anchors that were found are tested, each against the others.
        measuring = anchor & run.anchors_given & (pair.ability is None)
        items = np.flatnonzero(~measuring).tolist()
        stage = f"Running {self.name}"
        results = []
        for done, item in enumerate(items[:1] if self.items_in_parallel else items):
            announce(stage, done, len(items))
            results.append(self._item(pair, anchor, item, run))  # the first also does the work that all share
        results += thread_map(lambda item: self._item(pair, anchor, item, run), items[len(results) :], stage)

        findings = Findings.blank(len(anchor))
        findings.add_note(measuring, "Given as an anchor, and used to measure ability.")
        curves = []
        tables = []
        checks = []
        for item, result in zip(items, results, strict=True):
            if isinstance(result, str):
                findings.note[item] = result
                continue
            separated, overlap = result
            curve = _effect_curve(pair.items[item], separated, overlap.people)
            self._record(findings, item, separated, curve, top=int(pair.answers.top_points[item]))
            _record_checks(findings, item, curve, overlap)
            curves.append(curve)
            checks.append(overlap)
            tables.append(labelled(separated.curve, item=curve.item))
        block = SeparableEffects(
            focal=pair.grouping.labels[1],
            estimand=self.target,
            component=self.component,
            ability_component=self.ability_component,
            band=self.band,
            curves=tuple(curves),
            checks=tuple(dict.fromkeys(checks)),
        )
        return Evidence(
            (findings,),
            tables={"separable_curves": stacked(tables)} if tables else {},
            notes=self._notes(checks),
            blocks=Blocks(separable_effects=(block,)),
        )

    def _record(self, findings: Findings, item: int, result: Separated, curve: EffectCurve, top: int) -> None:
        effect = result.effect / top
        se = result.se / top
        findings.statistic[item], findings.df[item], findings.p[item] = result.test
        findings.points[item] = result.effect
        findings.effect[item] = effect
        findings.se[item] = se
        findings.scale[item] = PROPORTION
        findings.ci_low[item] = effect - critical_value() * se
        findings.ci_high[item] = effect + critical_value() * se
        z = (curve.ability - curve.ability.mean()) / np.ptp(curve.ability) * 2 * self.reach
        density = np.exp(-(z**2) / 2)
        shape = shape_of(curve.effect[None] / top, density[None], np.array([result.varies]))
        findings.pattern[item], findings.unsigned[item] = (column[0] for column in shape)
        _record_extras(findings, item, result.extras)
        if result.note:
            findings.add_note(item, result.note)

    def _notes(self, checks: list[Overlap]) -> tuple[str, ...]:
        notes = []
        if self.target == "simple" and any(overlap.impact_p < 0.05 for overlap in checks):
            notes.append(
                "The groups differ in ability given the covariates (impact), but the simple estimand assumes that they "
                "do not. Use --method separable, whose default is the general estimand."
            )
        if self.component is None:
            notes.append("No component is named, so these are adjusted differences and no cause is claimed.")
        return tuple(notes)


def _effect_curve(item: str, result: Separated, people: int) -> EffectCurve:
    z = abs(result.effect) / result.se if result.se else 0.0
    return EffectCurve(
        item,
        ability=np.asarray(result.curve["ability"]),
        effect=np.asarray(result.curve["effect"]),
        low=np.asarray(result.curve["low"]),
        high=np.asarray(result.curve["high"]),
        confounding_to_erase=robustness(z, people),
        confounding_to_doubt=robustness(z - critical_value(), people),
    )


def _record_extras(findings: Findings, item: int, values: dict[str, float]) -> None:
    for name, value in values.items():
        findings.extras.setdefault(name, np.full(len(findings.p), np.nan))[item] = value


def _record_checks(findings: Findings, item: int, curve: EffectCurve, overlap: Overlap) -> None:
    sensitivity = {
        "confounding_to_erase": curve.confounding_to_erase,
        "confounding_to_doubt": curve.confounding_to_doubt,
    }
    _record_extras(findings, item, asdict(overlap) | sensitivity)
    if overlap.left_out:
        left_out = counted(overlap.left_out, "person", "people")
        findings.add_note(item, f"Restricted to where the groups overlap: {left_out} left out.")
