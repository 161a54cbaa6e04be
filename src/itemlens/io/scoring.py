"""What each raw value is worth: by a key, by named levels, or as the number that it is."""

import os
import re
from collections import Counter
from typing import Any

from itemlens import limits
from itemlens.errors import InputError, counted, listing, quoted
from itemlens.io.formats import open_table
from itemlens.io.names import Names, folded, split_commas
from itemlens.io.people import Reading
from itemlens.io.raw import RawItem, too_many_values
from itemlens.io.strays import stray_score
from itemlens.io.table import as_number, same_value, spelled

ALREADY_SCORED = "scored"
"""In a key, marks an item whose column holds scores and not options."""
REAL_SCORE = "If it is a real score, list all the scores with --levels."
_WORDS = {"false": 0, "true": 1, "no": 0, "yes": 1, "incorrect": 0, "correct": 1, "wrong": 0, "right": 1}
_FEW_VALUES = 10
"""With more, a column in which no value repeats is not an item."""
Scores = dict[str, int]


def by_item(source: Any, column: str, flag: str) -> dict[str, str]:
    """A mapping from item to text, given as one or as a table with the columns `item` and `column`."""
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "columns"):
        if not hasattr(source, "items"):
            raise InputError(
                f"{flag} is a {type(source).__name__}. Give a file, a frame, or a dict from item to {column}."
            )
        return {spelled(item): spelled(value) for item, value in source.items()}
    table = open_table(source, ["item", column])
    named = [name for name in table.header if name]
    wanted = named if len(named) == 2 and "item" in table.names else ["item", column]
    wanted = sorted(wanted, key=lambda name: folded(name) != "item")
    items, values = table.columns([table.names.one(name, flag) for name in wanted])
    entries: dict[str, str] = {}
    for row, (item_code, value_code) in enumerate(zip(items.codes, values.codes, strict=True)):
        item, value = items.values[item_code], values.values[value_code]
        if item and entries.setdefault(item, value) != value:
            raise InputError(f"{table.at(row)}: {quoted(item)} is listed again with another {column}. Keep one.")
    return entries


def option_name(text: str) -> str:
    """One spelling for an option: "c, b" and "BC" are the same choice."""
    letters = re.sub(r"[\s,;+&/]", "", text).upper()
    if re.fullmatch(r"[A-J]+", letters) and len(set(letters)) == len(letters):
        return "".join(sorted(letters))
    number = as_number(text)
    return text.upper() if number is None else f"{number:g}"


def _given(item: RawItem) -> dict[str, int]:
    return {value: count for value, count in zip(item.values, item.counts, strict=True) if value is not None}


def keyed_scores(items: list[RawItem], reading: Reading) -> dict[str, Scores]:
    key = {item: value for item, value in by_item(reading.settings.key, "key", "--key").items() if value}
    names, scores = Names(list(key), "the key", "item"), {}
    if absent := [item.name for item in items if item.name not in names]:
        raise InputError(
            f"The key has no entry for {listing(map(quoted, absent))}. Add the right option, "
            f"or {quoted(ALREADY_SCORED)} "
            "for an item that holds scores, or leave the item out of --items."
        )
    for item in items:
        entry = key[names.one(item.name, "--key")]
        if folded(entry) == ALREADY_SCORED:
            continue
        right = {option_name(part.strip()) for part in entry.split("|")}
        chosen = {value: option_name(value) for value in _given(item)}
        if chosen and (unchosen := right - set(chosen.values())):
            raise InputError(
                f"The key for {item.name} is {quoted(min(unchosen))}, which nobody chose. "
                f"Found: {listing(map(quoted, sorted(set(chosen.values()))), 16)}. "
                "Correct the key or leave the item out."
            )
        scores[item.name] = {value: int(option in right) for value, option in chosen.items()}
    return scores


def refusal(reading: Reading, item: RawItem, value: str, trouble: str, remedy: str) -> InputError:
    as_missing = f"If it means no answer, add --missing {_typed(value)}."
    remedies = f"{remedy} {as_missing}" if 5 * _given(item)[value] > sum(item.counts) else f"{as_missing} {remedy}"
    return InputError(
        f"{item.name} has the value {quoted(value)} {counted(_given(item)[value], 'time')} (first at "
        f"{reading.table.at(item.first_row(value))}), {trouble}. {remedies}"
    )


def _typed(value: str) -> str:
    return value if re.fullmatch(r"[\w.-]+", value) else f"'{value[:60]}'"


def _numbers(item: RawItem, reading: Reading, levels: dict[str, int]) -> Scores:
    given, scores = _given(item), {}
    if len(set(map(same_value, given))) > limits.CATEGORIES or len(given) == sum(given.values()) > _FEW_VALUES:
        raise too_many_values(reading.table.place, item.name, len(given))
    on_levels = any(same_value(value) in levels for value in given)
    for value in sorted(given, key=lambda value: -given[value]):
        if on_levels and same_value(value) not in levels:
            raise refusal(reading, item, value, "which is not among --levels", "Otherwise add it to --levels.")
        number = levels[same_value(value)] if on_levels else _WORDS.get(folded(value), as_number(value))
        if number is None:
            remedy = "For raw answers give --key; for answers in words, list them in order with --levels."
            raise refusal(reading, item, value, "which is not a score", remedy)
        if number != int(number):
            remedy = "For part marks, list the scores in order with --levels, or leave the column out of --items."
            raise refusal(reading, item, value, "which is not a whole number", remedy)
        scores[value] = int(number)
    return scores


def level_scores(reading: Reading) -> dict[str, int]:
    """What each of --levels is worth: itself if they are rising whole numbers, and otherwise its rank."""
    listed = split_commas(reading.settings.levels)
    whole = [int(number) for number in map(as_number, listed) if number is not None and number.is_integer()]
    if len(whole) == len(listed) and whole == sorted(whole):
        return dict(zip(map(same_value, listed), whole, strict=True))
    reading.note(f"Answers are scored {listing((f'{level} = {rank}' for rank, level in enumerate(listed)), 12)}.")
    return {same_value(level): rank for rank, level in enumerate(listed)}


def scale_ends(scores: dict[str, Scores], reading: Reading) -> dict[str, tuple[int, int]]:
    """Each item's lowest and highest possible score. A rating whose end nobody chose has the test's usual ends."""
    own = {name: (min(values.values(), default=0), max(values.values(), default=0)) for name, values in scores.items()}
    declared = list(level_scores(reading).values())
    low, high = (declared[0], declared[-1]) if declared else Counter(own.values()).most_common(1)[0][0]
    return {
        name: (low, high) if low <= ends[0] and ends[1] <= high and ends != (0, 1) else ends
        for name, ends in own.items()
    }


def plain_scores(items: list[RawItem], reading: Reading) -> dict[str, Scores]:
    levels = level_scores(reading)
    scores: dict[str, Scores] = {}
    by_values: dict[tuple[str | None, ...], Scores] = {}
    for item in items:
        if (values := tuple(item.values)) not in by_values or len(values) > _FEW_VALUES:
            by_values[values] = _numbers(item, reading, levels)
        scores[item.name] = by_values[values]
    scales = [set(own.values()) for own in scores.values()]
    checked: list[set[int]] = []
    for item, scale in zip(items, scales, strict=True):
        if scale in checked:
            continue
        own = sorted(scale)
        if not levels and (stray := stray_score(own, scales)) is not None:
            value = next(value for value, score in scores[item.name].items() if score == stray)
            trouble = f"beside {listing(score for score in own if score != stray)}"
            if elsewhere := sum(stray in other for other in scales) - 1:
                trouble += f"; so {'does' if elsewhere == 1 else 'do'} {counted(elsewhere, 'other item')}"
            raise refusal(reading, item, value, trouble, REAL_SCORE)
        checked.append(scale)
        span = own[-1] - own[0] if own else 0
        limits.require_at_most(span, limits.POINTS, f"Points on {item.name}", "Check --items and --missing.")
    return scores
