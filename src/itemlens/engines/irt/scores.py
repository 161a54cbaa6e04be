"""Ability estimates for people: EAP, MAP and WLE, each with its standard error."""

from typing import NamedTuple

import numpy as np

from itemlens.engines.arrays import Array, dense
from itemlens.engines.irt.estimate import Fit
from itemlens.engines.links import LINKS
from itemlens.parallel import thread_map

_MOST_STEPS = 100
_NUDGE = 1e-4


class Scores(NamedTuple):
    estimate: Array
    """(people, factors)"""
    se: Array

    @property
    def reliability(self) -> Array:
        """The share of ability's variance that EAP scores recover."""
        spread = self.estimate.var(axis=0)
        return spread / (spread + (self.se**2).mean(axis=0))


def eap(fit: Fit) -> Scores:
    mean, square = np.split(fit.point.posterior_means(np.hstack([fit.nodes, fit.nodes**2])), 2, axis=1)
    return Scores(mean, np.sqrt(np.maximum(square - mean**2, 0)))


def _answer_terms(fit: Fit, group: int, codes: Array, ability: Array, warm: bool) -> tuple[Array, Array]:
    """The score, with Warm's correction if asked, and the expected information at each person's ability."""
    items, local = fit.model.items, fit.point.local[group]
    slopes = items.slopes(local)
    score, information, skew = np.zeros((3, *codes.T.shape))
    for kind in items.kinds:
        own = local[kind.parameters]
        z, shape = own[:, :1] + slopes[kind.items] @ ability.T, own[:, kind.shapes]
        response, chosen = LINKS[kind.family](z, shape), codes.T[kind.items]
        p, by_z = np.exp(response.log_p) * (chosen > 0)[:, None], response.by_predictor
        score[kind.items] = np.take_along_axis(by_z, np.maximum(chosen - 1, 0)[:, None], 1)[:, 0] * (chosen > 0)
        information[kind.items] = (p * by_z**2).sum(axis=1)
        if warm:
            bend = (LINKS[kind.family](z + _NUDGE, shape).by_predictor - by_z) / _NUDGE
            skew[kind.items] = (p * by_z * (by_z**2 + bend)).sum(axis=1)
    products = (slopes[:, :, None] * slopes[:, None]).reshape(len(slopes), -1)
    matrices = (information.T @ products).reshape(-1, items.factors, items.factors) + 1e-9 * np.eye(items.factors)
    if warm:
        score += skew * (products @ np.linalg.inv(matrices).reshape(len(matrices), -1).T) / 2
    return score.T @ slopes, matrices


def _modal(fit: Fit, warm: bool) -> Scores:
    sample, model = fit.sample, fit.model
    factors = model.items.factors

    def of_block(block: tuple[int, slice]) -> Array:
        group, rows = block
        codes = dense(sample.answers.codes[rows]).astype(np.intp)
        ability = fit.point.posterior(group, sample.indicators(rows))[0] @ fit.nodes
        linear, precision = model.normal_density(fit.point.local[group], sample.covariates[rows])
        se, length = np.empty_like(ability), np.ones((len(ability), 1))
        moving, last = np.arange(len(ability)), np.zeros_like(ability)
        for _ in range(_MOST_STEPS):
            score, information = _answer_terms(fit, group, codes[moving], ability[moving], warm)
            if not warm:
                score, information = score + linear[moving] - ability[moving] @ precision, information + precision
            covariance = np.linalg.inv(information)
            step = np.clip((covariance @ score[..., None])[..., 0], -1, 1)
            length[moving[(step * last[moving]).sum(axis=1) < -0.5 * (last[moving] ** 2).sum(axis=1)]] /= 2  # overshot
            ability[moving] += length[moving] * step
            se[moving], last[moving] = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)), step
            if not len(moving := moving[np.abs(step * length[moving]).max(axis=1) > 1e-5]):
                break
        return np.hstack([ability, se])

    blocks = sample.blocks(max((1 << 17) // len(sample.answers.points), 64))
    both = sample.people @ np.vstack(list(thread_map(of_block, blocks, "Scoring people")))
    return Scores(both[:, :factors], both[:, factors:])


def map_scores(fit: Fit) -> Scores:
    return _modal(fit, warm=False)


def wle(fit: Fit) -> Scores:
    """Warm's weighted likelihood estimate, which needs no prior and is finite for perfect patterns."""
    return _modal(fit, warm=True)
