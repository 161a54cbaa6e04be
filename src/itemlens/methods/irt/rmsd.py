"""RMSD and MD, as in PISA: how far each group's observed curve lies from the curve that all groups share."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itemlens.data.evidence import PROPORTION, Evidence, Findings
from itemlens.data.group_blocks import Departures
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.methods.base import Feature, Method, Run
from itemlens.methods.latent.consensus_search import ConsensusSearch
from itemlens.methods.latent.departures import shown_cells
from itemlens.methods.latent.evidence import means_or_reason, with_group_blocks
from itemlens.methods.latent.item_test import item_findings
from itemlens.methods.observed_score.delta_plot import NO_P_VALUE
from itemlens.models.booklets import model_notes
from itemlens.models.consensus import DepartureEffects, PairEffects
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import BinaryModel, OrderedModel, ml_spec
from itemlens.models.store import Store
from itemlens.options import option

_SMALL_GROUP = 500


class _Deviations(NamedTuple):
    """(groups, items) each."""

    rmsd: Array
    md: Array


def _deviations(fitted: FittedModel) -> _Deviations:
    """With d the group's observed less the common chance of a category, and means taken over the group's abilities:

    RMSD = sqrt(mean of d^2 over the categories),    MD = mean of (sum of d x points) / the item's top points
    """
    answers = fitted.responses.answers
    point = fitted.fit.point
    cells = len(answers.points)
    counts = np.maximum(point.counts[:, :cells], 0)
    people = answers.by_item(counts, 1)[:, answers.item_of_cell]
    deviation = divide(counts, people) - np.exp(point.table[:, :cells])
    weights = point.densities[:, None] * (people > 1e-12)
    rmsd = np.sqrt(answers.by_item((weights * deviation**2).sum(axis=2), 1) / answers.categories)
    md = answers.by_item((weights * deviation).sum(axis=2) * answers.points, 1) / answers.top_points
    return _Deviations(rmsd, md)


@dataclass(frozen=True, kw_only=True)
class Rmsd(Method):
    name = "rmsd"
    title = "RMSD and MD"
    description = (
        "Each group's observed item curve was compared with the curve common to all groups by the root mean square "
        "deviation and the mean deviation (OECD, 2017)."
    )
    references = ("OECD (2017). PISA 2015 technical report. OECD Publishing.",)
    supports = frozenset({Feature.ORDERED, Feature.DESIGN})

    threshold: float = option(0.12, "The RMSD at which an item is flagged for a group.", 0.001, 1)
    binary: BinaryModel = option("2pl", "The model of binary items.")
    ordered: OrderedModel = option("gpcm", "The model of ordered items.")

    @property
    def anchor_finder(self) -> None:
        return None

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        return store.converged_fit(responses, ml_spec(responses, self.binary, self.ordered), free)

    def _deviations(self, responses: Responses, store: Store) -> _Deviations:
        return store.get(_deviations, store.converged_fit(responses, ml_spec(responses, self.binary, self.ordered)))

    def _flagged(self, responses: Responses, store: Store) -> Array:
        """(groups, items)"""
        return responses.shared & (self._deviations(responses, store).rmsd > self.threshold)

    def _consensus(self, responses: Responses, store: Store) -> DepartureEffects:
        """As in PISA, a flagged item gets parameters of its own in that group."""
        spec = replace(ml_spec(responses, self.binary, self.ordered), consensus=True)
        return store.get(DepartureEffects.under, store.converged_fit(responses, spec, self._flagged(responses, store)))

    def consensus_effects(self, responses: Responses, vouched: frozenset[str], store: Store) -> Effects | None:
        if responses.grouping.comparisons == 1:
            return None
        return PairEffects.against(self._consensus(responses, store).consensus)

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        rmsd, md = self._deviations(responses, run.store)
        effects = self.consensus_effects(responses, frozenset(), run.store)
        effects = effects or Effects.of(self.fit_model(responses, np.zeros_like(anchor), run.store))
        top = responses.answers.top_points
        comparisons = []
        for focal in range(1, len(md)):
            findings = Findings.blank(len(top), NO_P_VALUE)
            se = effects.findings(focal - 1).points_se / top
            findings.set_effect(md[focal] - md[0], se, PROPORTION, responses.design_df)
            # Either group's misfit sets the two apart. Of only two, the larger pulls the common curve to itself.
            findings.statistic[:] = np.maximum(rmsd[0], rmsd[focal])
            findings.flagged[:] = findings.statistic > self.threshold
            findings.extras = {
                "rmsd_reference": rmsd[0],
                "rmsd_focal": rmsd[focal],
                "md_reference": md[0],
                "md_focal": md[focal],
            }
            findings.add_note(
                responses.answered[[0, focal]].min(axis=0) < _SMALL_GROUP, "RMSD runs high in a group this small."
            )
            findings.withdraw(~responses.comparable[focal - 1], "")
            comparisons.append(findings)
        evidence = Evidence(tuple(comparisons), notes=model_notes(responses))
        return evidence if len(comparisons) == 1 else self._with_groups(evidence, responses, run.store)

    def _with_groups(self, evidence: Evidence, responses: Responses, store: Store) -> Evidence:
        """Each group's own deviations, the reference group's too, and the means once the flagged cells are free."""
        apart = self._consensus(responses, store)
        cells = item_findings(apart)
        is_shown = shown_cells(responses)
        rmsd, md = (np.where(is_shown, values, np.nan) for values in self._deviations(responses, store))
        se = np.where(is_shown, [own.points_se for own in cells], np.nan) / responses.answers.top_points
        flagged = rmsd > self.threshold
        size = np.searchsorted([PROPORTION.moderate, PROPORTION.large], np.fmax(rmsd, np.abs(md)), side="right")
        items = len(responses.items)
        no_p = np.full(md.shape, np.nan)
        departures = Departures(
            responses.grouping.labels,
            responses.items,
            effect_scales=(PROPORTION.name,) * items,
            moderate=np.full(items, PROPORTION.moderate),
            effect=md,
            unsigned_effect=rmsd,
            se=se,
            p=no_p,
            q=no_p,
            size=np.where(flagged, size, 0),
            flagged=flagged,
            anchor=responses.shared & ~apart.fit.free,
        )

        omnibus = Findings.blank(items, NO_P_VALUE)
        omnibus.statistic[:] = np.fmax.reduce(rmsd)
        omnibus.flagged[:] = flagged.any(axis=0)
        omnibus.withdraw(~is_shown.any(axis=0), "Fewer than two groups have enough answers.")
        no_rival = np.zeros(len(md), bool)
        found = ConsensusSearch(apart, cells, (departures.anchor,), True, no_rival, is_searched=False)
        means, notes = means_or_reason(found)
        return with_group_blocks(replace(evidence, notes=evidence.notes + notes), omnibus, departures, means, responses)
