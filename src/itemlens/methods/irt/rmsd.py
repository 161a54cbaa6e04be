"""RMSD and MD, as in PISA: how far each group's observed curve lies from the curve that all groups share."""

from dataclasses import dataclass

import numpy as np

from itemlens.data.evidence import PROPORTION, Evidence, Findings
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.methods.base import Feature, Method, Run, bonferroni_across
from itemlens.methods.observed_score.delta_plot import NO_P_VALUE
from itemlens.models.booklets import model_notes
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import BinaryModel, OrderedModel, ml_spec
from itemlens.models.store import Store
from itemlens.options import option

_SMALL_GROUP = 500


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

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        fitted = self.fit_model(responses, np.zeros_like(anchor), run.store)
        answers, point = responses.answers, fitted.fit.point
        cells, top = len(answers.points), answers.top_points
        counts = np.maximum(point.counts[:, :cells], 0)
        people = answers.by_item(counts, 1)[:, answers.item_of_cell]
        deviation = divide(counts, people) - np.exp(point.table[:, :cells])
        weights = point.densities[:, None] * (people > 1e-12)
        rmsd = np.sqrt(answers.by_item((weights * deviation**2).sum(axis=2), 1) / answers.categories)
        md = answers.by_item((weights * deviation).sum(axis=2) * answers.points, 1) / top

        effects, comparisons = Effects.of(fitted), []
        for focal in range(1, len(md)):
            findings = Findings.blank(len(top), NO_P_VALUE)
            se = effects.findings(focal - 1).points_se / top
            findings.set_effect(md[focal] - md[0], se, PROPORTION, responses.design_df)
            # Of two groups, the smaller shows the misfit, since the larger has pulled the common curve to itself.
            findings.statistic[:] = rmsd.max(axis=0) if len(md) == 2 else rmsd[focal]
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
        omnibus = bonferroni_across(tuple(comparisons)) if len(comparisons) > 1 else None
        return Evidence(tuple(comparisons), omnibus, notes=model_notes(responses))
