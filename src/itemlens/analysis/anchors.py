"""Find the anchor items, for any method: test, drop what looks unfair, and test again until the set repeats."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from itemlens.data.evidence import Evidence, Findings
from itemlens.data.responses import Responses
from itemlens.engines.anchor_selection import fewest_anchors
from itemlens.engines.arrays import Array
from itemlens.methods.base import Method, Run
from itemlens.models.gross_dif import gross_dif

MOST_ROUNDS = 12
Ending = Literal["given", "all items", "ability", "unused", "settled", "cycled", "stopped"]


@dataclass(frozen=True, eq=False)
class Anchors:
    mask: Array
    """(comparisons, items)"""
    ending: Ending
    history: tuple[Array, ...] = ()
    """The mask of each round."""
    notes: tuple[str, ...] = ()


def _unflagged(findings: Findings, alpha: float) -> Array:
    return ~((findings.p < alpha) | findings.flagged.astype(bool))


def _next_mask(evidence: Evidence, eligible: Array, alpha: float) -> tuple[Array, bool]:
    """The items that look fair, topped up with the least suspect where too few do; and whether that was needed."""
    proposed = evidence.anchor
    mask = eligible & (
        np.array([_unflagged(own, alpha) for own in evidence.comparisons]) if proposed is None else proposed
    )
    topped_up = False
    for row, allowed, findings in zip(mask, eligible, evidence.comparisons, strict=True):
        if (short := fewest_anchors(allowed.sum()) - row.sum()) > 0:
            suspicion = np.nan_to_num(
                np.where(np.isnan(findings.statistic), np.abs(findings.effect), findings.statistic)
            )
            row[np.argsort(np.where(allowed & ~row, suspicion, np.inf), kind="stable")[:short]] = True
            topped_up = True
    return mask, topped_up


def search(finder: Method, responses: Responses, run: Run, excluded: Array) -> Anchors:
    """`excluded` items never anchor, unless too few others are left."""
    comparable = responses.comparable
    eligible = np.where((comparable & ~excluded).sum(axis=1, keepdims=True) >= 2, comparable & ~excluded, comparable)
    start = eligible & ~run.store.get(gross_dif, responses)
    history = [np.where(start.sum(axis=1, keepdims=True) >= 2, start, eligible)]
    cycled, searching = np.zeros(len(eligible), bool), replace(run, searching=True)
    ending: Ending = "stopped"
    while True:
        evidence = finder.test(responses, history[-1], searching)
        mask, topped_up = _next_mask(evidence, eligible, run.alpha)
        mask[cycled] = history[-1][cycled]
        for comparison, row in enumerate(mask):
            repeats = [index for index, earlier in enumerate(history) if (earlier[comparison] == row).all()]
            if repeats and repeats[-1] < len(history) - 1:
                # Of the sets in a cycle, keep the items that are in them all, if they are enough.
                always = np.all([earlier[comparison] for earlier in history[repeats[-1] :]], axis=0)
                row[:] = always if always.sum() >= fewest_anchors(eligible[comparison].sum()) else row
                cycled[comparison] = True
        if (mask == history[-1]).all():
            ending = "cycled" if cycled.any() else "settled"
        if ending != "stopped" or len(history) == MOST_ROUNDS:
            break
        history.append(mask)
    notes = evidence.anchor_notes
    if topped_up or (2 * history[-1].sum(axis=1) <= eligible.sum(axis=1)).any():
        notes += (
            "Half of the items or more differ between the groups, so it is uncertain which of them are the fair ones. "
            "If you know some to be fair, give them as --anchor.",
        )
    return Anchors(history[-1], ending, tuple(history), notes)


def describe(anchors: Anchors) -> str:
    rounds = f"{len(anchors.history)} round{'s' * (len(anchors.history) != 1)}"
    return {
        "given": "given by the user",
        "all items": "all items, without purification",
        "ability": "none: people are matched on the given ability, so there is nothing to purify",
        "unused": "none: the method uses no anchors",
        "settled": f"found from the data; the search settled after {rounds}",
        "cycled": f"found from the data; the search cycled after {rounds}, and kept the items common to the cycle",
        "stopped": f"found from the data; the search was stopped, unsettled, after {rounds}",
    }[anchors.ending]
