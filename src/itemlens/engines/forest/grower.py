"""The tree grower's kernels. They allocate nothing, so reference counting is off (`_nrt=False`).

A tree carries three sets of rows down its splits: those that choose the splits, those that fill the leaves of an
honest tree, and those that it predicts out of bag.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

from itemlens.engines.forest.plan import Rules, Sampling, Target
from itemlens.engines.jit import kernel

COLUMN, THRESHOLD, MISSING_RIGHT, CHILD = range(4)
"""The fields of a node. Codes up to the threshold go left, to CHILD, and others to CHILD + 1. A leaf's CHILD is 0."""
COUNT, WEIGHT, LOW_TREATMENT, TREATMENT, TREATMENT_SQUARED, RESPONSE = range(6)
"""What a row adds to a histogram. Further outputs follow RESPONSE."""
LANES = 8
SPLITTING, FILLING, PREDICTED = range(3)
START, END = range(2)

step = kernel(_nrt=False, no_cpython_wrapper=True, forceinline=True)
vector_step: Any = intrinsic
index: Any = np.uint64  # an unsigned index spares Numba's test for a negative one


class Scratch(NamedTuple):
    random: np.ndarray  # (1,) state of the generator
    pool: np.ndarray  # the pool, shuffled
    drawn: np.ndarray  # (2, rows) times drawn for splitting and for filling
    rows: np.ndarray  # (4, rows + 1) the three sets, each ordered by node, and room to partition one
    spans: np.ndarray  # (depth, 2, 3) start and end in each set, for the nodes that wait
    waiting: np.ndarray  # (depth,) those nodes
    columns: np.ndarray  # all columns, a node's candidates first
    terms: np.ndarray  # (rows, width) what each row adds to a histogram
    histogram: np.ndarray  # (codes of all columns, width), zero between nodes
    occupied: np.ndarray  # codes of one column that occur in a node
    sums: np.ndarray  # (2, width) of a node, and of its left child
    mean: np.ndarray  # (values,) of a leaf


@vector_step
def _add_lanes(_: Any, total: Any, row: Any, terms: Any, source: Any, lane: Any) -> Any:
    """total[row, lane : lane + LANES] += terms[source, lane : lane + LANES], as one instruction."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(position: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, args[position])
            start = builder.add(builder.mul(args[position + 1], builder.extract_value(array.shape, 1)), args[4])
            return builder.bitcast(builder.gep(array.data, [start]), ir.VectorType(ir.FloatType(), LANES).as_pointer())

        left = address(0)
        right = address(2)
        builder.store(builder.fadd(builder.load(left, align=4), builder.load(right, align=4)), left, align=4)

    return types.void(total, types.int64, terms, types.int64, types.int64), generate


@step
def _uniform(state: np.ndarray) -> float:
    """The SplitMix64 generator."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@step
def _draw_rows(sampling: Sampling, predicted: np.ndarray, work: Scratch) -> None:
    pool = work.pool
    drawn = work.drawn
    rows = work.rows
    for row in range(drawn.shape[1]):
        drawn[SPLITTING, row] = drawn[FILLING, row] = 0
    for place in range(len(pool)):
        pool[place] = sampling.pool[place]
    for stratum in range(len(sampling.draws)):
        start = sampling.bounds[stratum]
        end = sampling.bounds[stratum + 1]
        for draw in range(sampling.draws[stratum]):
            place = index(start + int(_uniform(work.random) * (end - start)))
            drawn[index(draw & sampling.honest), pool[place]] += 1
            if not sampling.replace:
                end -= 1
                pool[place] = pool[index(end)]
    splitting = filling = unseen = 0
    for row in range(drawn.shape[1]):
        splits = drawn[SPLITTING, row] > 0
        fills = drawn[FILLING, row] > 0
        rows[SPLITTING, index(splitting)] = rows[FILLING, index(filling)] = rows[PREDICTED, index(unseen)] = row
        splitting += splits
        filling += fills
        unseen += predicted[row] > (splits | fills)
    for role, size in enumerate((splitting, filling, unseen)):
        work.spans[0, START, role] = 0
        work.spans[0, END, role] = size


@step
def _worth_splitting(rows: np.ndarray, target: Target, drawn: np.ndarray, rules: Rules) -> bool:
    if len(rows) < 2 * rules.min_leaf:
        return False
    draws = 0
    varied = len(target.treatment) > 0
    for place in range(len(rows)):
        draws += drawn[SPLITTING, rows[place]]
        for output in range(target.response.shape[1]):
            varied |= target.response[rows[place], output] != target.response[rows[0], output]
        if varied & (draws >= rules.min_split):
            return True
    return False


@step
def _set_pseudo_outcomes(rows: np.ndarray, target: Target, terms: np.ndarray) -> None:
    """Make the response each row's influence on the node's slope (Athey, Tibshirani and Wager, 2019)."""
    total = sum_a = sum_y = sum_ay = sum_aa = 0.0
    for place in range(len(rows)):
        row = rows[place]
        weight = np.float64(terms[row, WEIGHT])
        a = target.treatment[row]
        y = target.response[row, 0]
        total += weight
        sum_a += weight * a
        sum_y += weight * y
        sum_ay += weight * a * y
        sum_aa += weight * a * a
    mean_a = np.float32(sum_a / total)
    mean_y = np.float32(sum_y / total)
    spread = sum_aa - sum_a * sum_a / total
    slope = np.float32((sum_ay - sum_a * sum_y / total) / spread if spread > 1e-10 * total else 0.0)
    for place in range(len(rows)):
        row = rows[place]
        a = target.treatment[row] - mean_a
        weighted = terms[row, WEIGHT] * a
        terms[row, RESPONSE] = weighted * (target.response[row, 0] - mean_y - slope * a)
        terms[row, LOW_TREATMENT] = a < 0
        terms[row, TREATMENT] = weighted
        terms[row, TREATMENT_SQUARED] = weighted * a


@step
def _draw_columns(rules: Rules, columns: np.ndarray, random: np.ndarray) -> int:
    tried = rules.mtry
    if rules.vary_mtry:
        tried = 0
        product = _uniform(random)
        floor = np.exp(-rules.mtry)
        while product > floor and tried < len(columns):
            tried += 1
            product *= _uniform(random)
    tried = min(max(tried, 1), len(columns))
    for place in range(tried):
        other = index(place + int(_uniform(random) * (len(columns) - place)))
        columns[place], columns[other] = columns[other], columns[place]
    return tried


@step
def _scan(
    bins: np.ndarray, codes: np.ndarray, sums: np.ndarray, outputs: int, causal: bool, rules: Rules
) -> tuple[float, int, bool]:
    """The best cut of bins taken in the order of `codes`: its score, its place, and if its right side is heavier."""
    best = -1.0
    best_place = 0
    best_weight = 0.0
    count = weight = low = a = aa = response = 0.0
    for output in range(RESPONSE + 1, RESPONSE + outputs):
        sums[1, output] = 0
    all_count = sums[0, COUNT]
    all_weight = sums[0, WEIGHT]
    all_low = sums[0, LOW_TREATMENT]
    least = float(rules.min_leaf) if causal else max(rules.min_leaf, rules.min_share * all_count)
    least_spread = rules.min_share * sums[0, TREATMENT_SQUARED]
    for place in range(len(codes) - 1):
        code = codes[place]
        count += bins[code, COUNT]
        weight += bins[code, WEIGHT]
        response += bins[code, RESPONSE]
        other_weight = all_weight - weight
        left = response**2
        right = (sums[0, RESPONSE] - response) ** 2
        for output in range(RESPONSE + 1, RESPONSE + outputs):
            sums[1, output] += bins[code, output]
            left += sums[1, output] ** 2
            right += (sums[0, output] - sums[1, output]) ** 2
        allowed = (count >= least) & (all_count - count >= least) & (other_weight > 0)
        if causal:
            low += bins[code, LOW_TREATMENT]
            a += bins[code, TREATMENT]
            aa += bins[code, TREATMENT_SQUARED]
            allowed &= (low >= least) & (count - low >= least)
            allowed &= (all_low - low >= least) & (all_count - all_low - (count - low) >= least)
            # The treatment is centred in the node, so the right side's sum is -a.
            allowed &= (aa - least_spread) * weight >= a * a
            allowed &= (sums[0, TREATMENT_SQUARED] - aa - least_spread) * other_weight >= a * a
        score = (left * other_weight + right * weight) / (weight * other_weight)
        if allowed & (score > best):
            best = score
            best_place = place
            best_weight = weight
    return best, best_place, 2 * best_weight < all_weight


@step
def _find_split(
    codes: np.ndarray, offsets: np.ndarray, rows: np.ndarray, target: Target, rules: Rules, work: Scratch
) -> tuple[int, int, int]:
    """Column (-1 if no split is allowed), threshold, and 1 if missing values go right."""
    histogram = work.histogram
    occupied = work.occupied
    sums = work.sums
    columns = work.columns
    width = histogram.shape[1]
    outputs = target.response.shape[1]
    causal = len(target.treatment) > 0
    tried = _draw_columns(rules, columns, work.random)
    for lane in range(0, width, LANES):
        # Two columns a pass: sums into the few bins of one column would wait for each other.
        for pair in range(0, tried, 2):
            first = columns[pair]
            second = columns[min(pair + 1, tried - 1)]
            first_start = offsets[first]
            second_start = offsets[second]
            for place in range(len(rows)):
                row = rows[place]
                _add_lanes(histogram, first_start + codes[first, row], work.terms, row, lane)
                if second != first:
                    _add_lanes(histogram, second_start + codes[second, row], work.terms, row, lane)
    best = -1.0
    split: Any = (-1, 0, 0)
    for candidate in range(tried):
        column = np.int64(columns[candidate])
        bins = histogram[offsets[column] : offsets[column + 1]]
        found = 0
        for code in range(len(bins)):
            occupied[index(found)] = code
            found += bins[code, COUNT] > 0
        if candidate == 0:
            for lane in range(width):
                sums[0, lane] = 0
            for lane in range(0, width, LANES):
                for place in range(found):
                    _add_lanes(sums, 0, bins, occupied[place], lane)
        # Missing values come first in the order of the codes, and in a second scan last.
        missing = occupied[0] == 0
        occupied[found] = 0
        for shift in range(1 + missing):
            order = occupied[shift : found + shift]
            score, place, heavier_right = _scan(bins, order, sums, outputs, causal, rules)
            if score > best:
                below = np.int64(order[place])
                above = np.int64(order[place + 1])
                threshold = len(bins) - 1 if above == 0 else (below + above - 1) // 2 if below else 0
                best = score
                split = (column, threshold, shift if missing else int(heavier_right))
        for lane in range(0, width, LANES):
            for place in range(found):
                for within in range(LANES):
                    bins[occupied[place], index(lane + within)] = 0
    return split


@step
def _partition(rows: np.ndarray, spare: np.ndarray, codes: np.ndarray, threshold: int, missing_right: int) -> int:
    """Put the rows that go left first and count them. It has no branch on the data, which would be a coin toss."""
    left = 0
    for place in range(len(rows)):
        row = rows[place]
        rows[index(left)] = spare[index(place - left)] = row
        left += ((codes[row] - missing_right) & 255) <= threshold - missing_right
    for place in range(len(rows) - left):
        rows[index(left + place)] = spare[place]
    return left


@step
def _leaf_mean(rows: np.ndarray, drawn: np.ndarray, target: Target, vote: bool, work: Scratch) -> None:
    mean = work.mean
    for value in range(len(mean)):
        total = weighted = 0.0
        for place in range(len(rows)):
            weight = np.float64(target.weights[rows[place]]) * drawn[rows[place]]
            total += weight
            weighted += weight * target.values[rows[place], value]
        mean[value] = weighted / total
    if vote:
        winner = 0
        most = -1.0
        for value in range(len(mean)):
            share = mean[value] + 1e-9 * _uniform(work.random)  # ties fall at random
            if share > most:
                winner = value
                most = share
        for value in range(len(mean)):
            mean[value] = value == winner


@kernel(_nrt=False)
def grow_trees(
    codes: np.ndarray,
    offsets: np.ndarray,
    target: Target,
    sampling: Sampling,
    rules: Rules,
    predicted: np.ndarray,
    seeds: np.ndarray,
    work: Scratch,
    nodes: np.ndarray,
    values: np.ndarray,
    out_of_bag: np.ndarray,
) -> int:
    """Grow a tree for each seed into `nodes` and `values`, roots first, and return the number of nodes.

    Each tree adds its prediction, and a 1 in the last column, to `out_of_bag` for the `predicted` rows not drawn.
    """
    rows = work.rows
    spans = work.spans
    waiting = work.waiting
    terms = work.terms
    mean = work.mean
    fills = FILLING if sampling.honest else SPLITTING
    size = len(seeds)
    for tree in range(len(seeds)):
        work.random[0] = seeds[tree]
        for column in range(len(work.columns)):
            work.columns[column] = column
        _draw_rows(sampling, predicted, work)
        for place in range(spans[0, END, SPLITTING]):
            row = rows[SPLITTING, place]
            terms[row, COUNT] = 1
            terms[row, WEIGHT] = target.weights[row] * work.drawn[SPLITTING, row]
            for output in range(target.response.shape[1]):
                terms[row, RESPONSE + output] = terms[row, WEIGHT] * target.response[row, output]
        top = 0
        waiting[0] = tree
        while top >= 0:
            node = waiting[top]
            span = spans[top]
            left = spans[top + 1]
            own = rows[SPLITTING, span[START, SPLITTING] : span[END, SPLITTING]]
            column = -1
            threshold = 0
            missing_right = 0
            if _worth_splitting(own, target, work.drawn, rules):
                if len(target.treatment):
                    _set_pseudo_outcomes(own, target, terms)
                column, threshold, missing_right = _find_split(codes, offsets, own, target, rules, work)
            if column < 0:
                _leaf_mean(
                    rows[fills, span[START, fills] : span[END, fills]], work.drawn[fills], target, rules.vote, work
                )
                for field in range(nodes.shape[1]):
                    nodes[node, field] = 0
                for value in range(len(mean)):
                    values[node, value] = mean[value]
                for place in range(span[START, PREDICTED], span[END, PREDICTED]):
                    row = rows[PREDICTED, index(place)]
                    out_of_bag[row, len(mean)] += 1
                    for value in range(len(mean)):
                        out_of_bag[row, value] += mean[value]
                top -= 1
                continue
            for role in range(3):
                start = span[START, role]
                end = span[END, role]
                middle = start + _partition(rows[role, start:end], rows[3], codes[column], threshold, missing_right)
                left[START, role] = start
                left[END, role] = middle
                # A side with no row to fill its leaves is pruned: the node carries on as the other side.
                if role == FILLING and sampling.honest and not start < middle < end:
                    span[START if middle == start else END, SPLITTING] = left[END, SPLITTING]
                    break
            else:
                for role in range(3):
                    span[START, role] = left[END, role]
                nodes[node, COLUMN] = column
                nodes[node, THRESHOLD] = threshold
                nodes[node, MISSING_RIGHT] = missing_right
                nodes[node, CHILD] = size
                waiting[top] = size + 1
                waiting[top + 1] = size
                top += 1
                size += 2
    return size
