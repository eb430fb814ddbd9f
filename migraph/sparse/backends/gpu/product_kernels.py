"""The sparse product in Triton, balanced by entries so that it needs no plan and no atomic sum.

The entries, sorted by row, are split into slots of equal length, and the slots into tiles. A slot
sums its entries row by row. Its sum for a row that began in an earlier slot is a carry.
`gather_tile` sums the carries inside a tile, and `complete_rows` those between tiles. The order
of every sum is fixed, and every index is checked against its buffer.

Kernels take their operands in tuples:
    matrix: values, rows, columns, offsets.
    shape: the matrix's row, column and entry counts, and z's width in units of `vector_width`.
"""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


@triton.jit
def gather_tile(matrix, shape, z, sums, carries, index, TILING: tl.constexpr):
    """Write one tile's sums, for one chunk of columns. `index` counts tiles chunk by chunk."""
    values, rows, columns, offsets = matrix
    row_count, column_count, entry_count, vector_count = shape
    width = vector_count * TILING.vector_width
    SLOTS: tl.constexpr = TILING.slot_count
    LENGTH: tl.constexpr = TILING.slot_length
    UNROLL: tl.constexpr = TILING.unroll
    CHUNK: tl.constexpr = TILING.chunk_width

    # All tiles read one chunk of z before any reads the next, so that it stays in the L2 cache.
    tile_count = tl.cdiv(entry_count, SLOTS * LENGTH)
    features = index // tile_count * CHUNK + tl.arange(0, CHUNK)[None, :]
    is_feature = features < width
    positions = tl.arange(0, SLOTS)[:, None]
    slots = index % tile_count * SLOTS + positions
    starts, last_entry = slots * LENGTH, entry_count - 1
    carry_pointers = carries + slots.to(tl.int64) * width + features

    carried_row = tl.load(rows + tl.minimum(starts - 1, last_entry), mask=starts > 0, other=-1)
    row = tl.load(rows + tl.minimum(starts, last_entry))
    total = tl.zeros([SLOTS, CHUNK], tl.float32)
    for first in range(0, LENGTH, UNROLL):
        # All loads come before any store, as the compiler may not move them across one.
        terms, entry_rows = (), ()
        for step in tl.static_range(UNROLL):
            entry = tl.minimum(starts + first + step, last_entry)
            column = tl.load(columns + entry)
            is_valid = (starts + first + step < entry_count) & is_in_bounds(column, column_count)
            pointers = z + column.to(tl.int64) * width + features
            gathered = tl.load(pointers, mask=is_valid & is_feature, other=0.0)
            terms += (tl.load(values + entry, mask=is_valid, other=0.0) * gathered,)
            entry_rows += (tl.load(rows + entry),)
        for step in tl.static_range(UNROLL):
            has_ended = entry_rows[step] != row
            pointers = sums + row.to(tl.int64) * width + features
            pointers = tl.where(row == carried_row, carry_pointers, pointers)
            tl.store(pointers, total, mask=has_ended & is_in_bounds(row, row_count) & is_feature)
            total = tl.where(has_ended, 0.0, total) + terms[step]
            row = entry_rows[step]

    # The first slot of a row in this tile collects the carries of the slots after it.
    is_collector = ((row != carried_row) | (positions == 0)) & is_in_bounds(row, row_count)
    tl.store(carry_pointers, total, mask=(row == carried_row) & is_feature)
    row_end = tl.load(offsets + row + 1, mask=is_collector, other=0)
    carry_counts = tl.minimum((row_end - 1) // LENGTH - slots, SLOTS - 1 - positions)
    carry_counts = tl.where(is_collector, carry_counts, 0)
    max_carry_count = tl.max(carry_counts)
    tl.debug_barrier()
    for first in range(1, max_carry_count + 1, 4):
        for step in tl.static_range(4):
            mask = (first + step <= carry_counts) & is_feature
            total += tl.load(carry_pointers + (first + step) * width, mask=mask, other=0.0)
    pointers = sums + row.to(tl.int64) * width + features
    pointers = tl.where(row == carried_row, carry_pointers, pointers)
    tl.store(pointers, total, mask=is_collector & is_feature)


@triton.jit
def complete_rows(matrix, shape, sums, carries, index, TILING: tl.constexpr):
    """Add the carries of later tiles to `sums` and zero the empty rows, in one block of rows."""
    offsets = matrix[3]
    row_count, _, entry_count, vector_count = shape
    width = vector_count * TILING.vector_width
    TILE_LENGTH: tl.constexpr = TILING.slot_count * TILING.slot_length

    rows = index * TILING.block_height + tl.arange(0, TILING.block_height)[:, None]
    is_row = rows < row_count
    starts = tl.maximum(tl.load(offsets + rows, mask=is_row, other=0), 0)
    ends = tl.minimum(tl.load(offsets + rows + 1, mask=is_row, other=0), entry_count)
    is_empty = ends <= starts
    first_tiles = starts // TILE_LENGTH + 1
    carry_counts = tl.where(is_empty, 0, (ends - 1) // TILE_LENGTH + 1 - first_tiles)
    max_carry_count = tl.max(carry_counts)
    is_incomplete = is_row & (is_empty | (carry_counts > 0))
    for first_feature in range(0, width, TILING.chunk_width):
        features = first_feature + tl.arange(0, TILING.chunk_width)[None, :]
        is_feature = features < width
        pointers = sums + rows.to(tl.int64) * width + features
        total = tl.load(pointers, mask=(carry_counts > 0) & is_feature, other=0.0)
        error = tl.zeros_like(total)
        for step in range(max_carry_count):  # Kahan summation bounds the error of long rows.
            slots = (first_tiles + step).to(tl.int64) * TILING.slot_count
            is_pending = (step < carry_counts) & is_feature
            term = tl.load(carries + slots * width + features, mask=is_pending, other=0.0) - error
            next_total = total + term
            error = tl.where(tl.abs(next_total) < INFINITY, (next_total - total) - term, 0.0)
            total = tl.where(is_pending, next_total, total)
        tl.store(pointers, total, mask=is_incomplete & is_feature)


@triton.jit
def is_in_bounds(index, count):
    return (index >= 0) & (index < count)


@triton.jit
def gather_kernel(matrix, shape, z, sums, carries, TILING: tl.constexpr):
    gather_tile(matrix, shape, z, sums, carries, tl.program_id(0), TILING)


@triton.jit
def complete_kernel(matrix, shape, carries, sums, TILING: tl.constexpr):
    complete_rows(matrix, shape, sums, carries, tl.program_id(0), TILING)
