"""The scales of a test, and for each the model or the table from which its curves and consequences are read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from itemlens.analysis.decisions import Row
from itemlens.analysis.outcomes import MethodOutcome
from itemlens.analysis.score_table import ScoreTable
from itemlens.data.evidence import SIZES
from itemlens.data.responses import Grouping, Responses
from itemlens.engines.arrays import Array
from itemlens.errors import FitError
from itemlens.methods.base import Method, common_anchor
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.gross_dif import gross_dif
from itemlens.models.store import Store


def exposure_of(responses: Responses) -> Array:
    """(items,) the share of people who are given each item, so that totals are those of an average booklet."""
    if responses.forms is not None:
        people = np.bincount(responses.forms.codes, minlength=len(responses.forms.items))
        return people @ responses.forms.items / responses.people
    given = responses.answered.sum(axis=0) / responses.people
    return given if given.mean() < 0.5 else np.ones_like(given)


@dataclass(frozen=True, eq=False)
class ScaleView:
    """One scale's items in one contrast, after a method has decided on them. Masks are (comparisons, items)."""

    responses: Responses
    method: Method
    flagged: Array
    sizeable: Array
    """Flagged, and more than negligible."""
    anchor: Array
    has_anchors: bool
    anchors_given: bool
    store: Store
    vouched: frozenset[str] = frozenset()

    @cached_property
    def fitted(self) -> FittedModel | None:
        """The model with the anchors tied to the reference or, for a method without anchors, all but the flagged
        items. None where people are matched on what is observed, or no model can be fitted."""
        responses = self.responses
        if self.method.matches_on_score or responses.ability is not None:
            return None
        free = ~self.anchor if self.has_anchors else self.flagged | self.store.get(gross_dif, responses)
        try:
            return self.method.fit_model(responses, free & responses.comparable, self.store)
        except FitError:
            return None

    @cached_property
    def effects(self) -> Effects | None:
        """From which curves and consequences are read."""
        with suppress(FitError):
            if effects := self.method.consensus_effects(self.responses, self.vouched, self.store):
                return effects
        return None if self.fitted is None else Effects.of(self.fitted)

    @cached_property
    def _matching(self) -> Array:
        """The items of the matching score: the anchors that are not flagged or, failing those, the next best.

        In a large sample a search can reject most items over trifles, and leave a score too short to match on. So
        where it kept fewer than half, all items whose DIF is negligible count.
        """
        comparable = self.responses.comparable
        fair = self.anchor & ~self.flagged
        if not self.anchors_given:
            is_minority = 2 * fair.sum(axis=1, keepdims=True) < comparable.sum(axis=1, keepdims=True)
            fair = fair | (is_minority & ~self.sizeable)
        matching = comparable
        for better in (self.anchor, fair):
            matching = np.where((comparable & better).sum(axis=1, keepdims=True) >= 2, comparable & better, matching)
        return matching

    @cached_property
    def _tabled(self) -> Responses:
        """As a table needs them: with one score, and a quantity split at its mean."""
        responses = self.responses
        grouping = responses.grouping
        if len(responses.factors) > 1:
            responses = replace(responses, loads=np.ones((len(responses.items), 1), bool), factors=("score",))
        if grouping.values is not None:
            responses = replace(responses, groupings=(Grouping(grouping.name, grouping.labels, grouping.codes),))
        return responses

    @cached_property
    def table(self) -> ScoreTable:
        """Of all groups together."""
        return ScoreTable.of(self.store, self._tabled, common_anchor(self._matching))

    def table_of_totals(self) -> ScoreTable:
        """As `table`, but never by a given ability."""
        if self.responses.ability is None:
            return self.table
        return ScoreTable.of(self.store, self._tabled.without_ability(), common_anchor(self._matching))

    def pair_table(self, comparison: int) -> ScoreTable:
        """Of the reference and one focal group, on the items that can be compared between them."""
        kept = self.responses.comparable[comparison]
        if not kept.any():
            raise FitError("No item was answered by both groups.")
        pair = self.store.get(Responses.pair, self._tabled, comparison)
        return self.table if pair is self._tabled else ScoreTable.of(self.store, pair, self._matching[comparison, kept])


def scale_views(outcome: MethodOutcome, scale_items: set[str]) -> Iterator[ScaleView]:
    """One for each contrast that holds an item of the scale."""
    flagged = [row for row in outcome.pairwise if row.flagged]
    sizeable = [row for row in flagged if row.size != SIZES[0]]
    for contrast in outcome.contrasts:
        kept = np.array([item in scale_items for item in contrast.responses.items], bool)
        if kept.any():
            responses = contrast.store.get(Responses.select, contrast.responses, kept)
            yield ScaleView(
                responses,
                outcome.method,
                flagged=_mask(responses, flagged),
                sizeable=_mask(responses, sizeable),
                anchor=(contrast.alone or contrast.anchors).mask[:, kept],
                has_anchors=contrast.anchors.ending not in ("all items", "unused"),
                anchors_given=contrast.anchors.ending == "given",
                store=contrast.store,
                vouched=contrast.vouched,
            )


def _mask(responses: Responses, rows: list[Row]) -> Array:
    """(comparisons, items) true where one of the rows is."""
    places = {(row.focal, row.item) for row in rows}
    focals = responses.grouping.labels[1:]
    return np.array([[(focal, item) in places for item in responses.items] for focal in focals], bool)
