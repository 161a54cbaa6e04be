"""Alignment: each group is fitted alone, and the groups' scales are chosen to leave few parameters unequal."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import sparse

from itemlens.data.evidence import Evidence, Findings, Table, labelled, stacked
from itemlens.data.responses import POOLED, Responses
from itemlens.engines.arrays import Array
from itemlens.engines.inference import quadratic_test
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.methods.base import Feature, Method, Run
from itemlens.methods.irt.aligned_groups import AlignedDepartures, aligned_means, by_group, precisions_of, shift_row
from itemlens.methods.latent.departures import departures_of
from itemlens.methods.latent.evidence import with_group_blocks
from itemlens.methods.latent.item_test import item_findings, with_combined_test
from itemlens.models.aligned import ML, Aligned, align
from itemlens.models.booklets import model_notes
from itemlens.models.consensus import Consensus, PairEffects
from itemlens.models.effects import Effects
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import readable, readable_jacobians
from itemlens.models.spec import PLAIN
from itemlens.models.store import Store
from itemlens.options import option

_NO_ESTIMATE = "One group's own fit has no finite slope for this item: its answers do not vary, or the others fix them."


@dataclass(frozen=True, kw_only=True)
class Alignment(Method):
    name = "alignment"
    title = "Alignment"
    description = (
        "A two-parameter or graded model was fitted in each group, and the groups' means and SDs were chosen by "
        "alignment (Asparouhov & Muthén, 2014) of the intercepts and log slopes. Each item's aligned parameters were "
        "compared by Wald tests that allow for the error of the alignment."
    )
    references = (
        "Asparouhov, T., & Muthén, B. (2014). Multiple-group factor analysis alignment. Structural Equation Modeling, "
        "21, 495-508.",
    )
    supports = frozenset({Feature.ORDERED, Feature.DESIGN})
    models_direction = True
    reports_invariance = True

    fixed: str | None = option(
        None, "The group whose mean is 0 and whose SD is 1. Default: the largest, or a central one."
    )
    epsilon: float = option(0.01, "The constant that smooths the loss at zero.", 1e-4, 1)

    @property
    def anchor_finder(self) -> None:
        return None

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        return store.converged_fit(responses, ML, free)

    def _aligned(self, responses: Responses, store: Store) -> tuple[Aligned, AlignedDepartures]:
        # Against a pooled reference, the fixed group is mostly one of the others.
        fixed = None if responses.grouping.labels[0] == POOLED else self.fixed
        return store.get(_aligned, store, responses, fixed, self.epsilon)

    def consensus_effects(self, responses: Responses, vouched: frozenset[str], store: Store) -> Effects | None:
        """From one model of all groups, in which those that agree on an item share its curve."""
        if responses.grouping.comparisons == 1:
            return None
        apart = self._aligned(responses, store)[1]
        fitted = store.converged_fit(responses, replace(PLAIN, consensus=True), apart.comparable & ~apart.agreeing)
        return PairEffects.against(store.get(Consensus, fitted))

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        labels = responses.grouping.labels
        aligned, apart = self._aligned(responses, run.store)
        estimates = apart.estimates
        known = aligned.known
        effects = Effects(apart.fitted, [*map(_against_reference, estimates, known.T)])
        reasons = {group: f"{labels[group]} is not aligned: {why}." for group, why in aligned.left_out.items()}

        comparisons = item_findings(effects)
        for focal, findings in enumerate(comparisons, 1):
            reason = reasons.get(0) or reasons.get(focal) or _NO_ESTIMATE
            findings.withdraw(~(known[0] & known[focal]) | np.isnan(findings.p), reason)
        evidence = Evidence(
            comparisons,
            tables={"aligned_groups": _group_table(aligned), "aligned_parameters": _item_table(aligned, estimates)},
            notes=(*model_notes(responses), *reasons.values(), *_drift_notes(aligned)),
        )
        if len(labels) == 2:
            return evidence

        cells = item_findings(apart)
        for findings, comparable in zip(cells, apart.comparable, strict=True):
            findings.p[~comparable] = findings.effect[~comparable] = np.nan
        departures = departures_of(responses, cells, apart.agreeing, run.adjust, run.alpha)
        means = aligned_means(aligned, run.store.fit(responses, PLAIN))
        return with_group_blocks(evidence, _omnibus(apart), departures, (means,), responses)


def _aligned(
    store: Store, responses: Responses, fixed: str | None, epsilon: float
) -> tuple[Aligned, AlignedDepartures]:
    aligned = align(store, responses, fixed, epsilon)
    fitted = aligned.as_model(store)
    estimates = [aligned.item_estimate(item) for item in range(len(responses.items))]
    return aligned, AlignedDepartures(fitted, estimates, Consensus(fitted), aligned.known)


def _drift_notes(aligned: Aligned) -> tuple[str, ...]:
    if not aligned.is_adrift:
        return ()
    fixed = aligned.responses.grouping.labels[aligned.groups[aligned.fixed]]
    return (
        f"The other groups are drawn about {aligned.drift:.2f} SD from the fixed group, {fixed}, which biases its "
        "mean. Fix a group nearer to the average, or use latent.",
    )


def _against_reference(estimate: Estimate, known: Array) -> Estimate:
    """Each focal group's parameters less the reference group's; zero, with no variance, where either is not `known`."""
    contrasts = np.eye(len(known))[1:] - np.eye(len(known))[0]
    contrasts *= (known[1:] & known[0])[:, None]
    return estimate.mapped(np.kron(contrasts, np.eye(len(estimate.values) // len(known))))


def _omnibus(apart: AlignedDepartures) -> Findings:
    """That an item has one curve in all groups."""
    findings = Findings.blank(len(apart.estimates))
    for item, (estimate, known) in enumerate(zip(apart.estimates, apart.known.T, strict=True)):
        if known.sum() < 2:
            continue
        contrasts = np.diff(np.eye(len(known))[known], axis=0)
        shift = shift_row(precisions_of(estimate, known))
        for test, rows in ((findings.uniform, shift), (findings.overall, np.eye(shift.shape[1]))):
            found = quadratic_test(*estimate.mapped(np.kron(contrasts, rows)), apart.responses.design_df)
            test.statistic[item], test.df[item], test.p[item] = found
    findings = with_combined_test(findings)
    findings.withdraw(np.isnan(findings.p), _NO_ESTIMATE)
    return findings


def _group_table(aligned: Aligned) -> Table:
    """On the fixed group's scale, as alignment is usually reported."""
    mean_se, sd_se = np.split(np.sqrt(np.maximum(np.diag(aligned.moment_covariance), 0)), 2)
    is_fixed = np.arange(len(aligned.groups)) == aligned.fixed
    return {
        "group": [aligned.responses.grouping.labels[group] for group in aligned.groups],
        "fixed": is_fixed,
        "mean": aligned.means,
        "mean_se": np.where(is_fixed, np.nan, mean_se),
        "sd": aligned.sds,
        "sd_se": np.where(is_fixed, np.nan, sd_se),
    }


def _item_table(aligned: Aligned, estimates: list[Estimate]) -> Table:
    responses = aligned.responses
    items = aligned.items
    by_item = [by_group(own.sampling_covariance, len(responses.grouping.labels)) for own in estimates]
    tables = []
    for row, group in enumerate(aligned.groups):
        covariance = sparse.block_diag([blocks[group] for blocks in by_item], format="csr")
        jacobians = readable_jacobians(items, aligned.parameters[row], responses.factors)
        kept = aligned.estimated[row]
        table: Table = {"item": list(compress(responses.items, kept))}
        for name, values in readable(items, aligned.parameters[row], responses.factors).items():
            variances = np.bincount(items.item_of, jacobians[name] * (covariance @ jacobians[name]))
            table[name] = values[kept]
            table[f"{name}_se"] = np.where(np.isnan(values), np.nan, np.sqrt(np.maximum(variances, 0)))[kept]
        tables.append(labelled(table, group=responses.grouping.labels[group]))
    return stacked(tables)
