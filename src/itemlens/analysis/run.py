"""Run the chosen methods on each grouping variable, and decide on each item."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from itemlens.analysis.anchors import Anchors, search
from itemlens.analysis.choosing import DEFAULTS, choose, for_joint, parse_methods
from itemlens.analysis.decisions import Row, decide, fill
from itemlens.analysis.few_clusters import allow_for_few_clusters
from itemlens.analysis.outcomes import Analysis, Contrast, MethodOutcome, VariableOutcome
from itemlens.analysis.recognition import with_recognised_scales
from itemlens.analysis.screening import Screening, screen, why_not_comparable
from itemlens.data.background import Background
from itemlens.data.evidence import ALL_GROUPS, Evidence, Findings
from itemlens.data.responses import FEWEST_TO_SHOW, Responses
from itemlens.engines.arrays import Array
from itemlens.errors import FitError, InputError, listing
from itemlens.io.read import item_names
from itemlens.methods.base import Feature, Method, Run
from itemlens.methods.joint.held_equal import with_others_as_covariates
from itemlens.methods.latent.method import Latent
from itemlens.models.bank_checks import check_bank
from itemlens.models.store import Store
from itemlens.parallel import announce
from itemlens.settings import Settings


def _views(whole: Responses, usable_items: Array) -> list[Responses]:
    usable = whole.select(usable_items)
    pooled = range(len(whole.grouping.labels)) if whole.grouping.pooled else ()
    return [*map(usable.against_the_rest, pooled), usable]


@dataclass(frozen=True, eq=False)
class _Task:
    """One grouping variable, ready for methods."""

    whole: Responses
    screening: Screening
    settings: Settings
    given: Array | None
    run: Run

    def views(self) -> list[Responses]:
        """The responses that methods see: one set or, with a pooled reference, each group's and then all."""
        return self.run.store.get(_views, self.whole, self.screening.usable)

    def anchors(self, method: Method, responses: Responses) -> Anchors:
        finder = method.anchor_finder
        comparable = responses.comparable
        usable = self.screening.usable
        if responses.ability is not None:
            return Anchors(comparable, "ability")
        if self.given is not None and finder is not None:
            return Anchors(comparable & self.given[usable], "given")
        if finder is None or not self.settings.purify:
            return Anchors(comparable, "all items" if finder else "unused")
        excluded = self.screening.against[usable] & (not finder.models_direction)
        return self.run.store.get(search, finder, responses, self.run, excluded)

    def contrast(self, method: Method, responses: Responses) -> Contrast:
        if responses.ability is not None and Feature.ABILITY not in method.supports:
            responses = self.run.store.get(Responses.without_ability, responses)
        if self.run.background and self.run.is_joint and method.adjusts and not method.sees_background:
            responses = self.run.store.get(with_others_as_covariates, responses, self.run.background.everyone)
        if responses.ability is None and len(responses.items) < 2:
            raise FitError("With fewer than two items that vary there is nothing to match people on. Give --ability.")
        anchors = self.anchors(method, responses)
        if not anchors.mask.any() and not anchors.by_group:
            raise FitError("No anchor item varies and was answered by both groups.")
        evidence = method.test(responses, anchors.mask, self.run)
        return Contrast(
            responses, anchors, evidence, self.run.store, self.run.vouched, self._anchors_alone(method, responses)
        )

    def _anchors_alone(self, method: Method, responses: Responses) -> Anchors | None:
        is_joint = (self.run.is_joint or method.is_always_joint) and self.run.background is not None
        if not (is_joint and isinstance(method, Latent)):
            return None
        try:
            return replace(self, run=replace(self.run, is_joint=False)).anchors(Latent(curves=method.curves), responses)
        except FitError:
            return None

    def outcome(self, method: Method, label: str) -> MethodOutcome:
        announce(f"Running {method.name}")
        contrasts = []
        failure = None
        for view in self.views():
            try:
                contrasts.append(self.contrast(method, view))
            except FitError as error:
                failure = str(error)
                blank = tuple(Findings.blank(len(view.items), failure) for _ in view.comparable)
                evidence = Evidence(blank, blank[0] if len(blank) > 1 else None)
                contrasts.append(
                    Contrast(view, Anchors(np.zeros_like(view.comparable), "unused"), evidence, self.run.store)
                )
        rows = self._rows(label, contrasts)
        decide(rows, self.settings.adjust, self.settings.alpha, method.fewest_people)
        of_all_groups = contrasts.pop().evidence if self.whole.grouping.pooled else None
        return MethodOutcome(method, label, tuple(contrasts), tuple(rows), failure, of_all_groups)

    def _rows(self, label: str, contrasts: Sequence[Contrast]) -> list[Row]:
        rows = []
        for contrast in contrasts[:-1] if self.whole.grouping.pooled else contrasts:
            for comparison, findings in enumerate(contrast.evidence.comparisons):
                rows += self._comparison_rows(label, contrast, comparison, findings)
        if contrasts[-1].evidence.omnibus is not None:
            rows += self._comparison_rows(label, contrasts[-1], None, contrasts[-1].evidence.omnibus)
        return rows

    def _comparison_rows(self, label: str, contrast: Contrast, comparison: int | None, findings: Findings) -> list[Row]:
        responses = contrast.responses
        screening = self.screening
        anchors = contrast.anchors
        grouping = responses.grouping
        chosen = slice(None) if comparison is None else [comparison]
        focal = ALL_GROUPS if comparison is None else grouping.labels[comparison + 1]
        comparable = (responses.shared if comparison is None else responses.comparable[chosen]).max(axis=0)
        is_anchor = anchors.mask[chosen].min(axis=0) & (anchors.ending not in ("ability", "unused"))
        whole = self.whole.grouping
        in_focal = np.arange(len(whole.labels)) > 0 if comparison is None else np.array(whole.labels) == focal
        in_reference = ~in_focal if whole.pooled else np.arange(len(whole.labels)) == 0
        people = np.array([self.whole.answered[side].sum(axis=0) for side in (in_reference, in_focal)])
        rows = [
            Row(name, grouping.name, grouping.labels[0], focal, label, n_reference=n_reference, n_focal=n_focal)
            for name, n_reference, n_focal in zip(self.whole.items, *people.tolist(), strict=True)
        ]
        for row in compress(rows, ~screening.usable):
            row.note = screening.reasons[row.item]
        usable = list(compress(rows, screening.usable.tolist()))
        for item in np.flatnonzero(~comparable).tolist():
            usable[item].note = why_not_comparable(responses, comparison, item)
        tested = list(compress(usable, comparable.tolist()))
        fill(tested, findings, np.flatnonzero(comparable), responses.point)
        shares = responses.effective_shares[[0, -1 if comparison is None else comparison + 1], None]
        effective = (people[:, screening.usable] * shares).min(axis=0) + 1e-6
        absent = _absent_categories(responses, comparison)
        for row, count, anchor in zip(
            tested, effective[comparable].tolist(), is_anchor[comparable].tolist(), strict=True
        ):
            row.effective_people = count
            row.anchor = anchor
            if not row.testable and not row.note:
                row.note = "The method gave no result for this item."
            row.add_note(absent.get(row.item))
            row.add_note(screening.remarks.get(row.item))
        allow_for_few_clusters(
            tested, responses, range(len(grouping.labels)) if comparison is None else (0, comparison + 1)
        )
        return rows


def _absent_categories(responses: Responses, comparison: int | None) -> dict[str, str]:
    """By item, a remark on the categories that only one of the two groups chose."""
    if comparison is None:
        return {}
    answers = responses.answers
    groups = [0, comparison + 1]
    worth = responses.worth
    remarks = {}
    counts = responses.group_counts[groups]
    is_shown = (answers.categories > 2) & (responses.answered[groups].min(axis=0) >= FEWEST_TO_SHOW)
    is_absent = (counts == 0) & counts.any(axis=0) & is_shown[answers.item_of_cell]
    for item in set(answers.item_of_cell[is_absent.any(axis=0)].tolist()):
        cells = answers.cells_of(item)
        values = np.array([f"{value:g}" for value in worth[cells]])
        remarks[responses.items[item]] = " ".join(
            f"Nobody in {responses.grouping.labels[group]} chose {listing(values[own])}; nothing is merged."
            for group, own in zip(groups, is_absent[:, cells], strict=True)
            if own.any()
        )
    return remarks


def _variable(task: _Task, methods: list[Method], notes: list[str]) -> VariableOutcome:
    names = [method.name for method in methods]
    outcomes = [task.outcome(m, m.name if names.count(m.name) == 1 else m.spec()) for m in methods]
    first = outcomes[0]
    stand_in = first.method.fallback
    if first.failure and stand_in and not any(row.testable for row in first.rows):
        try:
            choose([stand_in], replace(task.whole, covariates=None))
        except InputError:
            pass  # nothing else supports these data, so the rows stay "not testable" with the reason
        else:
            ran = [outcome for outcome in outcomes if outcome.method.name == stand_in.name]
            deciding = ran[0] if ran else task.outcome(stand_in, stand_in.name)
            outcomes = [deciding, *(outcome for outcome in outcomes if outcome is not deciding)]
            notes = [*notes, f"{deciding.label} decides, because {first.label} could not be fitted. {first.failure}"]
            if task.run.is_joint or task.whole.covariates is not None:
                notes.append(f"{deciding.label} holds no other variable equal.")
    return VariableOutcome(task.whole, tuple(outcomes), (*task.screening.notes, *notes), task.settings)


def compare_groups(view: Responses, method: Method, analysis: Analysis) -> Contrast:
    """One method on other groups of an analysis's people, under its settings."""
    settings = analysis.settings
    given = item_names(view).mask(settings.anchor, "--anchor") if settings.anchor else None
    run = Run(np.random.SeedSequence(settings.seed), analysis.store, settings.alpha, anchors_given=given is not None)
    task = _Task(view, screen(view), settings, given, run)
    return task.contrast(method, task.views()[-1])


def _may_split(methods: list[Method], responses: Responses) -> bool:
    can_all = all(Feature.FACTORS in method.supports for method in methods)
    return methods[0].recognises_scales and can_all and responses.ability is None and responses.bank is None


def refuse_misread_bank(responses: Responses, asked: list[Method]) -> None:
    if asked and not responses.groupings:
        raise InputError("--method chooses how groups are compared. Name them with --group, or leave it out.")
    try:
        check_bank(responses)
    except FitError as error:
        raise InputError(f"{error} Check --items and --bank.") from None


def analyse(responses: Responses, settings: Settings, seed: np.random.SeedSequence | None = None) -> Analysis:
    if not (responses.groupings or responses.bank):
        raise InputError("No grouping column is named. Add --group COLUMN, or --continuous COLUMN for a quantity.")
    if settings.cut_score is not None:
        check_cut_score(responses, settings.cut_score)
    asked = parse_methods(settings.method)
    if settings.joint and not asked and responses.ability is not None:  # which latent does not take, nor mh --joint
        asked = parse_methods(["logistic"])
    given = item_names(responses).mask(settings.anchor, "--anchor") if settings.anchor else None
    if not settings.factors and _may_split(asked or parse_methods(DEFAULTS), responses):
        responses = with_recognised_scales(responses)
    vouched = compress(responses.items, given) if given is not None else () if settings.purify else responses.items
    run = Run(
        seed or np.random.SeedSequence(settings.seed),
        Store(),
        settings.alpha,
        anchors_given=given is not None,
        adjust=settings.adjust,
        vouched=frozenset(vouched),
    )
    if responses.bank:
        refuse_misread_bank(responses, asked)
    views = [responses.grouped_by(grouping) for grouping in responses.groupings]
    choices = [choose(asked, view) for view in views]
    if settings.joint:
        choices = [for_joint(responses, *chosen) for chosen in choices]
    tasks = [_Task(view, screen(view), settings, given, run) for view in views]
    background = Background(responses, tuple(task.views()[-1] for task in tasks), run.vouched or None)
    run = replace(run, background=background, is_joint=settings.joint)
    tasks = [replace(task, run=run) for task in tasks]
    variables = [_variable(task, *chosen) for task, chosen in zip(tasks, choices, strict=True)]
    return Analysis(responses, settings, tuple(variables), run.store, run, partial(_retest, tasks))


def _retest(tasks: list[_Task], method: Method, is_joint: bool) -> list[MethodOutcome]:
    return [replace(task, run=replace(task.run, is_joint=is_joint)).outcome(method, method.name) for task in tasks]


def check_cut_score(responses: Responses, cut: float) -> None:
    if responses.forms is not None or responses.answers.is_sparse:
        raise InputError("--cut-score is a total over all items, but people took different items. Analyse one form.")
    lowest = responses.lowest.sum()
    highest = lowest + responses.point * responses.answers.top_points.sum()
    if not lowest < cut <= highest:
        raise InputError(
            f"--cut-score is {cut:g}, but totals run from {lowest:g} to {highest:g}. Give a total in that range."
        )
