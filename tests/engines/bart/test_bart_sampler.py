"""The sampler against distributions that can be computed without it."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from itemlens.engines.bart import BartSettings, effective_draws
from itemlens.engines.bart.chain import sample_chain
from itemlens.engines.bart.cuts import Binned, bin_evenly
from itemlens.engines.bart.normal import add_probabilities, draw_residuals
from itemlens.engines.bart.sweep import MAX_K
from itemlens.engines.bart.tree import LEAF

SEED = np.random.SeedSequence(0)


def draws_from_prior(cut_counts, settings):
    columns = Binned(np.empty((len(cut_counts), 0), np.uint8), tuple(np.arange(count) for count in cut_counts))
    return sample_chain(np.empty(0), columns, settings, SEED)


def leaf_mask(forests):
    """True at the leaves that the root reaches."""
    is_leaf = forests["column"] == LEAF
    reached = np.zeros_like(is_leaf)
    reached[..., 1] = True
    for depth in range(7):
        level = slice(2**depth, 2 ** (depth + 1))
        reached[..., 2 ** (depth + 1) : 2 ** (depth + 2)] = (reached[..., level] & ~is_leaf[..., level]).repeat(2, -1)
    return reached & is_leaf


@cache
def prior_shapes(cut_counts, depth=0):
    """The prior mass of each (number of leaves, depth of the deepest), before the trees ruled out are allowed for."""
    chance = 0.95 / (1 + depth) ** 2
    shapes = Counter({(1, depth): 1 - chance})
    for column, count in enumerate(cut_counts):
        for cut in range(count):
            left, right = (below(cut_counts, column, remaining, depth).items() for remaining in (cut, count - 1 - cut))
            for (a, p), (b, q) in product(left, right):
                shapes[a[0] + b[0], max(a[1], b[1])] += chance / len(cut_counts) / count * p * q
    return shapes


def below(cut_counts, column, remaining, depth):
    return prior_shapes((*cut_counts[:column], remaining, *cut_counts[column + 1 :]), depth + 1)


def assert_mean_is(draws, expected):
    """Within four Monte Carlo errors, for draws as chains x draws."""
    draws = np.asarray(draws, float)
    error = draws.std() / np.sqrt(effective_draws(draws[..., None])[0])
    assert abs(draws.mean() - expected) < 4 * error


@pytest.mark.parametrize("cut_counts", [(1, 0, 2), (5, 4)])
def test_with_no_data_trees_and_leaves_follow_the_prior(cut_counts):
    sizes, depths, values, roots = [], [], [], []
    for batch in draws_from_prior(cut_counts, BartSettings(draws=2000, burn_in=100, k=1.5)):
        leaves = leaf_mask(batch.forests)
        sizes.append(leaves.sum(-1))
        depths.append(np.log2(255 - leaves[..., ::-1].argmax(-1)).astype(int))
        roots.append(batch.forests[..., 1].copy())
        values.append(batch.forests["value"][leaves])
    sizes, depths, roots = (np.concatenate(draws).T for draws in (sizes, depths, roots))

    allowed = prior_shapes(cut_counts).total()
    common = {shape: mass / allowed for shape, mass in prior_shapes(cut_counts).items() if mass > 0.002 * allowed}
    assert sum(common.values()) > 0.99
    for (size, depth), chance in common.items():
        assert_mean_is((sizes == size) & (depths == depth), chance)
    for column in np.flatnonzero(cut_counts):
        left, right = (below(cut_counts, column, remaining, 0).total() for remaining in (0, cut_counts[column] - 1))
        chance = 0.95 / len(cut_counts) / cut_counts[column] * left * right / allowed
        assert_mean_is((roots["column"] == column) & (roots["cut"] == 0), chance)
    assert stats.kstest(np.concatenate(values), stats.norm(0, 3 / (1.5 * np.sqrt(75))).cdf).pvalue > 0.001


def test_several_sweeps_a_draw_thin_the_same_chain():
    level = np.arange(40) % 5
    outcome, columns = level > 1, bin_evenly([level], 40)
    (every,) = sample_chain(outcome, columns, BartSettings(draws=12, burn_in=6), SEED)
    (thinned,) = sample_chain(outcome, columns, BartSettings(draws=4, burn_in=2), SEED, sweeps_per_draw=3)
    np.testing.assert_array_equal(thinned.fits, every.fits[2::3])
    np.testing.assert_array_equal(thinned.k, every.k[2::3])


def test_with_no_data_k_follows_its_hyperprior():
    settings = BartSettings(trees=2, draws=200_000, burn_in=100)
    k = np.concatenate([batch.k.copy() for batch in draws_from_prior((3,), settings)])
    for share in (0.1, 0.5, 0.9):
        assert_mean_is([k < MAX_K * share ** (1 / 1.25)], share)


def test_one_tree_matches_the_posterior_by_enumeration():
    level = np.repeat([0, 1, 2], 12)
    outcome = np.concatenate([np.arange(12) < ones for ones in (3, 6, 8)])
    values, density = np.polynomial.hermite_e.hermegauss(150)
    values, density = values * 3 / 2, density / density.sum()
    # The three-leaf partition arises from either first cut.
    priors = {((0, 1, 2),): 0.05, ((0,), (1,), (2,)): 0.95 * (1 - 0.2375) * 0.2375 * (1 - 0.95 / 9) ** 2}
    priors |= dict.fromkeys([((0,), (1, 2)), ((0, 1), (2,))], 0.95 / 2 * (1 - 0.2375) ** 2)
    mass, moments = Counter(), np.zeros(3)
    for partition, weight in priors.items():
        means = np.zeros(3)
        for leaf in partition:
            signs = 2 * outcome[np.isin(level, leaf)] - 1
            joint = density * special.ndtr(np.outer(signs, values)).prod(axis=0)
            weight *= joint.sum()
            means[list(leaf)] = joint @ values / joint.sum()
        mass[len(partition)] += weight
        moments += weight * means

    settings = BartSettings(trees=1, draws=100_000, burn_in=100, k=2)
    batches = sample_chain(outcome, bin_evenly([level], 36), settings, SEED)
    kept = [(leaf_mask(batch.forests).sum(axis=(1, 2)), batch.fits[:, ::12].copy()) for batch in batches]
    sizes, fits = map(np.concatenate, zip(*kept, strict=True))
    for size in (1, 2, 3):
        assert_mean_is([sizes == size], mass[size] / mass.total())
    for fit, moment in zip(fits.T, moments, strict=True):
        assert_mean_is([fit], moment / mass.total())


@pytest.mark.parametrize("sign", [-1, 1])
def test_latent_draws_are_quantiles_of_the_truncated_normal(sign):
    margins = [-12, -6, -3, -2.01, -1.99, -0.5, 0, 1, 2.5, 9]
    margin, uniform = (axis.ravel() for axis in np.meshgrid(margins, np.linspace(0.001, 0.999, 500)))
    residual = np.empty(len(margin), np.float32)
    draw_residuals((sign * margin).astype(np.float32), np.full_like(residual, sign), uniform.copy(), residual)
    np.testing.assert_allclose(stats.truncnorm.cdf(sign * residual.astype(float), -margin, np.inf), uniform, atol=1e-4)


def test_latent_draws_are_finite_at_the_ends_of_the_unit_interval():
    fit = np.array([-40, -40, 0, 0, 40, 40], np.float32)
    residual = np.empty_like(fit)
    draw_residuals(fit, np.ones_like(fit), np.tile([0, np.nextafter(1, 0)], 3), residual)
    assert np.isfinite(residual).all()


def test_the_normal_distribution_function_is_accurate():
    x = np.append(np.linspace(-10, 10, 20001), [-1e30, 1e30]).astype(np.float32)
    total = np.zeros(len(x))
    add_probabilities(x[None], total)
    np.testing.assert_allclose(total, special.ndtr(x.astype(float)), rtol=0, atol=2e-6)
