"""Recognise several scales that were given as one. Matching on their mixture would turn a true gap in one into DIF."""

import re
import shlex
from dataclasses import replace

import numpy as np

from itemlens import limits
from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array
from itemlens.engines.clusters import Cluster
from itemlens.engines.correlations import pair_moments
from itemlens.engines.scale_search import FEWEST_IN_A_SCALE, are_all_apart, separate_scales
from itemlens.models.residuals import FEWEST_FOR_A_PAIR, MOST_ITEMS_FOR_PAIRS
from itemlens.tuning import TUNING

_OPENING = "These items form"
_MOST_PEOPLE = 20_000
"""Their correlations are within .01 or so, which is enough."""


def _stem(item: str) -> str:
    """A of A1, and gac of gac_2r."""
    return re.sub(r"[\W_]*\d+[a-zA-Z]?$", "", item)


def _by_stem(items: list[str]) -> list[Cluster]:
    members: dict[str, list[int]] = {}
    for place, item in enumerate(items):
        members.setdefault(_stem(item), []).append(place)
    return [tuple(own) for own in members.values()]


def _are_two_wordings(correlations: Array, scales: list[Cluster], is_reversed: Array) -> bool:
    """A habit of agreeing parts the items of one scale by their wording: alike within, and opposed between."""
    signs = np.where(is_reversed, -1, 1)
    first = np.isin(np.arange(len(signs)), scales[0])
    return len(scales) == 2 and np.mean((correlations * np.outer(signs, signs) > 0) == (first[:, None] == first)) > 0.9


def _scales(responses: Responses) -> list[Cluster]:
    """The names' stems count as the file's own word, and need less proof than sets that the data alone suggest."""
    rows = np.arange(0, responses.people, 1 + responses.people // _MOST_PEOPLE)
    together, _, correlations = pair_moments(responses.answers.take(rows), np.ones(len(rows)))
    weights = together * (together >= FEWEST_FOR_A_PAIR) * (1 - np.eye(len(together)))
    sizes = np.abs(correlations)
    are_ratings = np.mean(responses.is_binary) < 0.5

    named = _by_stem(list(responses.items))
    bound = TUNING.named_scale_correlation if are_ratings else TUNING.subtest_correlation
    if len(named) > 1 and min(map(len, named)) >= FEWEST_IN_A_SCALE and are_all_apart(sizes, weights, named, bound):
        return named
    found = separate_scales(sizes, weights, TUNING.scale_correlation if are_ratings else TUNING.subtest_correlation)
    # Two sets of ratings may be two wordings that were reversed before we saw them.
    if len(found) == 2 and not are_all_apart(sizes, weights, found, TUNING.subtest_correlation):
        return []
    return [] if _are_two_wordings(correlations, found, responses.is_reversed) else found


def _names(items: list[list[str]]) -> list[str]:
    stems = [{_stem(item) for item in own} for own in items]
    is_named = all(len(own) == 1 and re.fullmatch(r"\w+", min(own)) and stems.count(own) == 1 for own in stems)
    return [min(own) for own in stems] if is_named else [f"scale{number}" for number in range(1, len(items) + 1)]


def _as_flag(name: str, members: list[str], everything: tuple[str, ...]) -> str:
    start = everything.index(members[0])
    is_run = list(everything[start : start + len(members)]) == members
    return "--factors " + shlex.quote(f"{name}={members[0]}:{members[-1]}" if is_run else f"{name}={','.join(members)}")


def is_note_of_scales(note: str) -> bool:
    return note.startswith(_OPENING)


def with_recognised_scales(responses: Responses) -> Responses:
    """The responses with a factor for each scale, and a first note that says so; or as they are."""
    varies = responses.answers.categories > 1
    is_searchable = 2 * FEWEST_IN_A_SCALE <= varies.sum() <= MOST_ITEMS_FOR_PAIRS and not responses.answers.is_sparse
    if not is_searchable or responses.testlets:
        return responses
    scales = _scales(responses.select(varies))
    if not 1 < len(scales) <= limits.FACTORS:
        return responses
    loads = np.zeros((len(responses.items), len(scales)), bool)
    for number, scale in enumerate(scales):
        loads[np.flatnonzero(varies)[list(scale)], number] = True
    for item in np.flatnonzero(~varies):  # it cannot be tested, and is listed with its neighbour
        loads[item] = loads[np.flatnonzero(varies)[np.abs(np.flatnonzero(varies) - item).argmin()]]
    members = [np.array(responses.items)[own].tolist() for own in loads.T]
    names = _names(members)
    flags = " ".join(_as_flag(name, own, responses.items) for name, own in zip(names, members, strict=True))
    note = (
        f"{_OPENING} {len(scales)} scales, and each is analysed on its own. To say so yourself, or to "
        f"change them: {flags}. To analyse them as one, give --factors 'all=*'."
    )
    return replace(responses, loads=loads, factors=tuple(names), notes=(note, *responses.notes))
