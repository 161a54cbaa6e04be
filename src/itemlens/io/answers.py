"""Turn raw answers into scores, telling omitted, not reached and not administered items apart."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from itemlens.data.responses import Choices, Forms
from itemlens.engines.answers import SPARSE_BELOW, Answers
from itemlens.engines.arrays import Array, Matrix, looked_up, starts
from itemlens.errors import counted, listing
from itemlens.io.ends import misplaced_end
from itemlens.io.forms import forms_of, inferred_forms
from itemlens.io.names import Names
from itemlens.io.people import Reading
from itemlens.io.raw import Raw
from itemlens.io.scoring import REAL_SCORE, Scores, keyed_scores, option_name, plain_scores, refusal, scale_ends

OMITTED, NOT_REACHED = "(omitted)", "(not reached)"
_OMITTED_CODE, _NOT_REACHED_CODE = 126, 127


@dataclass(frozen=True, eq=False)
class Scored:
    answers: Answers
    lowest: Array
    choices: Choices
    forms: Forms | None
    has_answer: Array
    """(people,)"""


class _Layout(NamedTuple):
    """What an item's raw codes become, as scores and as choices."""

    to_score: Array
    to_choice: Array
    points: Array
    lowest: int
    labels: tuple[str, ...]
    right: tuple[bool, ...]

    @classmethod
    def of(
        cls, worth: tuple[Any, ...], values: tuple[str | None, ...], floor: int, wrong: tuple[bool, ...], is_keyed: bool
    ) -> "_Layout":
        """`wrong` says whether any omitted, and any unreached, answers are scored at the `floor`."""
        scores = {value: score for value, score in zip(values, worth, strict=True) if value is not None}
        levels = sorted({*scores.values(), *([floor] if any(wrong) or not scores else [])})
        shown = {value: option_name(value) if is_keyed else str(score) for value, score in scores.items()}
        options = sorted(set(shown.values()), key=lambda option: (len(option), option))
        to_score, to_choice = np.zeros((2, 128), np.int8)
        for code, value in enumerate(values, 1):
            if value is not None:
                to_score[code], to_choice[code] = levels.index(scores[value]) + 1, options.index(shown[value]) + 1
        to_score[_OMITTED_CODE:], to_choice[_OMITTED_CODE:] = wrong, [len(options) + 1, len(options) + 2]
        labels, correct = (*options, OMITTED, NOT_REACHED), {shown[value] for value, score in scores.items() if score}
        right = tuple(label in correct for label in labels)
        return cls(to_score, to_choice, np.array(levels) - levels[0], levels[0], labels, right)


def _recoded(codes: Matrix, lookup: Array) -> Matrix:
    """Each item's codes through its row of `lookup`."""
    if sparse.issparse(codes):
        item = np.repeat(np.arange(codes.shape[1], dtype=np.int16), np.diff(codes.indptr))
        recoded = sparse.csc_array((lookup[item, codes.data], codes.indices, codes.indptr), codes.shape).tocsr()
        recoded.eliminate_zeros()
        return recoded
    by_item = np.empty(codes.shape[::-1], np.int8)
    for position, table in enumerate(lookup):
        by_item[position] = looked_up(table, codes[:, position])
    return sparse.csr_array(by_item.T) if np.count_nonzero(by_item) < SPARSE_BELOW * by_item.size else by_item.T


def _mark_unanswered(raw: Raw, forms: Forms | None, groups: list[Array]) -> tuple[Array, Array]:
    """Give omitted and unreached items their own codes, in place. Returns their (2, items) counts, and who answered."""
    codes, items = raw.codes, range(len(raw.items))
    is_sparse = sparse.issparse(codes)
    columns = [codes.data[codes.indptr[j] : codes.indptr[j + 1]] if is_sparse else codes[:, j] for j in items]
    for item, column in zip(raw.items, columns, strict=True):
        if None in item.values:
            column[column == item.values.index(None) + 1] = _OMITTED_CODE
    if is_sparse:
        has_answer = np.bincount(codes.indices[codes.data < _OMITTED_CODE], minlength=codes.shape[0]) > 0
    else:
        has_answer, is_last = np.zeros(len(codes), bool), np.full(len(codes), -1)
        for j in reversed(items):
            column = columns[j]
            if forms is not None and not column.all():
                given = forms.items[forms.codes, j]
                for group in groups:  # an item that a whole group, and not a tiny one, left blank was not put to it
                    asked = np.bincount(group, given)
                    given &= ((np.bincount(group, column > 0) > 0.005 * asked) | (asked < 20))[group]
                column[given & (column == 0)] = _OMITTED_CODE
            trailing = (column == _OMITTED_CODE) & ~has_answer
            has_answer |= (column > 0) & (column < _OMITTED_CODE)
            if trailing.any():
                # The first blank of the final run was seen and skipped; those after it were not reached.
                later = np.flatnonzero(trailing & (is_last >= 0))
                codes[later, is_last[later]] = _NOT_REACHED_CODE
                is_last[trailing] = j
    counts = [[np.count_nonzero(column == code) for column in columns] for code in (_OMITTED_CODE, _NOT_REACHED_CODE)]
    return np.array(counts), has_answer


def _item_scores(raw: Raw, reading: Reading) -> tuple[list[Scores], set[str], dict[str, tuple[int, int]]]:
    keyed = {} if reading.settings.key is None else keyed_scores(raw.items, reading)
    scores = keyed | plain_scores([item for item in raw.items if item.name not in keyed], reading)
    if keyed:
        reading.note(f"{counted(len(keyed), 'item')} scored right or wrong by the key.")
    ends = scale_ends(scores, reading) | dict.fromkeys(keyed, (0, 1))
    if reading.settings.reverse:
        names = Names([item.name for item in raw.items], reading.table.place, "item")
        flipped = names.find(reading.settings.reverse, "--reverse")
        for name in flipped:
            scores[name] = {value: sum(ends[name]) - score for value, score in scores[name].items()}
        reading.note(f"Scored in reverse, as asked: {listing(flipped)}.")
    return [scores[item.name] for item in raw.items], set(keyed), ends


def _forms(raw: Raw, booklet: Array | None) -> Forms | None:
    if booklet is not None:
        return forms_of(raw.codes > 0, booklet, declared=True)
    return None if sparse.issparse(raw.codes) else inferred_forms(raw.codes > 0)


def score(raw: Raw, reading: Reading, booklet: Array | None, groups: list[Array]) -> Scored:
    settings, (people, items) = reading.settings, raw.codes.shape
    scores, keyed, ends = _item_scores(raw, reading)
    blanks = people * items - sum(sum(item.counts) for item in raw.items)
    coded = sum(item.counts[item.values.index(None)] for item in raw.items if None in item.values)
    forms = _forms(raw, booklet) if blanks or booklet is not None else None
    unanswered, has_answer = np.zeros((2, items), int), np.ones(people, bool)
    if blanks or coded:
        # Where omissions have a code of their own, a blank can only mean that the item was not given.
        is_declared = bool(coded) and any(item.name in reading.table.declared_missing for item in raw.items)
        unanswered, has_answer = _mark_unanswered(raw, None if is_declared else forms, [own + 1 for own in groups])
    omitted = settings.omitted or ("wrong" if keyed else "missing")
    rules = omitted, settings.not_reached or omitted

    layouts: list[_Layout] = []
    known: dict[Hashable, _Layout] = {}
    is_wrong = (unanswered.T > 0) & [rule == "wrong" for rule in rules]
    for item, own, wrong in zip(raw.items, scores, is_wrong.tolist(), strict=True):
        floor = 0 if ends[item.name] == (1, 1) else ends[item.name][0]
        traits = (
            tuple(own.get(value or "") for value in item.values),
            tuple(item.values),
            floor,
            tuple(wrong),
            item.name in keyed,
        )
        layouts.append(known.get(traits) or known.setdefault(traits, _Layout.of(*traits)))
    to_score, to_choice = np.array([own.to_score for own in layouts]), np.array([own.to_choice for own in layouts])
    points, lowest = [own.points for own in layouts], np.array([own.lowest for own in layouts])
    labels = {item.name: own.labels for item, own in zip(raw.items, layouts, strict=True)}
    right = {item.name: own.right for item, own in zip(raw.items, layouts, strict=True) if item.name in keyed}

    is_scored = not (blanks or coded) and ((to_score == 0) | (to_score == np.arange(128)))[:, :_OMITTED_CODE].all()
    answers = Answers(
        raw.codes if is_scored else _recoded(raw.codes, to_score), np.array([*map(len, points)]), np.concatenate(points)
    )
    if not settings.levels and (misplaced := misplaced_end(answers)):
        j, category = misplaced
        value = next(value for value, worth in scores[j].items() if worth == lowest[j] + points[j][category])
        trouble = "at the end of its scale, though the people who gave it are middling on the other items"
        raise refusal(reading, raw.items[j], value, trouble, REAL_SCORE)
    sizes = np.array([*map(len, labels.values())])
    same = not keyed and not unanswered.any() and all(len(o) <= 12 for o in labels.values()) and lowest.min() >= 0
    chosen = answers.codes if same else _recoded(raw.codes, to_choice)
    choices = Choices(Answers(chosen, sizes, np.zeros(starts(sizes)[-1], np.int64)), labels, right)
    _describe(reading, answers, lowest, [item.name for item in raw.items])
    _count_unanswered(reading, unanswered.sum(axis=1), rules, coded, blanks + coded - unanswered.sum())
    if forms is not None and len(forms.items) > 1:
        source = "" if forms.declared else ", read from the pattern of missing answers"
        reading.note(f"{len(forms.items):,} booklets{source}.")
    return Scored(answers, lowest, choices, forms if forms and len(forms.items) > 1 else None, has_answer)


def _describe(reading: Reading, answers: Answers, lowest: Array, names: list[str]) -> None:
    varying = answers.categories > 1
    for start in np.unique(lowest[varying & (lowest != 0)]):
        reading.note(f"{counted((varying & (lowest == start)).sum(), 'item')} coded from {start}, counted from 0.")
    steps = np.diff(answers.points, prepend=0)[answers.category_of_cell > 0]
    step = np.gcd.reduce(steps) if len(steps) else 1
    skipping = np.flatnonzero((answers.top_points > step * (answers.categories - 1)) & (answers.categories > 2))
    if len(skipping):
        reading.note(
            f"Nobody chose a middle category of {listing(names[j] for j in skipping)}. Scores keep their values; "
            "models have one threshold fewer."
        )


def _count_unanswered(reading: Reading, counts: Array, rules: tuple[str, str], coded: int, not_given: int) -> None:
    if coded:
        reading.note(f"{counted(coded, 'cell')} with a missing-value code read as no answer.")
    for count, rule, kind, flag in zip(
        counts, rules, ("omitted", "not reached"), ("omitted", "not-reached"), strict=True
    ):
        if count:
            fate = "scored wrong" if rule == "wrong" else "left missing"
            reading.note(f"{counted(count, 'answer')} {kind}, and {fate} (--{flag} changes this).")
    if not_given:
        reading.note(f"{counted(not_given, 'blank')} where the item was not administered, left missing.")
