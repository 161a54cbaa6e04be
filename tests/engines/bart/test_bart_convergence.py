import numpy as np
import pytest
from scipy import signal

from itemlens.engines.bart import effective_draws, split_rhat


def autoregressive(correlation, chains=8, draws=5000):
    noise = np.random.default_rng(0).normal(size=(chains, draws + 200, 3))
    return signal.lfilter([1], [1, -correlation], noise, axis=1)[:, 200:]


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.5, 0.9])
def test_autoregressive_chains_have_their_known_effective_size(correlation):
    draws = autoregressive(correlation)
    np.testing.assert_allclose(effective_draws(draws), 40_000 * (1 - correlation) / (1 + correlation), rtol=0.15)
    np.testing.assert_allclose(split_rhat(draws), 1, atol=0.01)


@pytest.mark.parametrize("shifted", [np.s_[:4, :, 0], np.s_[:, :2500, 0]], ids=["chains disagree", "chains drift"])
def test_a_shift_in_half_of_the_draws_is_seen(shifted):
    draws = autoregressive(0)
    draws[shifted] += 2
    np.testing.assert_allclose(split_rhat(draws), [np.sqrt(1 + 16 / 15), 1, 1], atol=0.02)
    assert effective_draws(draws)[0] < 50


@pytest.mark.parametrize("draws", [np.full((2, 50, 1), 0.1), np.arange(6.0).reshape(2, 3, 1)])
def test_constant_or_very_short_chains_have_no_diagnostics(draws):
    assert np.isnan([split_rhat(draws), effective_draws(draws)]).all()
