"""The Triton kernels. They interpret bytecode (bytecode.py) and call the formulas that source.py writes.

Scores, goals and gradients have the shape (outer rows, inner rows, columns), with a stride for each. What a call lacks
is None. The grid may be smaller than the batch, which is what bounds the scratch memory.

Under ordered repair each result is a copy of one input, its source, which gets its gradient. To trace the sources,
the steps run on integer keys that sort like the scores, as in templates/torch/trace.py.j2:

    key = (goal * LIFT + side * confidence) * TAGS + column + 1        where goal and side are 1 or -1

Negating a literal negates its key, so a result's low bits, read as a signed number, are one more than the
column it came from, with the sign of its gradient.
"""

import triton
import triton.language as tl

from .tables import block_table, clamped_range, load_float, load_rows, rows_of, run_steps, store_float, store_rows

_TAGS = tl.constexpr(1 << 20)
_LIFT = tl.constexpr(1 << 32)

# Triton would otherwise compile again for each size that is 1 or a multiple of 16.
_STRIDES = [f"{tensor}_{axis}" for tensor in ("scores", "goal", "gradients") for axis in ("outer", "inner", "column")]
_kernel = triton.jit(do_not_specialize=["num_rows", "inner_rows", "width", "depth", "count", *_STRIDES])


@_kernel
def correct(
    scores, scores_outer, scores_inner, scores_column,
    goal, goal_outer, goal_inner, goal_column,
    results, sources, slopes, values, keys, routine, program, numbers, depth, width, num_rows, inner_rows,
    ROWS: tl.constexpr, TOTAL: tl.constexpr, WORKING: tl.constexpr, run_map: tl.constexpr,
    applies: tl.constexpr = None, CERTAIN: tl.constexpr = None,
    centre: tl.constexpr = None, centre_gradient: tl.constexpr = None,
    uncentre: tl.constexpr = None, uncentre_gradient: tl.constexpr = None,
):  # fmt: skip
    """Runs `routine` on the scratch `values`, and `program` on the scratch `keys`. With a goal there is no routine.

    `sources` and `slopes` are stored column by column, so that a warp's cells are adjacent.
    """
    width = width.to(tl.int64)
    table = block_table(values, width if routine is None else tl.load(routine), ROWS)
    for first_row in range(_block_row(ROWS), num_rows, _grid_rows(ROWS)):
        row = clamped_range(first_row, num_rows, ROWS)
        row_scores = rows_of(scores, row, inner_rows, scores_outer, scores_inner)

        if routine is not None:
            steps = load_rows(table, routine + 1, row_scores, scores_column, ROWS)
            result_slots = run_steps(table, steps, depth, numbers, run_map, TOTAL, WORKING, ROWS)
            store_rows(results, row, width, table, result_slots, ROWS)

        if program is not None:
            key_table, count = block_table(keys, tl.load(program), ROWS), tl.load(program + 1)
            if goal is not None:
                row_goal = rows_of(goal, row, inner_rows, goal_outer, goal_inner)
            for place in range(count):
                load = program + 2 + 3 * place
                loaded, slot, extreme = tl.load(load), tl.load(load + 1), tl.load(load + 2)
                # The column after the last is the constant true.
                label = tl.minimum(loaded, width - 1)
                centred = centre(load_float(row_scores + label * scores_column), numbers, label)
                key = _signed_confidence(tl.where(loaded < width, centred, CERTAIN), TOTAL) * _TAGS + loaded + 1
                if goal is not None:
                    is_wanted = load_float(row_goal + label * goal_column) > 0.5
                    key = tl.where(extreme == 0, key, extreme * ((_LIFT - 1) * _TAGS + 1 + width))
                    key += tl.where(is_wanted | (loaded == width), _LIFT * _TAGS, -_LIFT * _TAGS)
                tl.store(key_table + slot * ROWS, key)
            result_slots = run_steps(key_table, program + 2 + 3 * count, depth, numbers, None, 0, tl.int64, ROWS)
            rules_apply = applies(load_float(row_scores), numbers, 0)
            for column in range(width):
                key = tl.load(key_table + tl.load(result_slots + column) * ROWS)
                tag = ((key + _TAGS // 2) & (_TAGS - 1)) - _TAGS // 2
                source = tl.abs(tag) - 1
                origin = tl.minimum(source, width - 1)
                given = load_float(row_scores + origin * scores_column)
                traced = tl.where(source < width, centre(given, numbers, origin), CERTAIN)
                traced = tl.where(tag > 0, traced, TOTAL - traced)
                has_gradient = source < width
                if goal is None:
                    has_gradient &= tl.abs(traced) < float("inf")
                else:
                    score = load_float(row_scores + column * scores_column.to(tl.int64))
                    result = tl.where(score != score, score, uncentre(traced, numbers, column))
                    tl.store(table + column * ROWS, tl.where(rules_apply, result, score))
                if sources is not None:
                    slope = uncentre_gradient(traced, tl.where(tag > 0, 1.0, -1.0), numbers, column)
                    slope = centre_gradient(given, slope, numbers, origin)
                    source = tl.where(rules_apply, tl.where(has_gradient, source, width), column)
                    cell = column * num_rows.to(tl.int64) + row
                    tl.store(sources + cell, source.to(tl.int32))
                    tl.store(slopes + cell, tl.where(rules_apply, slope, 1.0))
            if goal is not None:
                store_rows(results, row, width, table, None, ROWS)


@_kernel
def add_to_sources(
    gradients, gradients_outer, gradients_inner, gradients_column,
    sources, slopes, results, values, width, num_rows, inner_rows, ROWS: tl.constexpr,
):  # fmt: skip
    """Adds each gradient to its source's total, in the order of the columns. The source `width` is a constant."""
    table = block_table(values, width + 1, ROWS)
    for first_row in range(_block_row(ROWS), num_rows, _grid_rows(ROWS)):
        row = clamped_range(first_row, num_rows, ROWS)
        row_gradients = rows_of(gradients, row, inner_rows, gradients_outer, gradients_inner)
        for column in range(width + 1):
            tl.store(table + column * ROWS, 0.0)
        for column in range(width):
            cell = column * num_rows.to(tl.int64) + row
            total = table + tl.load(sources + cell) * ROWS
            gradient = load_float(row_gradients + column * gradients_column.to(tl.int64))
            tl.store(total, tl.load(total) + gradient * tl.load(slopes + cell))
        store_rows(results, row, width, table, None, ROWS)


@_kernel
def adjoint(
    scores, scores_outer, scores_inner, scores_column,
    goal, goal_outer, goal_inner, goal_column,
    gradients, gradients_outer, gradients_inner, gradients_column,
    results, values, routine, numbers, width, num_rows, inner_rows,
    ROWS: tl.constexpr, TOTAL: tl.constexpr, WORKING: tl.constexpr, run_map: tl.constexpr, IS_MEAN: tl.constexpr,
):  # fmt: skip
    """Computes the gradient of the scores from the `gradients` of a routine's results, or of their mean.

    With no `gradients`, it computes the routine's own results.
    """
    table = block_table(values, tl.load(routine), ROWS)
    for first_row in range(_block_row(ROWS), num_rows, _grid_rows(ROWS)):
        row = clamped_range(first_row, num_rows, ROWS)
        rest = _load(table, routine + 1, row, inner_rows, scores, scores_outer, scores_inner, scores_column, ROWS)
        if goal is not None:
            rest = _load(table, rest, row, inner_rows, goal, goal_outer, goal_inner, goal_column, ROWS)
        if gradients is not None:
            rest = _load(
                table, rest, row, inner_rows, gradients, gradients_outer, gradients_inner, gradients_column, ROWS
            )
        result_slots = run_steps(table, rest, 0, numbers, run_map, TOTAL, WORKING, ROWS)
        store_rows(results, row, width, table, result_slots, ROWS, num_rows.to(tl.float32) if IS_MEAN else None)


@_kernel
def loss(
    scores, scores_outer, scores_inner, scores_column,
    goal, goal_outer, goal_inner, goal_column,
    partials, values, routine, numbers, num_rows, inner_rows,
    ROWS: tl.constexpr, TOTAL: tl.constexpr, WORKING: tl.constexpr, run_map: tl.constexpr,
):  # fmt: skip
    """Stores each block's part of the mean of a routine's one result."""
    table, total = block_table(values, tl.load(routine), ROWS), tl.full((ROWS,), 0, tl.float64)
    for first_row in range(_block_row(ROWS), num_rows, _grid_rows(ROWS)):
        row = clamped_range(first_row, num_rows, ROWS)
        rest = _load(table, routine + 1, row, inner_rows, scores, scores_outer, scores_inner, scores_column, ROWS)
        if goal is not None:
            rest = _load(table, rest, row, inner_rows, goal, goal_outer, goal_inner, goal_column, ROWS)
        result_slots = run_steps(table, rest, 0, numbers, run_map, TOTAL, WORKING, ROWS)
        is_padding = first_row + tl.arange(0, ROWS).to(tl.int64) > row
        total += tl.where(is_padding, 0.0, tl.load(table + tl.load(result_slots) * ROWS)).to(tl.float64)
    store_float(partials + tl.program_id(0), tl.reduce(total, 0, _add) / num_rows.to(tl.float64))


@_kernel
def sum_partials(partials, result, count, MOST: tl.constexpr):
    place = tl.arange(0, MOST)
    store_float(result, tl.reduce(tl.load(partials + place, place < count, 0.0), 0, _add))


@triton.jit
def _load(table, loads, row, inner_rows, tensor, outer_stride, inner_stride, column_stride, ROWS: tl.constexpr):
    return load_rows(table, loads, rows_of(tensor, row, inner_rows, outer_stride, inner_stride), column_stride, ROWS)


@triton.jit
def _add(first, second):
    """Not tl.sum, which the interpreter can only call if it was asked for before triton was imported."""
    return first + second


@triton.jit
def _block_row(ROWS: tl.constexpr):
    return tl.program_id(0).to(tl.int64) * ROWS


@triton.jit
def _grid_rows(ROWS: tl.constexpr):
    return tl.num_programs(0).to(tl.int64) * ROWS


@triton.jit
def _signed_confidence(score, TOTAL: tl.constexpr):
    """Returns an integer that sorts like the score, and is negative if it is false. Positive floats sort by bits."""
    is_true = score > TOTAL / 2
    if TOTAL == 0:
        confidence = tl.where(score != score, 0, _magnitude(score) + 1)
    else:
        gap = tl.maximum(tl.where(is_true, TOTAL - score, score), 0.0)  # Above the middle, this is exact.
        confidence = tl.where(score != score, 1, _magnitude(tl.full((), TOTAL / 2, tl.float32)) + 1 - _magnitude(gap))
        confidence += (score <= 0.0).to(tl.int32)  # The torch code breaks a tie between 0 and 1 - 1 this way.
    return tl.where(is_true, confidence, -confidence).to(tl.int64)


@triton.jit
def _magnitude(score):
    return score.to(tl.int32, bitcast=True) & 0x7FFFFFFF
