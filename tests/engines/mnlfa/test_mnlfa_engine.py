"""The moderated likelihood against the table-based engine, its own derivatives, and direct maximum likelihood."""

import numpy as np
import polars as pl
import pytest
from helpers import close

import itemlens
from itemlens.engines.mnlfa.lasso import Lasso
from itemlens.methods.joint.build import classical_model, flexible_model
from itemlens.methods.joint.moderators import Moderators
from itemlens.models.nuisance import Nuisance
from itemlens.models.spec import FLEXIBLE, PLAIN
from itemlens.models.store import Store
from itemlens.simulation.background import with_background


@pytest.fixture(scope="module")
def point():
    """Ordered items with blanks and weights, a testlet and a latent class, and every effect off zero."""
    rng = np.random.default_rng(0)
    data = with_background(1, 300, 6, categories=4).with_columns(
        pl.when(pl.col("age") % 5 > 0).then("q02"), weight=rng.uniform(0.5, 2, 300), q06=pl.col("q06") // 2
    )
    responses = itemlens.check(data, "q*", "sex", continuous="age", weight="weight")._responses
    spec = FLEXIBLE.with_nuisances((Nuisance("testlet", (1, 2), (1, 1)), Nuisance("careless", tuple(range(6)))))
    start = flexible_model(Store(), responses, spec, Moderators.of(responses))
    vector = start.vector.copy()
    vector[len(start.common) :] = rng.normal(0, 0.2, len(vector) - len(start.common))
    return start.moderated.at(vector)


def test_without_effects_it_is_the_item_response_engine(point):
    vector = np.append(point.common, np.zeros(len(point.vector) - len(point.common)))
    expected = point.moderated.common.at(point.common).log_likelihood
    close(point.moderated.at(vector).log_likelihood, expected, rtol=1e-6)


def test_gradient_and_casewise_scores(point):
    moderated = point.moderated
    for direction in np.random.default_rng(1).normal(0, 1e-6, (4, moderated.size)):
        rise = moderated.at(point.vector + direction).objective - moderated.at(point.vector - direction).objective
        close(point.gradient @ direction, rise / 2, rtol=1e-5)
    (people,) = point.people()
    summed = moderated.weights @ point.casewise(people, np.ones(point.effects.shape, bool))
    close(summed, point._sums[1], atol=1e-9)


def test_lasso_meets_its_conditions_of_optimality():
    data = with_background(2, 800, 8, dif=lambda people: 1.0 * (people["sex"] == "f"))
    responses = itemlens.check(data, "q*", "sex", continuous="age")._responses
    start = classical_model(Store(), responses, PLAIN, 2 * Moderators.of(responses).centred[:, :2])
    lasso = Lasso.of(start, np.ones((4, 8), bool))
    fit = lasso.fit(lasso.start, 12.0, 1e-8)
    pull = fit.gradient[fit.moderated.effects]
    is_in = fit.effects != 0
    assert is_in[0, :2].all() and not is_in.all()
    close(pull[is_in], 12 * np.sign(fit.effects[is_in]), atol=0.01)
    assert np.abs(pull[~is_in]).max() < 12
