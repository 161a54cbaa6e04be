"""Whether a test's booklets link all its items into one scale."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from itemlens.data.responses import Responses
from itemlens.errors import listing


def unlinked_sets(responses: Responses) -> list[list[str]]:
    """The sets of items that no chain of people joins, if there are several."""
    answers = responses.answers
    if not answers.incomplete_items.all():
        return []
    seen = sparse.csr_array(
        answers.codes if responses.forms is None else responses.forms.items[np.unique(responses.forms.codes)]
    )
    owner = np.repeat(seen.indices[np.minimum(seen.indptr[:-1], seen.nnz - 1)], np.diff(seen.indptr))
    links = sparse.coo_array((np.ones(seen.nnz, bool), (owner, seen.indices)), shape=(answers.items,) * 2)
    count, component = connected_components(links, directed=False)
    return [[responses.items[j] for j in np.flatnonzero(component == k)] for k in range(count)] if count > 1 else []


def model_notes(responses: Responses) -> tuple[str, ...]:
    if sets := unlinked_sets(responses):
        listed = "; ".join(listing(items, 3) for items in sets[:6])
        return (
            f"The booklets fall into {len(sets)} unlinked sets that share no item ({listed}). Their scales are joined "
            "only by assuming that the people who took them are alike.",
        )
    return ()
