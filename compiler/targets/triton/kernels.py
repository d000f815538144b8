"""The Triton kernels. They read steps from a listing (listing.py) and call the formulas that source.py writes.

A block is one warp, and each of its threads owns a row and that row's cell in every slot of the scratch tables.
No thread reads what another wrote, so there is no barrier, and a warp's cells of a slot are adjacent.
That holds only while every tensor here has one element for each thread.

With tracing, gradients follow templates/torch/trace.py.j2, with keys that are integers:

    key = (goal * LIFT + side * sureness) * TAGS + column + 1        where goal and side are 1 or -1

Negating a literal negates its key, so a result's low bits, read as a signed number, are one more than the
column it came from, with the sign of its gradient.
"""

import triton
import triton.language as tl

# The ops from 0 up are formulas.
STEP_OPS = {"min": -1, "max": -2, "running_max": -2, "add": -3, "sub": -4, "not": -5}
_MIN, _MAX, _ADD, _SUB, _NOT = map(tl.constexpr, dict.fromkeys(STEP_OPS.values()))

_TAGS = tl.constexpr(1 << 20)
_LIFT = tl.constexpr(1 << 32)

# Triton would otherwise compile again for each size that is 1 or a multiple of 16.
_SHAPE = ["num_rows", "width", "row_stride", "column_stride"]


@triton.jit(do_not_specialize=[*_SHAPE, "other_row_stride", "other_column_stride", "depth"])
def forward(
    scores, gradients, goal,
    results, sources, slopes,
    values, keys,
    routine, program, numbers, depth,
    num_rows, width, row_stride, column_stride, other_row_stride, other_column_stride,
    ROWS: tl.constexpr, TOTAL: tl.constexpr, WORKING: tl.constexpr, run_map: tl.constexpr,
    keep_nan: tl.constexpr = None, applies: tl.constexpr = None, CERTAIN: tl.constexpr = None,
    centre: tl.constexpr = None, centre_gradient: tl.constexpr = None,
    uncentre: tl.constexpr = None, uncentre_gradient: tl.constexpr = None,
):  # fmt: skip
    """Runs `routine` on the scratch `values`, and `program` on the scratch `keys`. What a call lacks is None.

    The columns of `gradients` follow those of `scores`. The other strides are theirs, or the goal's.
    """
    block, width = tl.program_id(0).to(tl.int64), width.to(tl.int64)
    # The grid may be smaller than the batch, which is what bounds the scratch memory.
    for first_row in range(block * ROWS, num_rows, tl.num_programs(0).to(tl.int64) * ROWS):
        row = _rows_from(first_row, num_rows, ROWS)
        row_scores = scores + row * row_stride

        if values is not None:
            table, loads = _own_table(values, tl.load(routine), ROWS), tl.load(routine + 1)
            for slot in range(loads):
                column = tl.load(routine + 2 + 2 * slot)
                address = row_scores + column * column_stride
                if gradients is not None:
                    other = gradients + row * other_row_stride + (column - width) * other_column_stride
                    address = tl.where(column < width, address, other)
                tl.store(table + slot * ROWS, _load(address))
            answers = _sweep(table, routine + 2 + 2 * loads, depth, numbers, run_map, TOTAL, WORKING, ROWS)
            count = tl.load(answers)
            for column in range(count):
                result = tl.load(table + tl.load(answers + 1 + column) * ROWS)
                if keep_nan is not None:
                    result = keep_nan(result, _load(row_scores + column * column_stride), numbers, column)
                _store(results + row * count + column, result)

        if keys is not None:
            key_table, loads = _own_table(keys, tl.load(program), ROWS), tl.load(program + 1)
            for slot in range(loads):
                column, extreme = tl.load(program + 2 + 2 * slot), tl.load(program + 3 + 2 * slot)
                # The column after the last is the constant true.
                label = tl.minimum(column, width - 1)
                centred = centre(_load(row_scores + label * column_stride), numbers, label)
                key = _signed_sureness(tl.where(column < width, centred, CERTAIN), TOTAL) * _TAGS + column + 1
                if goal is not None:
                    is_wanted = _load(goal + row * other_row_stride + label * other_column_stride) > 0.5
                    key = tl.where(extreme == 0, key, extreme * ((_LIFT - 1) * _TAGS + 1 + width))
                    key += tl.where(is_wanted | (column == width), _LIFT * _TAGS, -_LIFT * _TAGS)
                tl.store(key_table + slot * ROWS, key)
            answers = _sweep(key_table, program + 2 + 2 * loads, depth, numbers, None, 0, tl.int64, ROWS)
            rules_apply = applies(_load(row_scores), numbers, 0)
            for column in range(tl.load(answers)):
                key = tl.load(key_table + tl.load(answers + 1 + column) * ROWS)
                tag = ((key + _TAGS // 2) & (_TAGS - 1)) - _TAGS // 2
                source = tl.abs(tag) - 1
                origin = tl.minimum(source, width - 1)
                given = _load(row_scores + origin * column_stride)
                traced = tl.where(source < width, centre(given, numbers, origin), CERTAIN)
                traced = tl.where(tag > 0, traced, TOTAL - traced)
                has_gradient = source < width
                if goal is None:
                    has_gradient &= tl.abs(traced) < float("inf")
                else:
                    score = _load(row_scores + column * column_stride)
                    result = tl.where(score != score, score, uncentre(traced, numbers, column))
                    _store(results + row * width + column, tl.where(rules_apply, result, score))
                if sources is not None:
                    slope = uncentre_gradient(traced, tl.where(tag > 0, 1.0, -1.0), numbers, column)
                    slope = centre_gradient(given, slope, numbers, origin)
                    source = tl.where(rules_apply, tl.where(has_gradient, source, width), column)
                    tl.store(sources + row * width + column, source.to(tl.int32))
                    tl.store(slopes + row * width + column, tl.where(rules_apply, slope, 1.0))


@triton.jit(do_not_specialize=_SHAPE)
def backward(
    gradients, sources, slopes, totals, values, num_rows, width, row_stride, column_stride, ROWS: tl.constexpr
):
    """Adds each result's gradient to its source's total, in the order of the columns. The source `width` is none."""
    block, width = tl.program_id(0).to(tl.int64), width.to(tl.int64)
    table = _own_table(values, width + 1, ROWS)
    for first_row in range(block * ROWS, num_rows, tl.num_programs(0).to(tl.int64) * ROWS):
        row = _rows_from(first_row, num_rows, ROWS)
        for column in range(width + 1):
            tl.store(table + column * ROWS, 0.0)
        for column in range(width):
            total = table + tl.load(sources + row * width + column).to(tl.int64) * ROWS
            gradient = _load(gradients + row * row_stride + column * column_stride)
            tl.store(total, tl.load(total) + gradient * tl.load(slopes + row * width + column))
        for column in range(width):
            _store(totals + row * width + column, tl.load(table + column * ROWS))


@triton.jit
def _sweep(
    table, steps, depth, numbers, run_map: tl.constexpr, TOTAL: tl.constexpr, WORKING: tl.constexpr, ROWS: tl.constexpr
):
    """Runs a list of steps on a table in place, and returns where the list ends."""
    step = steps + 1
    for _ in range(tl.load(steps)):
        op, out, size, arity = tl.load(step), tl.load(step + 2), tl.load(step + 3), tl.load(step + 4)
        stratum = tl.load(step + 1)
        if op >= 0:
            if run_map is not None:
                run_map(op, table, out, size, step + 5, numbers, ROWS)
        elif (stratum <= depth) & ((stratum >= 0) | (depth < -stratum)):
            for place in range(size):
                operands = step + 5 + place * arity
                result = tl.load(table + tl.load(operands) * ROWS)
                for position in range(1, arity):
                    other = tl.load(table + tl.load(operands + position) * ROWS)
                    if op == _MIN:
                        result = tl.minimum(result, other, propagate_nan=tl.PropagateNan.ALL)
                    elif op == _MAX:
                        result = tl.maximum(result, other, propagate_nan=tl.PropagateNan.ALL)
                    else:
                        result = result + other if op == _ADD else result - other
                if op == _NOT:
                    result = TOTAL - result
                if WORKING.is_fp16() or WORKING.is_bf16():
                    result = rounded(result, WORKING)
                tl.store(table + (out + place) * ROWS, result)
        step += 5 + size * arity
    return step


@triton.jit
def _rows_from(first_row, num_rows, ROWS: tl.constexpr):
    """Spare threads repeat the last row, and store the same results, so that nothing needs a mask."""
    return tl.minimum(first_row + tl.arange(0, ROWS).to(tl.int64), num_rows - 1)


@triton.jit
def _own_table(scratch, slots, ROWS: tl.constexpr):
    return scratch + tl.program_id(0).to(tl.int64) * slots * ROWS + tl.arange(0, ROWS)


@triton.jit
def _signed_sureness(score, TOTAL: tl.constexpr):
    """Sorts like the scores, and is negative for a false one. The bits of floats of one sign sort as they do."""
    is_true = score > TOTAL / 2
    if TOTAL == 0:
        sureness = tl.where(score != score, 0, _magnitude(score) + 1)
    else:
        doubt = tl.maximum(tl.where(is_true, TOTAL - score, score), 0.0)  # Above the middle, this is exact.
        sureness = tl.where(score != score, 1, _magnitude(tl.full((), TOTAL / 2, tl.float32)) + 1 - _magnitude(doubt))
        sureness += (score <= 0.0).to(tl.int32)  # The torch code breaks a tie between 0 and 1 - 1 this way.
    return tl.where(is_true, sureness, -sureness).to(tl.int64)


@triton.jit
def _magnitude(score):
    return score.to(tl.int32, bitcast=True) & 0x7FFFFFFF


# bfloat16 is converted by its bits, since Triton's interpreter does not round it as a GPU does.
@triton.jit
def _load(address):
    """As float32, unless it is wider."""
    value = tl.load(address)
    if value.dtype == tl.bfloat16:
        value = (value.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif value.dtype != tl.float64:
        value = value.to(tl.float32)
    return value


@triton.jit
def _store(address, value):
    if address.dtype.element_ty == tl.bfloat16:
        bits = rounded(value, tl.bfloat16).to(tl.int32, bitcast=True)
        value = (bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)
    tl.store(address, value)


@triton.jit
def rounded(value, DTYPE: tl.constexpr):
    """The nearest float16 or bfloat16, as a float32."""
    if DTYPE.is_bf16():
        bits = tl.where(value != value, 0x7FC00000, value.to(tl.int32, bitcast=True))
        value = ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).to(tl.float32, bitcast=True)
    else:
        value = value.to(DTYPE).to(tl.float32)
    return value
