"""Look at the items before any method does: which cannot be tested, and which would spoil a matching score."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from itemlens.data.responses import Responses
from itemlens.engines.arrays import Array, divide
from itemlens.engines.correlations import oriented_correlations
from itemlens.errors import listing, quoted

_COPY_EVIDENCE = 10
"""Two columns are copies only if this many people gave an answer other than the commonest; fewer may be chance."""


@dataclass(frozen=True, eq=False)
class Screening:
    usable: Array
    """(items,) false for the items that no method sees."""
    reasons: dict[str, str]
    """Why each of those cannot be tested."""
    remarks: dict[str, str]
    """What else an item's rows should say."""
    against: Array
    """(items,) true where the item runs against the rest."""
    notes: tuple[str, ...]


def why_not_comparable(responses: Responses, comparison: int | None, item: int) -> str:
    labels = responses.grouping.labels
    groups = range(len(labels)) if comparison is None else (0, comparison + 1)
    absent = [labels[group] for group in groups if not responses.answered[group, item]]
    if absent and len(absent) == len(groups):
        return "Nobody answered this item."
    if absent and (labels[0] in absent or len(absent) == len(groups) - 1):
        return f"Nobody in {listing(map(quoted, absent))} answered this item."
    return "Everyone gave the same answer."


def _copies(responses: Responses) -> dict[int, int]:
    """Each item that repeats an earlier one, found by a random fingerprint of the people in each category."""
    answers = responses.answers
    counts = answers.padded(answers.cell_counts)
    tallies = Counter(own.tobytes() for own in counts)
    is_suspect = np.array([tallies[own.tobytes()] > 1 for own in counts])
    is_suspect &= counts.sum(axis=1) - counts.max(axis=1) >= _COPY_EVIDENCE
    if not is_suspect.any():
        return {}
    suspects = answers.select(is_suspect)
    prints = suspects.cell_sums(np.random.default_rng(0).integers(1 << 24, size=(answers.people, 2)).astype(float))
    first: dict[bytes, int] = {}
    originals = {
        item: first.setdefault(prints[suspects.cells_of(place)].tobytes(), item)
        for place, item in enumerate(np.flatnonzero(is_suspect).tolist())
    }
    return {item: original for item, original in originals.items() if item != original}


def _against_the_rest(responses: Responses) -> Array:
    against = np.zeros(len(responses.items), bool)
    for scale in responses.loads.T:
        answers = responses.answers.select(scale)
        people = answers.by_item(answers.cell_counts)
        against[scale] |= oriented_correlations(answers) < -np.maximum(0.05, divide(2.5, np.sqrt(people)))
    return against


def _without_information(responses: Responses, to_compare: bool) -> dict[str, str]:
    """By item, why it cannot be compared between two groups or, otherwise, why it cannot be modelled. Among more
    groups, an item that only one saw still measures that group."""
    if to_compare and responses.grouping.comparisons == 1:
        unusable = np.flatnonzero(~responses.comparable[0])
        return {responses.items[item]: why_not_comparable(responses, None, int(item)) for item in unusable}
    chosen = responses.answers.by_item(responses.answers.cell_counts > 0)
    return {
        name: "Everyone gave the same answer." if count else "Nobody answered this item."
        for name, count in zip(responses.items, chosen, strict=True)
        if count < 2
    }


def screen(responses: Responses, to_compare: bool = True) -> Screening:
    """The same for every command."""
    names = responses.items
    reasons = _without_information(responses, to_compare)
    usable = np.array([name not in reasons for name in names])
    remarks = {}
    notes = []
    if reasons:
        verdict = (
            "Not testable, and left out of the matching" if to_compare else "Left out, since the answers do not vary"
        )
        notes.append(f"{verdict}: {listing(reasons)}.")
    for copy, original in _copies(responses).items():
        if usable[copy]:
            usable[copy] = False
            reasons[names[copy]] = f"A copy of {names[original]}; see that item."
            remarks[names[original]] = f"{names[copy]} is a copy of this item."
            notes.append(f"{names[copy]} is a copy of {names[original]}, and is not counted twice.")
    against = np.zeros(len(names), bool)
    # An adaptive test gives abler people harder items, so its answers do not correlate.
    if usable.sum() > 2 and not (responses.bank and responses.is_sparsely_answered):
        against[usable] = _against_the_rest(responses.select(usable))
    for item in np.flatnonzero(against):
        remarks[names[item]] = "Runs against the rest of the test: check its key, or use --reverse."
    if against.any():
        listed = listing(np.array(names)[against])
        notes.append(
            f"Running against the rest of the test, and not flipped: {listed}. Check the key, or use --reverse."
        )
    return Screening(usable, reasons, remarks, against, tuple(notes))


def screening_notes(responses: Responses) -> list[str]:
    """What `analyze` would say of the items, for each grouping variable or for everyone."""
    screenings = [screen(responses.grouped_by(grouping)) for grouping in responses.groupings]
    return list(
        dict.fromkeys(note for own in screenings or [screen(responses, to_compare=False)] for note in own.notes)
    )
