"""What the two random-forest methods share: the prediction task, and sizes from the latent model."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from itemlens import limits
from itemlens.data.blocks import Blocks, Importance
from itemlens.data.evidence import ALL_GROUPS, Evidence, Findings, Table
from itemlens.data.ordering import label_codes
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.methods.base import Feature, Method, PairwiseMethod, Run
from itemlens.methods.latent.method import Latent
from itemlens.models.fitted import FittedModel
from itemlens.models.store import Store
from itemlens.options import option

_FEWEST_TO_GROW = 10
_MOST_CELLS = 200_000_000


def target_of(responses: Responses) -> tuple[Array, bool]:
    """What the forest predicts, and whether that is a class."""
    values = responses.grouping.values
    return (label_codes(responses), True) if values is None else (values, False)


def focal_of(responses: Responses) -> str:
    """The comparison that one forest stands for."""
    grouping = responses.grouping
    return grouping.labels[1] if grouping.comparisons == 1 else ALL_GROUPS


def evidence_with(findings: Findings, importance: Importance) -> Evidence:
    table: Table = {
        "predictor": importance.predictors,
        "kind": importance.kinds,
        "measure": [importance.measure] * len(importance.predictors),
        "importance": importance.values,
        "low": importance.low,
        "high": importance.high,
    }
    return Evidence((findings,), tables={"importance": table}, blocks=Blocks(importances=(importance,)))


@dataclass(frozen=True, kw_only=True)
class ForestMethod(PairwiseMethod):
    supports = frozenset({Feature.ORDERED, Feature.CONTINUOUS, Feature.FACTORS})
    fewest_people: ClassVar[int] = 30

    trees: int = option(500, "Trees in the forest.", 10, 100_000)

    @property
    def anchor_finder(self) -> Method:
        return Latent()

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        return Latent().fit_model(responses, free, store)

    @abstractmethod
    def _grown(self, responses: Responses, anchor: Array, findings: Findings, run: Run) -> Evidence:
        """Fill in the findings' test. `anchor` is (comparisons, items)."""

    def _evidence(self, responses: Responses, anchor: Array, findings: Findings, run: Run) -> Evidence:
        cells = responses.people * len(responses.answers.points)
        limits.require_at_most(
            cells, _MOST_CELLS, f"People x answer categories for {self.name}", "Analyse a random sample."
        )
        if responses.grouping.sizes.min() >= _FEWEST_TO_GROW:
            return self._grown(responses, anchor, findings, run)
        findings.flagged[:] = False
        findings.add_note(slice(None), "A group this small cannot be learnt.")
        return Evidence((findings,))

    def compare(self, pair: Responses, anchor: Array, run: Run) -> Evidence:
        # An importance has no direction and no unit, so those come from the latent model.
        sized = Latent().test(pair, anchor[None], run).comparisons[0]
        kept = ("effect", "scale", "se", "ci_low", "ci_high", "unsigned", "pattern", "note", "referred_with")
        findings = replace(Findings.blank(len(anchor)), **{name: getattr(sized, name).copy() for name in kept})
        return self._evidence(pair, anchor[None], findings, run)

    def across(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        return self._evidence(responses, anchor & responses.comparable, Findings.blank(len(anchor)), run)
