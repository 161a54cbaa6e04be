"""Which items each person was given: from a booklet column, or from the pattern of their answers."""

import numpy as np

from itemlens.engines.arrays import Array, Matrix, dense, spread_over
from itemlens.responses import Forms

_MOST_FORMS = 200
_SHARED_WITH_FORM = 0.8
"""A rare pattern belongs to a form that holds this share of its answers."""


def declared_forms(seen: Matrix, booklet: Array) -> Forms:
    """`seen` is (people, items), true where there is an answer or a code for an omission."""
    codes = np.unique(booklet, return_inverse=True)[1]
    return Forms(codes, dense(spread_over(codes, 1.0, codes.max() + 1).T.astype(np.int32) @ seen) > 0, declared=True)


def inferred_forms(seen: Array) -> Forms | None:
    """The forms that the patterns of answers show; None for an adaptive test or a bank, which has no fixed forms.

    Omissions only ever remove answers, so a form is a pattern that no other contains.
    """
    single = Forms(np.zeros(len(seen), np.int64), np.ones((1, seen.shape[1]), bool), declared=False)
    if seen.all(axis=1).any():
        return single
    # With no common patterns there is one form with many omissions, or a different set of items for everyone.
    formless = single if seen.mean() > 0.6 else None
    packed = np.ascontiguousarray(np.packbits(seen, axis=1))
    _, first, pattern, counts = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    patterns = seen[first]
    sizes, is_common = patterns.sum(axis=1), counts >= max(10, len(seen) / _MOST_FORMS / 5)
    forms = np.zeros((0, seen.shape[1]), bool)
    form_of = np.zeros(len(patterns), np.int64)
    for index in np.lexsort([-counts, -sizes, ~is_common]):
        shared = forms[:, patterns[index]].sum(axis=1)
        if len(forms) and shared.max() >= sizes[index] * (1 if is_common[index] else _SHARED_WITH_FORM):
            form_of[index] = shared.argmax()
            forms[form_of[index]] |= patterns[index]
        elif len(forms) == _MOST_FORMS:
            return formless
        else:
            form_of[index], forms = len(forms), np.vstack([forms, patterns[index]])
    if len(forms) > 1 and counts[is_common].sum() >= 0.1 * len(seen):
        return Forms(form_of[pattern], forms, declared=False)
    return formless
