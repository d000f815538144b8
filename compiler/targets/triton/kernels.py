"""The Triton kernels. They read a program from tables, so one compiled kernel serves every rule set.

A block of threads owns ROWS rows and a scratch table of slots x ROWS, and works on LANES slots at a time.
Triton chooses which thread holds which element, so a barrier separates each store to a table from the loads
on either side of it. The interpreter has no threads, and would not notice one missing.

Gradients follow templates/torch/trace.py.j2, with keys that are integers:

    key = (goal * LIFT + side * sureness) * TAGS + column + 1        where goal and side are 1 or -1

Negating a literal negates its key, so a result's low bits, read as a signed number, are its *source*: one
more than the column it came from, with the sign of its gradient.
"""

import triton
import triton.language as tl

MIN, MAX, NOT = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
# A tile is up to LANES results of one step: op, first result slot, results, operands, offset of its operands.
TILE_FIELDS = tl.constexpr(5)

_TAGS = tl.constexpr(1 << 20)
_LIFT = tl.constexpr(1 << 32)
_MAGNITUDE_BITS = tl.constexpr(0x7FFFFFFF)
_INFINITY_BITS = tl.constexpr(0x7F800000)
_HALF_BITS = tl.constexpr(0x3F000000)
# How far a ruled label stays from the threshold, as in templates/torch/correct.py.j2.
_BELOW_HALF = tl.constexpr(0.5 - 2.0**-24)
_LOGIT_MARGIN = tl.constexpr(2.0**-21)

# Triton would otherwise compile again for each size that is 1 or a multiple of 16.
_SHAPE = ["num_rows", "width", "row_stride", "column_stride"]
_PROGRAM = ["slots", "loaded", "ruled", "floors", "limits", "num_tiles"]


@triton.jit(do_not_specialize=[*_SHAPE, *_PROGRAM, "goal_row_stride", "goal_column_stride"])
def forward(
    scores,
    goal,
    results,
    sources,
    values,
    keys,
    slot_of,
    limited,
    tiles,
    operands,
    num_rows,
    width,
    row_stride,
    column_stride,
    goal_row_stride,
    goal_column_stride,
    slots,
    loaded,
    ruled,
    floors,
    limits,
    num_tiles,
    CERTAIN: tl.constexpr,
    LOGITS: tl.constexpr,
    LANES: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Fills `results`, and `sources` unless it is None. `values` and `keys` are scratch, or None if not needed."""
    lane = tl.arange(0, LANES)[:, None].to(tl.int64)
    place = tl.arange(0, ROWS)[None, :].to(tl.int64)
    block = tl.program_id(0).to(tl.int64)
    own_table = block * slots * ROWS + place

    # The grid may be smaller than the batch, which is what bounds the scratch memory.
    for first_row in range(block * ROWS, num_rows, tl.num_programs(0).to(tl.int64) * ROWS):
        row = first_row + place
        in_batch = row < num_rows
        row_scores = scores + row * row_stride

        for first in range(0, loaded, LANES):
            column = first + lane
            is_loaded, is_score = column < loaded, (column < width) & in_batch
            slot = tl.load(slot_of + column, is_loaded, 0).to(tl.int64)
            score = tl.load(row_scores + column * column_stride, is_score, CERTAIN)
            if values is not None:
                value = tl.where(slot < ruled, _off_threshold(score, LOGITS), score)
                tl.store(values + own_table + slot * ROWS, value, is_loaded)
            if keys is not None:
                key = _signed_sureness(score, LOGITS) * _TAGS + column + 1
                if goal is not None:
                    key += _lift(goal + row * goal_row_stride + column * goal_column_stride, is_score)
                tl.store(keys + own_table + slot * ROWS, key, is_loaded)

        if goal is not None:
            surest = tl.full((1, 1), (_LIFT - 1) * _TAGS + 1, tl.int64) + width
            for first in range(0, limits, LANES):
                limit = first + lane
                is_limit = limit < limits
                label = tl.load(limited + limit, is_limit, 0).to(tl.int64)
                lift = _lift(goal + row * goal_row_stride + label * goal_column_stride, is_limit & in_batch)
                extreme = lift + tl.where(limit < floors, -surest, surest)
                tl.store(keys + own_table + (loaded + limit) * ROWS, extreme, is_limit)
        tl.debug_barrier()

        if values is not None:
            _sweep(values + own_table, tiles, operands, num_tiles, 0.0 if LOGITS else 1.0, LANES, ROWS)
        if keys is not None:
            _sweep(keys + own_table, tiles, operands, num_tiles, 0, LANES, ROWS)

        for first in range(0, width, LANES):
            column = first + lane
            is_score = (column < width) & in_batch
            slot = tl.load(slot_of + column, column < width, 0).to(tl.int64)
            if keys is not None:
                key = tl.load(keys + own_table + slot * ROWS, is_score, 1)
                source = ((key + _TAGS // 2) & (_TAGS - 1)) - _TAGS // 2
                origin = tl.abs(source) - 1
                has_gradient = origin < width
                traced = tl.load(row_scores + origin * column_stride, is_score & has_gradient, CERTAIN)
            if goal is None:
                result = tl.load(values + own_table + slot * ROWS, is_score, 0.0)
                if keys is not None:
                    has_gradient &= _magnitude(traced) < _INFINITY_BITS
            else:
                score = tl.load(row_scores + column * column_stride, is_score, 0.0)
                result = tl.where(source > 0, traced, (0.0 if LOGITS else 1.0) - traced)
                result = tl.where(_magnitude(score) > _INFINITY_BITS, score, result)
            tl.store(results + row * width + column, result, is_score)
            if sources is not None:
                tl.store(sources + row * width + column, tl.where(has_gradient, source, 0).to(tl.int32), is_score)
        tl.debug_barrier()


@triton.jit(do_not_specialize=_SHAPE)
def backward(
    gradients, sources, totals, num_rows, width, row_stride, column_stride, LANES: tl.constexpr, ROWS: tl.constexpr
):
    """Adds each result's gradient to its source's total. Columns are added in order, so every run agrees."""
    lane = tl.arange(0, LANES)[None, :].to(tl.int64)
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    in_batch = row < num_rows
    row_gradients, row_sources, row_totals = gradients + row * row_stride, sources + row * width, totals + row * width

    for first in range(0, width, LANES):
        tl.store(row_totals + first + lane, 0.0, (first + lane < width) & in_batch)
    tl.debug_barrier()

    for first in range(0, width, LANES):
        target = tl.abs(tl.load(row_sources + first + lane, (first + lane < width) & in_batch, 0))
        total = tl.load(row_totals + target - 1, target > 0, 0.0)
        # Lanes with one target all reach the same total, so it does not matter whose store lands last.
        for column in range(first, tl.minimum(first + LANES, width)):
            source = tl.load(row_sources + column, in_batch, 0)
            gradient = tl.load(row_gradients + column * column_stride.to(tl.int64), in_batch, 0.0)
            total += tl.where(tl.abs(source) == target, tl.where(source > 0, gradient, -gradient), 0.0)
        tl.debug_barrier()
        tl.store(row_totals + target - 1, total, target > 0)
        tl.debug_barrier()


@triton.jit
def _sweep(table, tiles, operands, num_tiles, TOTAL: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr):
    """Runs tiles on a table in place. A literal and its negation add up to TOTAL."""
    lane = tl.arange(0, LANES)[:, None]
    for number in range(num_tiles):
        tile = tiles + number * TILE_FIELDS
        op, out, size, arity = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
        # Spare lanes repeat the last result, so that no load needs a mask.
        operand = operands + tl.load(tile + 4) + tl.minimum(lane, size - 1)
        result = tl.load(table + tl.load(operand).to(tl.int64) * ROWS)
        for position in range(1, arity):
            other = tl.load(table + tl.load(operand + position * size).to(tl.int64) * ROWS)
            if op == MIN:
                result = tl.minimum(result, other, propagate_nan=tl.PropagateNan.ALL)
            else:
                result = tl.maximum(result, other, propagate_nan=tl.PropagateNan.ALL)
        if op == NOT:
            result = TOTAL - result
        tl.debug_barrier()
        tl.store(table + (out + lane) * ROWS, result, lane < size)
        tl.debug_barrier()


@triton.jit
def _off_threshold(score, LOGITS: tl.constexpr):
    if LOGITS:
        moved = tl.where(tl.abs(score) < _LOGIT_MARGIN, tl.where(score > 0.0, _LOGIT_MARGIN, -_LOGIT_MARGIN), score)
    else:
        moved = tl.where((score > _BELOW_HALF) & (score <= 0.5), _BELOW_HALF, score)
    return moved


@triton.jit
def _signed_sureness(score, LOGITS: tl.constexpr):
    """Sorts like the scores, and is negative for a false one. The bits of floats of one sign sort as they do."""
    is_nan = _magnitude(score) > _INFINITY_BITS
    if LOGITS:
        sureness = tl.where(is_nan, 0, _magnitude(score) + 1)
        is_true = score > 0.0
    else:
        is_true = score > 0.5
        doubt = tl.maximum(tl.where(is_true, 1.0 - score, score), 0.0)  # Above 0.5, the subtraction is exact.
        sureness = tl.where(is_nan, 1, _HALF_BITS + 1 - _magnitude(doubt))
        sureness += (score <= 0.0).to(tl.int32)  # The torch code breaks a tie between 0 and 1 - 1 this way.
    return tl.where(is_true, sureness, -sureness).to(tl.int64)


@triton.jit
def _magnitude(score):
    return score.to(tl.int32, bitcast=True) & _MAGNITUDE_BITS


@triton.jit
def _lift(goal, mask):
    """What the goal adds to a key. Outside the mask lies the constant true."""
    wanted = tl.load(goal, mask)
    if wanted.dtype != tl.float64:
        wanted = wanted.to(tl.float32)
    return tl.where(mask & ~(wanted > 0.5), -1, 1).to(tl.int64) * (_LIFT * _TAGS)
