"""Tell omitted, not reached and not administered items apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from itemlens.data.responses import Forms, Grouping
from itemlens.engines.arrays import Array, Matrix, divide, looked_up
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.forms import FEWEST_IN_A_GROUP, STRAY_SHARE, Spread, forms_of, inferred_forms, spread_of
from itemlens.io.hidden_forms import HiddenForms
from itemlens.io.questions import Values, flags_for_values
from itemlens.io.raw import CODES, FIRST_BLANK, Raw
from itemlens.io.reading import BLANK, Reading
from itemlens.io.words import Blank

_UNEXPLAINED = (Blank.PLAIN, Blank.DECLARED)


@dataclass(frozen=True)
class Rules:
    """Whether each kind of blank is scored wrong."""

    omitted: bool
    not_reached: bool


@dataclass(frozen=True, eq=False)
class Unanswered:
    forms: Forms | None
    counts: Array
    """(2, items) omitted, and not reached."""


def _answered_or(raw: Raw, kinds: Sequence[Blank]) -> Matrix:
    """(people, items) true for answers, and for these kinds of blank."""
    is_wanted = np.zeros(CODES, bool)
    is_wanted[[*range(1, FIRST_BLANK), *kinds]] = True
    if sparse.issparse(raw.codes):
        return sparse.csc_array((is_wanted[raw.codes.data], raw.codes.indices, raw.codes.indptr), raw.codes.shape)
    return looked_up(is_wanted, raw.codes.T).reshape(raw.codes.shape[::-1]).T


def _count(raw: Raw, kind: Blank) -> Array:
    """(items,) the cells that are now of this kind."""
    return np.array([np.count_nonzero(raw.entries(item)[1] == kind) for item in range(len(raw.items))])


def _replace(raw: Raw, old: Blank, new: Blank) -> None:
    for item in range(len(raw.items)) if raw.total(old) else ():
        _, codes = raw.entries(item)
        codes[codes == old] = new


def _skipped_or_not_given(share: float, spread: Spread) -> InputError:
    found = "they follow no booklets"
    if spread is Spread.DESIGN:
        found = "they lie as they do when each person gets a different set of items"
    return InputError(
        f"{share:.0%} of the cells are blank, and {found}. If people saw every item and skipped these, add "
        f"--missing {BLANK}. If they were not given them, add --not-administered {BLANK}."
    )


def _kinds_not_given(raw: Raw, reading: Reading, rules: Rules) -> Sequence[Blank]:
    """Where there are no forms: the kinds of unexplained blank that all stand for items not given."""
    plain, declared = map(raw.total, _UNEXPLAINED)
    if not plain and not declared:
        return ()
    is_blank = np.isin(raw.codes[raw.sampled_people()], _UNEXPLAINED)
    spread = spread_of(is_blank[:, ~is_blank.all(axis=0)])
    if spread is Spread.OMISSIONS:
        return ()
    if plain and declared:
        return [Blank.PLAIN if plain > declared else Blank.DECLARED]
    if raw.total(Blank.OMITTED):  # omissions have a code of their own
        return _UNEXPLAINED
    is_told = reading.settings.omitted is not None
    if spread is Spread.DESIGN:
        if rules.omitted and is_told:  # the flag would have nothing to apply to
            raise _skipped_or_not_given(is_blank.mean(), spread)
        return _UNEXPLAINED
    if rules.omitted and not is_told:
        raise _skipped_or_not_given(is_blank.mean(), spread)
    return () if rules.omitted or is_blank.mean() < 0.4 else _UNEXPLAINED


def _unseen_by_groups(answered: Array, given: Array, groups: Sequence[Array]) -> Array:
    """(people,) true in a group, and not a tiny one, that left an item blank but for a few stray answers."""
    unseen = np.full(len(given), not answered.any())
    for group in groups:
        # By group: not given, given and blank, answered.
        _, blank, answers = (
            np.bincount(3 * group + given + (given & answered), minlength=3 * group.max() + 3).reshape(-1, 3).T
        )
        share = divide(answers, blank + answers)
        is_large = blank + answers >= FEWEST_IN_A_GROUP
        if (is_unseen := is_large & (share <= STRAY_SHARE * share[is_large].max(initial=0))).any():
            unseen |= is_unseen[group]
    return unseen


def _mark_not_administered(raw: Raw, forms: Forms | None, kinds: Sequence[Blank], groups: Sequence[Array]) -> None:
    """The blanks of these kinds and, whatever their code, those outside a person's form or unseen by their group."""
    for item in range(len(raw.items)):
        people, codes = raw.entries(item)
        is_blank = (codes == Blank.PLAIN) | (codes >= FIRST_BLANK)
        if not is_blank.any():
            continue
        given = np.ones(len(codes), bool) if forms is None else forms.items[:, item][forms.codes[people]]
        for kind in (*kinds, Blank.NOT_ADMINISTERED):
            given &= codes != kind
        given &= ~_unseen_by_groups(~is_blank, given, [group[people] for group in groups])
        codes[is_blank & ~given] = Blank.NOT_ADMINISTERED


def _mark_not_reached(raw: Raw, order: Sequence[int]) -> None:
    """The first blank of a person's final run was seen and skipped; those after it were not reached."""
    has_answer = np.zeros(raw.people, bool)
    following = np.full(raw.people, -1)
    for item in reversed(order):
        codes = raw.codes[:, item]
        trailing = (codes == Blank.OMITTED) & ~has_answer
        has_answer |= codes < FIRST_BLANK
        if trailing.any():
            later = np.flatnonzero(trailing & (following >= 0))
            raw.codes[later, following[later]] = Blank.NOT_REACHED
            following[trailing] = item


def _file_codes_omissions(raw: Raw, reading: Reading) -> bool:
    """Whether the file has its own code for an omission, and none for an item not given. A plain blank is then that."""
    if raw.total(Blank.NOT_ADMINISTERED) or not reading.table.declared_missing:
        return False
    # A declared code that says nothing stands for omissions if it is found inside the forms.
    inside_forms = _count(raw, Blank.DECLARED).sum() if raw.total(Blank.DECLARED) else 0
    is_labelled = raw.total(Blank.OMITTED) > 0 and not reading.settings.missing
    return is_labelled or inside_forms > STRAY_SHARE * raw.total(Blank.DECLARED)


def mark_unanswered(
    raw: Raw,
    reading: Reading,
    rules: Rules,
    groupings: Sequence[Grouping],
    order: Sequence[int],
    marks: Values,
) -> Unanswered:
    """Give each blank its kind, in place. `order` lists the items as they were put, and `marks` are no options."""
    settings = reading.settings
    is_dense = not sparse.issparse(raw.codes)
    has_blanks = any(map(raw.total, Blank))
    groups = [grouping.codes + 1 for grouping in groupings if grouping.values is None]
    forms = None
    not_given: Sequence[Blank] = ()
    if settings.booklet:
        booklet, _ = reading.complete_labels(settings.booklet, "--booklet")
        forms = forms_of(_answered_or(raw, []), booklet, declared=True)
    elif is_dense and any(map(raw.total, (*_UNEXPLAINED, Blank.NOT_ADMINISTERED))):
        forms = inferred_forms(_answered_or(raw, [Blank.OMITTED, Blank.NOT_REACHED]), order)
        not_given = () if forms else _kinds_not_given(raw, reading, rules)
    if has_blanks:
        _mark_not_administered(raw, forms, not_given, groups)
    if _file_codes_omissions(raw, reading):
        _replace(raw, Blank.PLAIN, Blank.NOT_ADMINISTERED)
    if is_dense:
        hidden = HiddenForms(raw, reading, order, groups)
        if has_blanks and rules.omitted and settings.omitted is None and not settings.booklet:
            hidden.ask_about_blanks()
        hidden.ask_about_marks(marks)
    counts = np.zeros((2, len(raw.items)), int)
    if has_blanks:
        for kind in _UNEXPLAINED:
            _replace(raw, kind, Blank.OMITTED)
        if is_dense and not raw.total(Blank.NOT_REACHED):
            _mark_not_reached(raw, order)
        if is_dense and forms is None and raw.total(Blank.NOT_ADMINISTERED):
            forms = inferred_forms(raw.codes != Blank.NOT_ADMINISTERED, order, is_exact=True)
        counts = np.array([_count(raw, Blank.OMITTED), _count(raw, Blank.NOT_REACHED)])
    return Unanswered(forms if forms and len(forms.items) > 1 else None, counts)


def describe_blanks(raw: Raw, reading: Reading, rules: Rules, unanswered: Unanswered) -> None:
    """One line on the kinds of blank."""
    blanks = sum(map(raw.total, Blank))
    phrases = []
    flags = []
    kinds = {"omitted": rules.omitted, "not reached": rules.not_reached}
    for count, (kind, is_wrong) in zip(unanswered.counts.sum(axis=1), kinds.items(), strict=True):
        if count:
            phrases.append(f"{counted(count, 'answer')} {kind}, and {'scored wrong' if is_wrong else 'left missing'}")
            flags.append(f"--{kind.replace(' ', '-')}")
    if flags:
        phrases[-1] += f" ({' and '.join(flags)} {'changes' if len(flags) == 1 else 'change'} this)"
    if not_given := blanks - unanswered.counts.sum():
        phrases.append(f"{counted(not_given, 'blank')} where the item was not administered, left missing")
    line = f"{'; '.join(phrases)}." if phrases else "No answer is blank."
    listed = (*reading.settings.missing, *reading.settings.not_administered, *reading.settings.not_reached_code)
    if (coded := blanks - raw.total(Blank.PLAIN)) and not any(entry.endswith(BLANK) for entry in listed):
        line += f" {counted(coded, 'cell')} had a code or a label for no answer."
    reading.note(line)
    if unanswered.forms:
        source = "" if unanswered.forms.declared else ", read from the pattern of missing answers"
        reading.note(f"{len(unanswered.forms.items):,} booklets{source}.")


def describe_marks(raw: Raw, reading: Reading, marks: Values) -> None:
    if not (count := sum(item.given[mark] for item in raw.items for mark in marks.get(item.name, ()))):
        return
    # Anything longer may be something that one person wrote.
    short = {name: [mark for mark in own if len(mark) <= 3] for name, own in marks.items()}
    shown = sorted({mark for own in short.values() for mark in own})
    note = f"{counted(count, 'answer')} outside the options, and scored wrong."
    if 0 < len(shown) <= 8:
        remedy = flags_for_values("--missing", raw, reading, short)
        note += f" To count {listing(map(quoted, shown))} as omitted, add {remedy}."
    reading.note(note)
