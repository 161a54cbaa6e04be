"""Moderated nonlinear factor analysis, with given anchors or the lasso.

    logit P = (c0 + x'c) + (a0 + x'a) theta,    theta ~ N(x'g, exp(x'h))

The parameters and the path are this model's. Its lines and normal curve are too stiff to test in, since guessing or a
curved trend in ability would pass for DIF. So each item is tested in the default's model, on this one's anchors.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from itemlens.data.blocks import LassoPath, PathEffect
from itemlens.data.evidence import Evidence, Table, labelled, stacked
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.mnlfa.information import standard_errors
from itemlens.engines.mnlfa.lasso import Lasso, Step
from itemlens.engines.mnlfa.maximise import maximise
from itemlens.engines.mnlfa.model import Point
from itemlens.errors import InputError
from itemlens.methods.base import Method, Run
from itemlens.methods.joint.build import classical_model
from itemlens.methods.joint.held_equal import JointFit, Scale, background_of, is_first_view, joint_evidence, scales_for
from itemlens.methods.joint.moderators import Term
from itemlens.methods.latent.method import Latent
from itemlens.models.store import Store
from itemlens.options import option
from itemlens.parallel import announce

_EXACT = 1e-6
_HOPELESS = 10
"""The path stops once its BIC is above the lowest by the price of this many effects."""
_PARAMETERS = ("intercept", "slope")


class _Result(NamedTuple):
    tests: JointFit
    parameters: Table
    path: LassoPath | None = None


def _covariates(scale: Scale) -> list[str]:
    moderators = scale.moderators
    return [moderators.label_of(column) for column in np.flatnonzero(moderators.part != Term.CURVED).tolist()]


def _parameter_table(scale: Scale, point: Point, free: Array, units: Array, se: Array) -> Table:
    """`units` are what each covariate was divided by, and `se` is for the whole vector."""
    moderated = point.moderated
    table = moderated.model.table
    items = moderated.model.items
    names = scale.responses.items
    covariates = _covariates(scale)
    rows: list[tuple[str | None, str, str | None, int, float]] = []
    for block, parameter in (("intercepts", "intercept"), ("slopes", "slope"), ("shapes", "log_gap_{}")):
        for local, position in zip(table[block].local, table.positions(block)[0], strict=True):
            rows.append((names[items.item_of[local]], parameter.format(items.argument_of[local]), None, position, 1))
    for item, effect in zip(*np.nonzero(free.T), strict=True):
        moved, column = divmod(effect, len(covariates))
        position = moderated.effects[effect, item]
        rows.append((names[item], _PARAMETERS[moved], covariates[column], position, units[column]))
    for parameter, span in zip(("mean", "log_variance"), moderated.spans, strict=False):
        rows += [(None, parameter, name, span.start + k, units[k]) for k, name in enumerate(covariates)]
    item_names, parameters, moderators, positions, divisors = map(list, zip(*rows, strict=True))
    return {
        "variable": [None] * len(rows),
        "scale": [scale.name] * len(rows),
        "item": item_names,
        "parameter": parameters,
        "covariate": moderators,
        "estimate": point.vector[positions] / divisors,
        "se": se[positions] / divisors,
    }


def _on_anchors(store: Store, scale: Scale) -> _Result:
    """The user's or, failing those, the ones that the joint search finds."""
    tests = store.get(JointFit.of, store, scale, scale.given)
    columns = scale.moderators.as_given()
    units = columns.std(axis=0)
    anchor = tests.anchored.anchor[scale.moderators.part != Term.CURVED]
    if scale.anchors is not None:
        anchor = np.tile(np.isin(scale.responses.items, list(scale.anchors)), (len(anchor), 1))
    free = ~np.vstack([anchor, anchor])
    point = maximise(classical_model(store, scale.responses, scale.spec, divide(columns, units)), free, _EXACT)
    se = standard_errors(point, free)
    return _Result(tests, _parameter_table(scale, point, free, units, se))


def _walk(lasso: Lasso, count: int, is_anchored: bool) -> list[Step]:
    """Until the BIC is past hope or, with no given anchors, a covariate would move most of the items."""
    price = np.log(len(lasso.start.moderated.codes))
    steps: list[Step] = []
    for step in lasso.path(count):
        announce("Following the lasso's path", len(steps), count)
        is_moved = np.logical_or(*np.split(step.point.effects != 0, 2))
        if steps and not is_anchored and 2 * is_moved.sum(axis=1).max() > is_moved.shape[1]:
            break
        steps.append(step)
        if step.bic > min(own.bic for own in steps) + _HOPELESS * price:
            break
    return steps


def _path(scale: Scale, steps: list[Step], chosen: int) -> LassoPath:
    covariates = _covariates(scale)
    values = np.array([step.point.effects for step in steps])
    effects = []
    for item, effect in zip(*np.nonzero(values.any(axis=0).T), strict=True):
        moved, column = divmod(effect, len(covariates))
        name = scale.responses.items[item]
        effects.append(PathEffect(name, _PARAMETERS[moved], covariates[column], values[:, effect, item]))
    tau, bic = np.array([(step.tau, step.bic) for step in steps]).T
    return LassoPath(scale.name, tau, bic, chosen, tuple(effects))


def _by_lasso(store: Store, scale: Scale, count: int, tau: float | None) -> _Result:
    columns = scale.moderators.straight
    standard = divide(columns - columns.mean(axis=0), columns.std(axis=0, ddof=1))
    start = classical_model(store, scale.responses, scale.spec, standard)
    may_differ = ~np.isin(scale.responses.items, list(scale.anchors or ()))
    lasso = Lasso.of(start, np.tile(may_differ, (len(start.effects), 1)))
    if tau is None:
        steps = _walk(lasso, count, is_anchored=scale.anchors is not None)
    else:
        steps = [lasso.step(lasso.start, tau, tolerance=_EXACT)]
    chosen = int(np.argmin([step.bic for step in steps]))
    free = steps[chosen].point.effects != 0
    given = np.zeros_like(scale.given)
    given[scale.moderators.part != Term.CURVED] = ~np.logical_or(*np.split(free, 2))
    tests = store.get(JointFit.of, store, scale, given if scale.anchors is None else scale.given)

    # A refit's own standard errors would ignore the selection, so none are given.
    units = np.ones(columns.shape[1])
    no_errors = np.full(len(start.vector), np.nan)
    parameters = _parameter_table(scale, maximise(steps[chosen].refit, free, _EXACT), free, units, no_errors)
    parameters["penalised"] = _parameter_table(scale, steps[chosen].point, free, units, no_errors)["estimate"]
    return _Result(tests, parameters, _path(scale, steps, chosen))


def _path_table(path: LassoPath) -> Table:
    steps = {"tau": path.tau, "bic": path.bic, "chosen": np.arange(len(path.tau)) == path.chosen}
    by_effect = [
        labelled(steps | {"estimate": own.values}, item=own.item, parameter=own.parameter, covariate=own.covariate)
        for own in path.effects
    ]
    return labelled(stacked(by_effect or [steps]), variable=None, scale=path.scale)


@dataclass(frozen=True, kw_only=True)
class Mnlfa(Latent):
    name = "mnlfa"
    title = "Moderated nonlinear factor analysis"
    description = (
        "Item intercepts and slopes, and the mean and variance of ability, were regressed on all background variables "
        "(Bauer, 2017). Without given anchors, effects were selected by the lasso (Belzak & Bauer, 2020), with the "
        "penalty of lowest BIC. Each item was then tested by a decorrelated score test, which allows for the selection."
    )
    references = (
        "Bauer, D. J. (2017). A more general model for testing measurement invariance and differential item "
        "functioning. Psychological Methods, 22, 507-526.",
        "Belzak, W. C. M., & Bauer, D. J. (2020). Improving the assessment of measurement invariance: Using "
        "regularization to select anchor items and identify differential item functioning. Psychological Methods, 25, "
        "673-690.",
    )
    is_always_joint = True

    penalty: Literal["lasso", "none"] | None = option(None, "Default: none with --anchor, and otherwise lasso.")
    tau: float | None = option(None, "The lasso's penalty. Default: that of the lowest BIC.", 1e-3, 1e9)
    steps: int = option(50, "Penalties on the lasso's path.", 2, 500)

    def _fit(self, store: Store, scale: Scale) -> _Result:
        if len(scale.responses.factors) > 1:
            raise InputError("mnlfa takes scales of three items or more that share no item. Use --joint for others.")
        if self.penalty == "none" and self.tau is not None:
            raise InputError("mnlfa: tau is the lasso's penalty. Leave out tau, or penalty=none.")
        if self.penalty == "none" or (self.penalty is self.tau is None and scale.anchors is not None):
            return store.get(_on_anchors, store, scale)
        return store.get(_by_lasso, store, scale, self.steps, self.tau)

    def given_a_bank(self) -> Method:
        raise InputError(f"{self.name} calibrates the items itself, and takes no --bank. Leave out one of them.")

    def test(self, responses: Responses, anchor: Array, run: Run) -> Evidence:
        background = background_of(responses, run, is_joint=True)
        scales = scales_for(responses, background, Latent(curves=self.curves), run.store)
        results = [self._fit(run.store, scale) for scale in scales]
        evidence = joint_evidence(responses, scales, [result.tests for result in results])
        if not is_first_view(responses, background):
            return evidence
        paths = tuple(result.path for result in results if result.path)
        tables = {"mnlfa_parameters": stacked([result.parameters for result in results])}
        if paths:
            tables["mnlfa_path"] = stacked([*map(_path_table, paths)])
        return replace(evidence, tables=evidence.tables | tables, blocks=replace(evidence.blocks, lasso_paths=paths))
