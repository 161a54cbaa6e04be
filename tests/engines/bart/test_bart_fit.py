import numpy as np
import pytest
from scipy.special import ndtr

from itemlens.engines.bart import BartSettings, fit_effect, fit_probability
from itemlens.engines.bart.chain import sample_chain
from itemlens.engines.bart.cuts import bin_evenly
from itemlens.engines.bart.tree import LEAF
from itemlens.parallel import child_seed, threads

SEED = np.random.SeedSequence(0)
SHORT = BartSettings(trees=20, chains=3, draws=30, burn_in=30)


def true_probability(treatment, ability, covariates):
    return ndtr(0.6 * ability + 0.7 * covariates[:, 0] + treatment * (0.4 + 0.3 * ability))


def simulate(rows):
    rng = np.random.default_rng(1)
    ability, covariates = rng.normal(size=rows), rng.normal(size=(rows, 3))
    treatment = rng.random(rows) < ndtr(0.6 * covariates[:, 0])
    return rng.random(rows) < true_probability(treatment, ability, covariates), treatment, ability, covariates


def plain_fit(forest, cuts, columns):
    def descend(tree, node):
        column, cut = tree[node]["column"], tree[node]["cut"]
        if column == LEAF:
            return float(tree[node]["value"])
        return np.where(columns[column] <= cuts[column][cut], descend(tree, 2 * node), descend(tree, 2 * node + 1))

    return sum(descend(tree, 1) for tree in forest)


@pytest.mark.parametrize("width", [0, 1, 3], ids=["no covariates", "merged rows", "several blocks"])
def test_the_grid_effect_equals_a_plain_evaluation(width):
    outcome, treatment, ability, covariates = simulate(3000)
    held = list(covariates.T[:width])
    columns = bin_evenly([treatment, ability, *held], 3000)
    grid = np.array([0.5, -9, 9, -1, 0.5, columns.cuts[1][40]])
    weights = np.random.default_rng(2).exponential(size=(3000, len(grid)))
    settings = BartSettings(chains=1, draws=3, burn_in=50)

    (batch,) = sample_chain(outcome, columns, settings, child_seed(SEED, 0))
    expected = np.empty((3, len(grid)))
    for draw, forest in enumerate(batch.forests):
        observed = plain_fit(forest, columns.cuts, [treatment, ability, *held])
        np.testing.assert_allclose(batch.fits[draw], observed, atol=1e-4)
        for point, value in enumerate(grid):
            untreated, treated = (ndtr(plain_fit(forest, columns.cuts, [arm, value, *held])) for arm in (0, 1))
            expected[draw, point] = np.sum(weights[:, point] * (treated - untreated)) / weights[:, point].sum()

    given = {"covariates": covariates[:, : width - 1], "propensity": held[-1]} if width else {}
    effect = fit_effect(outcome, treatment, ability, **given, grid=grid, weights=weights, seed=SEED, settings=settings)
    np.testing.assert_allclose(effect.draws[0], expected, atol=5e-6)


def test_the_curve_matches_dbarts(shared):
    data = np.loadtxt(shared / "data" / "confounded.csv", delimiter=",", skiprows=1)
    grid, mean, sd, _ = np.loadtxt(shared / "reference" / "confounded_bart.csv", delimiter=",", skiprows=1).T
    effect = fit_effect(*data.T[:3], data[:, 3:], grid=grid, seed=SEED, settings=BartSettings(k=2))
    np.testing.assert_allclose(effect.draws.mean(axis=(0, 1)), mean, atol=0.01)
    np.testing.assert_allclose(effect.draws.std(axis=(0, 1)), sd, rtol=0.25)


def test_a_confounded_effect_and_the_propensity_are_recovered():
    outcome, treatment, ability, covariates = simulate(10_000)
    settings, grid = BartSettings(chains=2), np.array([-1.5, 0, 1])
    propensity = fit_probability(treatment, covariates, seed=SEED, settings=settings)
    assert np.abs(propensity - ndtr(0.6 * covariates[:, 0])).mean() < 0.025

    effect = fit_effect(
        outcome, treatment, ability, covariates, propensity=propensity, grid=grid, seed=SEED, settings=settings
    )
    truth = [np.mean(true_probability(1, g, covariates) - true_probability(0, g, covariates)) for g in grid]
    sd = effect.draws.std(axis=(0, 1))
    assert (np.abs(effect.draws.mean(axis=(0, 1)) - truth) < 3 * sd).all()
    # The same check must be sharp enough to reject a fit that leaves the confounder out.
    confounded = fit_effect(outcome, treatment, ability, grid=grid, seed=SEED, settings=settings)
    assert (np.abs(confounded.draws.mean(axis=(0, 1)) - truth) > 3 * sd).all()


def test_with_no_predictors_the_probability_is_the_share_of_ones():
    probability = fit_probability(np.arange(1000) < 300, np.empty((1000, 0)), seed=SEED, settings=SHORT)
    np.testing.assert_allclose(probability, 0.3, atol=0.015)


def test_results_depend_on_the_seed_and_not_on_the_threads():
    data = simulate(500)

    def run(jobs, seed):
        with threads(jobs):
            probability = fit_probability(data[1], data[3], seed=seed, settings=SHORT)
            return fit_effect(*data, propensity=probability, seed=seed, settings=SHORT).draws, probability

    draws, probability = run(1, SEED)
    np.testing.assert_equal(run(3, SEED), (draws, probability))
    assert not np.array_equal(draws[0], draws[1])
    assert not np.array_equal(draws, run(1, np.random.SeedSequence(1))[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outcome": np.full(50, 2)}, "outcome"),
        ({"treatment": np.ones(50)}, "treatment"),
        ({"ability": np.full(50, np.nan)}, "missing"),
        ({"ability": np.zeros(1)}, "50 rows"),
        ({"grid": np.array([np.inf])}, "grid"),
        ({"weights": np.ones((50, 2))}, "shape"),
        ({"weights": np.zeros((50, 13))}, "positive"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    arrays = dict(zip(("outcome", "treatment", "ability", "covariates"), simulate(50), strict=True))
    with pytest.raises(ValueError, match=message):
        fit_effect(**arrays | change, seed=SEED, settings=SHORT)


@pytest.mark.parametrize("name", ["trees", "chains", "draws", "burn_in", "k"])
def test_bad_settings_are_named(name):
    with pytest.raises(ValueError, match=f"{name} is -1"):
        BartSettings(**{name: -1})
