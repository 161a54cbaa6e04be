"""Which items each person was given: from a booklet column, or from the pattern of their answers."""

import itertools

import numpy as np

from itemlens.data.responses import Forms
from itemlens.engines.arrays import Array, Matrix, dense, spread_over

_MOST_FORMS = 200
_MOSTLY = 0.8
_STRAY_SHARE = 0.05
"""An item that this few of a booklet's people answered, next to its most answered item, is not in the booklet."""


def forms_of(seen: Matrix, booklet: Array, declared: bool) -> Forms:
    """`seen` is (people, items), true where there is an answer or a code for an omission."""
    codes = np.unique(booklet, return_inverse=True)[1]
    answered = dense(spread_over(codes, 1.0, codes.max() + 1).T.astype(np.int32) @ seen)
    items = answered > _STRAY_SHARE * answered.max(axis=1, keepdims=True)
    # An item that hardly anyone reached still belongs wherever it was answered.
    return Forms(codes, items | (answered > 0) & ~items.any(axis=0), declared)


def _is_short_form(pattern: Array, form: Array, share: float) -> bool:
    """Whether so many people lack the same large part of a form that it cannot be omission, or running out of time."""
    lacking = ~pattern[form]
    return share >= 0.05 and lacking.sum() >= max(4, form.sum() / 4) and not lacking[lacking.argmax() :].all()


def _joined(forms: Array, form_of: Array, patterns: Array, counts: Array) -> Array:
    """Merge nearly equal forms if some of their people answered what only each of them holds."""
    for one, other in itertools.combinations(range(len(forms)), 2):
        if (forms[one] & forms[other]).sum() >= _MOSTLY * max(forms[one].sum(), forms[other].sum()):
            own = np.isin(form_of, [one, other])
            sides = [patterns[own][:, forms[a] & ~forms[b]].any(axis=1) for a, b in ((one, other), (other, one))]
            if counts[own] @ (sides[0] & sides[1]) >= max(3, 0.02 * counts[own].sum()):
                form_of[form_of == one] = other
    return form_of


def inferred_forms(seen: Array) -> Forms | None:
    """The forms that the patterns of answers show; None for an adaptive test or a bank, which has no fixed forms.

    Omissions only ever remove answers, so a form is a common pattern that no other contains.
    """
    single = Forms(np.zeros(len(seen), np.int64), np.ones((1, seen.shape[1]), bool), declared=False)
    packed = np.ascontiguousarray(np.packbits(seen, axis=1))
    _, first, pattern, counts = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    patterns, is_common = seen[first], counts >= max(10, len(seen) / _MOST_FORMS / 5)
    sizes, forms = patterns.sum(axis=1), np.zeros((0, seen.shape[1]), bool)
    for index in np.lexsort([-counts, -sizes, ~is_common])[: is_common.sum()]:
        own, holders = patterns[index], forms[(forms >= patterns[index]).all(axis=1)]
        if own.any() and all(_is_short_form(own, form, counts[index] / len(seen)) for form in holders):
            forms = np.vstack([forms, own])
    if len(forms) < 2 or len(forms) > _MOST_FORMS or counts[is_common].sum() < 0.1 * len(seen):
        # One form with omissions, or else a different set of items for everyone.
        return single if seen.mean() > 0.6 or (len(forms) == 1 and forms.all()) else None
    # Each pattern goes to the form that holds most of it and, of several, to the shortest.
    shared = patterns.astype(np.float32) @ forms.T.astype(np.float32)
    form_of = _joined(forms, (shared - forms.sum(axis=1) / (seen.shape[1] + 1)).argmax(axis=1), patterns, counts)
    # People who fit no form, such as those of a rare booklet, are taken to have been given what they answered.
    is_apart = shared.max(axis=1) < _MOSTLY * sizes
    if is_apart.sum() > _MOST_FORMS:
        return None
    return forms_of(seen, np.where(is_apart, len(forms) + np.cumsum(is_apart), form_of)[pattern], declared=False)
