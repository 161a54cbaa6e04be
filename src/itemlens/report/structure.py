"""Sentences on what the groups differ in besides ability and single items: a testlet, or a habit of answering."""

from collections.abc import Callable

from itemlens.data.blocks import SharedFactor
from itemlens.errors import counted, listing
from itemlens.report.wording import Narrator, capital

_MORE_OF = {
    "wording": "answers the items of one wording higher, and those of the other lower,",
    "agreeing": "agrees more, whichever way an item is worded,",
    "extremes": "uses the ends of the scale more",
    "careless": "answers at random more often",
    "speeded": "guesses on the last items more often",
    "omitting": "skips more items",
}


def _sentence(narrator: Narrator, factors: list[SharedFactor]) -> str:
    """For one factor, in the comparisons in which it differs the same way."""
    first = factors[0]
    focal = listing(narrator.group(factor.focal) for factor in factors)
    reference = narrator.group(first.reference)
    at_equal = capital(narrator.at_equal)
    if first.kind != "testlet":
        more, less = (focal, reference) if first.difference > 0 else (reference, focal)
        aside = " That is not counted against any item." if first.is_set_aside else ""
        return f"{at_equal}, {more} {_MORE_OF[first.kind]} than {less}.{aside}"
    if narrator.is_trait:
        claim = f"gets {'higher' if first.difference > 0 else 'lower'} scores from {focal} than from {reference}"
    else:
        claim = f"is {'easier' if first.difference > 0 else 'harder'} for {focal} than for {reference}"
    fate = "are counted together" if narrator.is_trait else "go to review as a whole"
    return f"{at_equal}, {first.name} {claim}. Its {counted(len(first.items), 'item')} {fate}."


def structure_sentences(narrator: Narrator, wanted: Callable[[SharedFactor], bool] = lambda _: True) -> list[str]:
    alike: dict[tuple[str, tuple[str, ...], bool], list[SharedFactor]] = {}
    for factor in narrator.variable.deciding.blocks.shared_factors:
        if factor.differs and wanted(factor):
            alike.setdefault((factor.kind, factor.items, factor.difference > 0), []).append(factor)
    sentences = []
    for factors in alike.values():
        scale = next(scale for scale in narrator.variable.scales if factors[0].items[0] in scale.items)
        sentence = _sentence(narrator, factors)
        sentences.append(f"{scale.name}: {sentence}" if narrator.has_scales else sentence)
    return sentences
