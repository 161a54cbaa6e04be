"""Which items each person was given: from a booklet column, or from the pattern of their answers."""

import itertools
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from scipy.special import chdtr

from itemlens.data.responses import Forms
from itemlens.engines.arrays import Array, Matrix, dense, spread_over

_MOST_FORMS = 200
FEWEST_IN_A_GROUP = 20
"""Fewer people may all skip an item by chance."""
_MOSTLY = 0.8
_MOST_MISFITS = 0.1
STRAY_SHARE = 0.05
"""An item that this few of a booklet's people answered, next to its most answered item, is not in the booklet."""


def forms_of(seen: Matrix, booklet: Array, declared: bool) -> Forms:
    """`seen` is (people, items), true where there is an answer or a code for an omission."""
    codes = np.unique(booklet, return_inverse=True)[1]
    answered = dense(spread_over(codes, 1.0, codes.max() + 1).T.astype(np.int32) @ seen)
    items = answered > STRAY_SHARE * answered.max(axis=1, keepdims=True)
    # An item that hardly anyone reached still belongs wherever it was answered.
    return Forms(codes, items | (answered > 0) & ~items.any(axis=0), declared)


def _is_short_form(pattern: Array, form: Array, share: float, is_exact: bool) -> bool:
    """Whether so many people lack the same large part of a form that it cannot be omission, or running out of time."""
    lacking = ~pattern[form]
    is_large_part = lacking.sum() >= max(4, form.sum() / 4) and not lacking[lacking.argmax() :].all()
    return share >= 0.05 and (is_large_part or (is_exact and lacking.sum() > 1))


def _joined(forms: Array, form_of: Array, patterns: Array, counts: Array) -> Array:
    """Merge nearly equal forms if some of their people answered what only each of them holds."""
    for one, other in itertools.combinations(range(len(forms)), 2):
        if (forms[one] & forms[other]).sum() >= _MOSTLY * max(forms[one].sum(), forms[other].sum()):
            own = np.isin(form_of, [one, other])
            sides = [patterns[own][:, forms[a] & ~forms[b]].any(axis=1) for a, b in ((one, other), (other, one))]
            if counts[own] @ (sides[0] & sides[1]) >= max(3, 0.02 * counts[own].sum()):
                form_of[form_of == one] = other
    return form_of


def inferred_forms(seen: Array, order: Sequence[int], is_exact: bool = False) -> Forms | None:
    """The two or more forms that the patterns of answers show, if they do.

    Omissions only ever remove answers, so a form is a common pattern that no other contains. Where `seen` `is_exact`,
    and has no omissions, a form may lie within another. `order` lists the items as they were put.
    """
    packed = np.ascontiguousarray(np.packbits(seen, axis=1))
    _, first, pattern, counts = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    patterns = seen[first]
    is_common = counts >= max(10, len(seen) / _MOST_FORMS / 5)
    sizes = patterns.sum(axis=1)
    forms = np.zeros((0, seen.shape[1]), bool)
    for index in np.lexsort([-counts, -sizes, ~is_common])[: is_common.sum()]:
        own = patterns[index]
        holders = forms[(forms >= own).all(axis=1)]
        if own.any() and all(
            _is_short_form(own[order], form[order], counts[index] / len(seen), is_exact) for form in holders
        ):
            forms = np.vstack([forms, own])
    if len(forms) < 2 or len(forms) > _MOST_FORMS or counts[is_common].sum() < 0.1 * len(seen):
        return None
    # Each pattern goes to the form that holds most of it and, of several, to the shortest.
    shared = patterns.astype(np.float32) @ forms.T.astype(np.float32)
    form_of = _joined(forms, (shared - forms.sum(axis=1) / (seen.shape[1] + 1)).argmax(axis=1), patterns, counts)
    # People who fit no form, such as those of a rare booklet, are taken to have been given what they answered.
    is_apart = shared.max(axis=1) < _MOSTLY * sizes
    # Heavy omission in a short test has common patterns too, but then many people answer outside of them all.
    if is_apart.sum() > _MOST_FORMS or (
        counts[shared.max(axis=1) < sizes].sum() > _MOST_MISFITS * len(seen) and not _are_apart(forms)
    ):
        return None
    found = forms_of(seen, np.where(is_apart, len(forms) + np.cumsum(is_apart), form_of)[pattern], declared=False)
    return found if len(np.unique(found.items, axis=0)) > 1 else None


def _are_apart(forms: Array) -> bool:
    """Whether any two forms differ by more than omissions would make them."""
    shared = forms.astype(int) @ forms.T
    return bool((shared.diagonal() - shared).max() >= max(4, forms.sum(axis=1).max() / 3))


class Spread(Enum):
    """What blanks that follow no forms are."""

    OMISSIONS = auto()
    DESIGN = auto()
    UNSURE = auto()


def spread_of(is_blank: Array) -> Spread:
    """People differ in how much they omit, at least as much as chance alone would make them. A design gives each about
    as many items as any other, or nobody more than a part of the bank."""
    people = len(is_blank)
    blanks = is_blank.sum(axis=1)
    shares = is_blank.mean(axis=0)
    by_chance = shares @ (1 - shares)
    if people < 2 or not by_chance:
        return Spread.OMISSIONS
    is_even = chdtr(people - 1, people * blanks.var() / (by_chance / 2)) < 1e-3 and blanks.mean() >= 1
    if is_even or 2 * blanks.min() > is_blank.shape[1]:
        return Spread.DESIGN
    has_complete_people = (blanks == 0).mean() >= 0.01 and shares.mean() < 0.4
    return Spread.OMISSIONS if has_complete_people or shares.mean() < 0.15 else Spread.UNSURE


def block_left_blank(is_blank: Array) -> list[int]:
    """Items that many people lack together, while few lack all but one of them, as those who omit or run out of time
    would. Only people who answered the items on either side count."""
    packed = np.ascontiguousarray(np.packbits(is_blank, axis=1))
    _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_counts=True)
    candidates = [is_blank[first[index]] for index in np.argsort(-counts)[:50] if counts[index] > 2]
    rank = np.argsort(np.argsort(-is_blank.sum(axis=0)))
    candidates += [rank < size for size in range(2, min(len(rank) // 2, 30) + 1)]
    best = []
    most = 0
    for block in candidates:
        beside = (np.append(False, block[:-1]) | np.append(block[1:], False)) & ~block
        lacking = is_blank[~is_blank[:, beside].any(axis=1)][:, block].sum(axis=1)
        everything, all_but_one = ((lacking == block.sum() - fewer).sum() for fewer in (0, 1))
        is_many = everything >= max(10, 0.02 * len(is_blank)) and everything > 2 * all_but_one + 3 * np.sqrt(everything)
        if 1 < block.sum() < len(block) and is_many and everything * block.sum() > most:
            best = np.flatnonzero(block).tolist()
            most = everything * block.sum()
    return best
