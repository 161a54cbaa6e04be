"""Split R-hat and effective draws (Gelman et al., Bayesian Data Analysis, 3rd edition, sections 11.4 and 11.5).

Both take draws as chains x draws x quantities and give a value for each quantity: NaN where the draws never vary, or
where chains are too short to be split.
"""

import numpy as np

_LEAST_DRAWS = 4


def split_rhat(draws: np.ndarray) -> np.ndarray:
    if draws.shape[1] < _LEAST_DRAWS:
        return np.full(draws.shape[2:], np.nan)
    within, pooled = _variances(_halves(draws))
    with np.errstate(divide="ignore"):
        return np.sqrt(pooled / within)


def effective_draws(draws: np.ndarray) -> np.ndarray:
    """Over all chains together, with autocorrelations summed by Geyer's initial monotone sequence."""
    if draws.shape[1] < _LEAST_DRAWS:
        return np.full(draws.shape[2:], np.nan)
    halves = _halves(draws)
    chains, length = halves.shape[:2]
    within, pooled = _variances(halves)
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :length].mean(axis=0) / (length - 1)
    correlation = 1 - (within - covariance) / pooled
    pairs = correlation[: length - 1 : 2] + correlation[1::2]
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=0).sum(axis=0) - 1
    # Noise can push the estimate for a short or alternating chain to zero or below.
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def _halves(draws: np.ndarray) -> np.ndarray:
    length = draws.shape[1] // 2
    return np.concatenate([draws[:, :length], draws[:, -length:]])


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and an estimate of the posterior variance that also counts their disagreement."""
    length = chains.shape[1]
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    pooled = within * (length - 1) / length + chains.mean(axis=1).var(axis=0, ddof=1)
    return within, np.where(np.ptp(chains, axis=(0, 1)) > 0, pooled, np.nan)
