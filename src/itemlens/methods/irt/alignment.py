"""Alignment: each group is fitted alone, and the groups' scales are chosen to leave few parameters unequal."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import sparse

from itemlens.data.evidence import Evidence, Findings, Table, labelled, stacked
from itemlens.data.responses import POOLED, Responses
from itemlens.engines.arrays import Array
from itemlens.engines.inference import quadratic_test
from itemlens.engines.irt.information.one_step import Estimate
from itemlens.methods.base import Feature, Method, Run
from itemlens.methods.latent.item_test import with_combined_test
from itemlens.models.aligned import ML, Aligned, align
from itemlens.models.booklets import model_notes
from itemlens.models.effects import Effects, uniform_rows
from itemlens.models.fitted import FittedModel
from itemlens.models.parameters import readable, readable_jacobians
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

    fixed: str | None = option(None, "The group whose mean is 0 and whose SD is 1. Default: the largest.")
    epsilon: float = option(0.01, "The constant that smooths the loss at zero.", 1e-4, 1)

    @property
    def anchor_finder(self) -> None:
        return None

    def fit_model(self, responses: Responses, free: Array, store: Store) -> FittedModel:
        return store.converged_fit(responses, ML, free)

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        labels = responses.grouping.labels
        # Against a pooled reference, the fixed group is mostly one of the others.
        is_pooled = labels[0] == POOLED
        aligned = align(run.store, responses, None if is_pooled else self.fixed, self.epsilon)
        estimates = [aligned.item_estimate(item) for item in range(len(responses.items))]
        known = np.zeros((len(labels), len(responses.items)), bool)
        known[aligned.groups] = aligned.estimated
        differences = [_against_reference(aligned, own, known[:, item]) for item, own in enumerate(estimates)]
        effects = Effects(aligned.as_model(run.store), differences)
        reasons = {group: f"{labels[group]} is not aligned: {why}." for group, why in aligned.left_out.items()}

        comparisons = []
        for focal in range(1, len(labels)):
            findings = with_combined_test(effects.findings(focal - 1))
            reason = reasons.get(0) or reasons.get(focal) or _NO_ESTIMATE
            findings.withdraw(~(known[0] & known[focal]) | np.isnan(findings.p), reason)
            comparisons.append(findings)
        return Evidence(
            tuple(comparisons),
            _omnibus(aligned, estimates) if len(comparisons) > 1 else None,
            tables={"aligned_groups": _group_table(aligned), "aligned_parameters": _item_table(aligned, estimates)},
            notes=(*model_notes(responses), *reasons.values()),
        )


def _against_reference(aligned: Aligned, estimate: Estimate, known: Array) -> Estimate:
    """Each focal group's parameters less the reference group's; zero, with no variance, where either is not `known`."""
    contrasts = np.eye(len(known))[1:] - np.eye(len(known))[0]
    contrasts *= (known[1:] & known[0])[:, None]
    size = len(estimate.values) // len(aligned.groups)
    return estimate.mapped(np.kron(contrasts[:, aligned.groups], np.eye(size)))


def _by_group(covariance: Array, groups: int) -> Array:
    """(groups, parameters, parameters): the blocks on the diagonal of one item's covariance."""
    size = len(covariance) // groups
    return np.einsum("gigj->gij", covariance.reshape(groups, size, groups, size))


def _omnibus(aligned: Aligned, estimates: list[Estimate]) -> Findings:
    """That an item has one curve in all groups. Their shifts are one mix of its parameters, so no group is special."""
    findings = Findings.blank(len(estimates))
    groups = len(aligned.groups)
    for item, (estimate, known) in enumerate(zip(estimates, aligned.estimated.T, strict=True)):
        if known.sum() < 2:
            continue
        contrasts = np.diff(np.eye(groups)[known], axis=0)
        precision = np.linalg.pinv(_by_group(estimate.covariance, groups)[known], hermitian=True).sum(axis=0)
        shift = uniform_rows(np.linalg.pinv(precision, hermitian=True))
        for test, rows in ((findings.uniform, shift), (findings.overall, np.eye(shift.shape[1]))):
            found = quadratic_test(*estimate.mapped(np.kron(contrasts, rows)), aligned.responses.design_df)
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
    groups = len(aligned.groups)
    by_item = [_by_group(own.sampling_covariance, groups) for own in estimates]
    tables = []
    for row, group in enumerate(aligned.groups):
        covariance = sparse.block_diag([blocks[row] for blocks in by_item], format="csr")
        jacobians = readable_jacobians(items, aligned.parameters[row], responses.factors)
        kept = aligned.estimated[row]
        table: Table = {"item": list(compress(responses.items, kept))}
        for name, values in readable(items, aligned.parameters[row], responses.factors).items():
            variances = np.bincount(items.item_of, jacobians[name] * (covariance @ jacobians[name]))
            table[name] = values[kept]
            table[f"{name}_se"] = np.where(np.isnan(values), np.nan, np.sqrt(np.maximum(variances, 0)))[kept]
        tables.append(labelled(table, group=responses.grouping.labels[group]))
    return stacked(tables)
