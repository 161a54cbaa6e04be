"""Ask before blanks, or marks that are no option, are scored wrong where they may stand for items not given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from itemlens.engines.arrays import Array, divide
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.forms import FEWEST_IN_A_GROUP, Spread, block_left_blank, inferred_forms, spread_of
from itemlens.io.questions import Values, flags_for_values
from itemlens.io.raw import Raw
from itemlens.io.reading import BLANK, Reading, code_flags
from itemlens.io.words import Blank

_UNLIKE_OMISSION = 0.25
"""A group's share of blanks on an item, over both its own on other items and the other groups' on this one."""
_MOST_MARKS = 10


def _skipped_by_a_group(is_blank: Array, is_given: Array, groups: Sequence[Array]) -> list[int]:
    """The items that one group left blank far more often than omission explains."""
    is_odd = np.zeros(is_blank.shape[1], bool)
    for group in groups:
        for label in np.unique(group):
            asked = is_given[group == label].sum(axis=0)
            blanks = is_blank[group == label].sum(axis=0)
            others_asked = is_given.sum(axis=0) - asked
            own_share = divide(blanks, asked)
            others_share = divide(is_blank.sum(axis=0) - blanks, others_asked)
            excess = own_share - np.maximum(others_share, 2 * np.median(own_share))
            fewest = np.minimum(asked, others_asked)
            by_chance = divide(2, np.sqrt(fewest))  # four standard errors of a share, at most
            is_odd |= (fewest >= FEWEST_IN_A_GROUP) & (excess > np.maximum(_UNLIKE_OMISSION, by_chance))
    return np.flatnonzero(is_odd).tolist()


@dataclass(frozen=True)
class HiddenForms:
    raw: Raw
    reading: Reading
    order: Sequence[int]
    """The items as they were put."""
    groups: Sequence[Array]

    def _find(self, is_blank: Array) -> tuple[list[str], str] | None:
        """The items whose blanks, in the sampled people, look like a form and not like omission; and in what way."""
        people = self.raw.sampled_people()
        is_given = (self.raw.codes[people] != Blank.NOT_ADMINISTERED)[:, self.order]
        is_blank = is_blank[:, self.order]
        is_trailing = np.minimum.accumulate((is_blank | ~is_given)[:, ::-1], axis=1)[:, ::-1]
        is_skipped = is_blank & ~is_trailing
        if block := block_left_blank(is_skipped if self.reading.settings.not_reached else is_blank):
            how = f"{is_blank[:, block].all(axis=1).mean():.0%} of the people lack all of them, and few lack only some"
        elif block := _skipped_by_a_group(is_skipped, is_given, [group[people] for group in self.groups]):
            how = "one group lacks far more of these answers than of any others"
        else:
            return None
        return [self.raw.items[self.order[position]].name for position in block], how

    def ask_about_blanks(self) -> None:
        is_blank = np.isin(self.raw.codes[self.raw.sampled_people()], [Blank.PLAIN, Blank.DECLARED])
        if is_blank.any() and (found := self._find(is_blank)):
            items, how = found
            not_given = code_flags("--not-administered", self.reading.targets.specs(items), [BLANK])
            raise InputError(
                f"The blanks of {listing(items)} look like a form without them: {how}. If they were not given, add "
                f"{not_given}, or name the forms with --booklet. If they were skipped, add --omitted wrong."
            )

    def ask_about_marks(self, marks: Values) -> None:
        raw = self.raw
        for mark in sorted({mark for own in marks.values() for mark in own}, key=len)[:_MOST_MARKS]:
            having = {name: [mark] for name, own in marks.items() if mark in own}
            is_mark = raw.sample([{mark: 1.0} if name in having else {} for name in raw.names]) == 1
            is_design = is_mark.mean() > 0.05 and (
                spread_of(is_mark) is not Spread.OMISSIONS or inferred_forms(~is_mark, self.order)
            )
            if is_design or self._find(is_mark):
                times = counted(sum(item.given[mark] for item in raw.items if item.name in having), "time")
                not_given = flags_for_values("--not-administered", raw, self.reading, having)
                skipped = flags_for_values("--missing", raw, self.reading, having)
                raise InputError(
                    f"{quoted(mark)} is no option, and stands {times} in {listing(having, 4)}, in a pattern like that "
                    f"of booklets. If the item was not given, add {not_given}. If it was skipped, add {skipped}."
                )
