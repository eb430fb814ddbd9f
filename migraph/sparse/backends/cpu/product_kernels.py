"""The sparse product kernel. Indices are clamped, so a corrupt matrix cannot read out of bounds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from migraph.sparse.backends.cpu.call_frame import get_dimension, get_operand, get_result
from migraph.sparse.backends.cpu.signatures import PRODUCT_OPERAND, PRODUCT_RESULT, CsrOperands
from migraph.sparse.backends.cpu.simd import (
    Pointer,
    Vector,
    get_simd_width,
    jit_inline,
    load_vector,
    make_zero_vector,
    prefetch_line,
    store_vector,
)
from migraph.sparse.backends.cpu.thread_pool import JOB_TASK_COUNT

# Entries per uncompensated float32 sum. With a million, the rounding error is several per cent.
SUM_BLOCK_LENGTH = 64
MAX_CACHED_SIZE = 2**21  # A dense array of up to this many elements probably stays in the cache.
PREFETCH_DISTANCE = 4  # In rows.
CACHE_LINE_LENGTH = 16  # In 4-byte elements.
MAX_PREFETCH_WIDTH = 4 * CACHE_LINE_LENGTH


class CsrView(NamedTuple):
    offsets: Pointer
    columns: Pointer
    values: Pointer
    entry_count: int
    max_column: int


@jit_inline
def read_matrix(frame: int, operand_indices: CsrOperands[int], column_count: int) -> CsrView:
    return CsrView(
        get_operand(frame, operand_indices.offsets, np.uint32),
        get_operand(frame, operand_indices.columns, np.uint32),
        get_operand(frame, operand_indices.values, np.float32),
        get_dimension(frame, operand_indices.columns, 0),
        column_count - 1,
    )


@jit_inline
def get_entry_range(matrix: CsrView, row: int) -> tuple[np.int64, np.int64 | int]:
    end = np.int64(matrix.offsets[row + 1])
    return np.int64(matrix.offsets[row]), end if end < matrix.entry_count else matrix.entry_count


@jit_inline
def get_column(matrix: CsrView, entry: int) -> np.int64 | int:
    column = np.int64(matrix.columns[entry])
    return column if column < matrix.max_column else matrix.max_column


@jit_inline
def multiply_row(
    zero: Vector, matrix: CsrView, row: int, z: Pointer, width: int, output: Pointer, offset: int
) -> None:
    """Write one row of `matrix @ z` at `output[offset]`, with Kahan summation between blocks."""
    start, end = get_entry_range(matrix, row)
    feature = 0
    while feature < width:
        total = compensation = zero
        entry = start
        while True:
            block_sum = compensation
            block_end = entry + SUM_BLOCK_LENGTH if entry + SUM_BLOCK_LENGTH < end else end
            while entry < block_end:
                source = load_vector(zero, z, get_column(matrix, entry) * width + feature)
                block_sum = block_sum + matrix.values[entry] * source
                entry += 1
            previous_total = total
            total = total + block_sum
            if entry >= end:
                break
            compensation = block_sum - (total - previous_total)
        store_vector(output, offset + feature, total)
        feature += get_simd_width(zero)


@jit_inline
def prefetch_entries(matrix: CsrView, row: int) -> None:
    """Prefetch the columns and values of the first block of entries in `row`."""
    entry, end = get_entry_range(matrix, row)
    end = entry + SUM_BLOCK_LENGTH if entry + SUM_BLOCK_LENGTH < end else end
    while entry < end + CACHE_LINE_LENGTH - 1:
        prefetch_line(matrix.columns, entry)
        prefetch_line(matrix.values, entry)
        entry += CACHE_LINE_LENGTH


@jit_inline
def prefetch_source_rows(matrix: CsrView, row: int, z: Pointer, width: int) -> None:
    """Prefetch the rows of `z` that the first block of entries in `row` reads."""
    entry, end = get_entry_range(matrix, row)
    end = entry + SUM_BLOCK_LENGTH if entry + SUM_BLOCK_LENGTH < end else end
    while entry < end:
        offset = get_column(matrix, entry) * width
        end_offset = offset + (width if width < MAX_PREFETCH_WIDTH else MAX_PREFETCH_WIDTH)
        while offset < end_offset:
            prefetch_line(z, offset)
            offset += CACHE_LINE_LENGTH
        entry += 1


def make_product_task(panel_width: int) -> Callable:
    """Return the task function for operands whose width is a multiple of `panel_width`."""

    @jit_inline
    def run_product_task(frame: int, job: Pointer, task_index: int) -> None:
        """Compute one contiguous range of rows of `matrix @ z`."""
        zero = make_zero_vector(panel_width)
        column_count = get_dimension(frame, PRODUCT_OPERAND.z, 0)
        width = get_dimension(frame, PRODUCT_OPERAND.z, 1)
        row_count = get_dimension(frame, PRODUCT_OPERAND.matrix.offsets, 0) - 1
        matrix = read_matrix(frame, PRODUCT_OPERAND.matrix, column_count)
        z = get_operand(frame, PRODUCT_OPERAND.z, np.float32)
        row = row_count * task_index // job[JOB_TASK_COUNT]
        end_row = row_count * (task_index + 1) // job[JOB_TASK_COUNT]
        output = get_result(frame, PRODUCT_RESULT.product, np.float32)
        while row < end_row:
            if column_count * width > MAX_CACHED_SIZE and row + PREFETCH_DISTANCE < end_row:
                prefetch_source_rows(matrix, row + PREFETCH_DISTANCE, z, width)
            multiply_row(zero, matrix, row, z, width, output, row * width)
            row += 1

    return run_product_task
