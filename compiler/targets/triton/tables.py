"""What every kernel does with a scratch table: fill it from rows, run bytecode on it, and store rows.

Each thread of a block owns a row, and that row's cell in every slot, so a warp's cells of a slot are adjacent. Steps
need no barrier, as long as each of their tensors has one element for each thread. Rows come and go in tiles, in which
any thread may move any cell, so there is a barrier on both sides of those.
"""

import triton
import triton.language as tl

# The ops from 0 up are formulas.
STEP_OPS = {"min": -1, "max": -2, "running_max": -2, "add": -3, "sub": -4, "not": -5}
_MIN, _MAX, _ADD, _SUB, _NOT = map(tl.constexpr, dict.fromkeys(STEP_OPS.values()))

# The columns of a tile. In half precision they fill a 32-byte sector, the least that a GPU moves.
_TILE = tl.constexpr(16)


@triton.jit
def block_table(scratch, slots, ROWS: tl.constexpr):
    return scratch + tl.program_id(0).to(tl.int64) * slots * ROWS + tl.arange(0, ROWS)


@triton.jit
def clamped_range(first, count, SIZE: tl.constexpr):
    """Places past the end repeat the last one, and store the same values, so that nothing needs a mask."""
    return tl.minimum(first + tl.arange(0, SIZE).to(tl.int64), count - 1)


@triton.jit
def rows_of(tensor, row, inner_rows, outer_stride, inner_stride):
    """Returns where rows start in a tensor of shape (outer rows, inner rows, columns)."""
    return tensor + row // inner_rows * outer_stride + row % inner_rows * inner_stride


@triton.jit
def load_rows(table, loads, rows, column_stride, ROWS: tl.constexpr):
    """Copies a list of columns to their slots, and returns where the list ends."""
    count = tl.load(loads)
    tl.debug_barrier()
    for first in range(0, count, _TILE):
        pairs = loads + 1 + 2 * clamped_range(first, count, _TILE)[None, :]
        tile = load_float(rows[:, None] + tl.load(pairs).to(tl.int64) * column_stride)
        tl.store(table[:, None] + tl.load(pairs + 1) * ROWS, tile.to(tl.float32))
    tl.debug_barrier()
    return loads + 1 + 2 * count


@triton.jit
def store_rows(results, row, count, table, slots, ROWS: tl.constexpr, divisor=None):
    """Stores a list of `slots`, or without one the first slots, as rows of `count` columns."""
    tl.debug_barrier()
    for first in range(0, count, _TILE):
        column = clamped_range(first, count, _TILE)[None, :]
        tile = tl.load(table[:, None] + (column if slots is None else tl.load(slots + column)) * ROWS)
        if divisor is not None:
            tile = tl.div_rn(tile, divisor)
        store_float(results + row[:, None] * count + column, tile)
    tl.debug_barrier()


@triton.jit
def run_steps(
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


# bfloat16 is converted by its bits, since Triton's interpreter does not round it as a GPU does.
@triton.jit
def load_float(address):
    """Loads as float32, unless the value is wider."""
    value = tl.load(address)
    if value.dtype == tl.bfloat16:
        value = (value.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif value.dtype != tl.float64:
        value = value.to(tl.float32)
    return value


@triton.jit
def store_float(address, value):
    if address.dtype.element_ty != tl.float64:
        value = value.to(tl.float32)
    if address.dtype.element_ty == tl.bfloat16:
        bits = rounded(value, tl.bfloat16).to(tl.int32, bitcast=True)
        value = (bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)
    tl.store(address, value)


@triton.jit
def rounded(value, DTYPE: tl.constexpr):
    """Rounds to the nearest float16 or bfloat16, and returns that as a float32."""
    if DTYPE.is_bf16():
        bits = tl.where(value != value, 0x7FC00000, value.to(tl.int32, bitcast=True))
        value = ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).to(tl.float32, bitcast=True)
    else:
        value = value.to(DTYPE).to(tl.float32)
    return value
