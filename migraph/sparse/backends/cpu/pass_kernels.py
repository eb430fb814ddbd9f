"""One fused pass over Z = σ(G Z W + B): sparse product, dense product, bias, activation and norms.

Rows are processed in small batches, which stay in the L1 cache through all of these stages.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from migraph.sparse.backends.cpu.call_frame import get_dimension, get_operand, get_result
from migraph.sparse.backends.cpu.constants import (
    STRIP_WIDTH,
    TILE_HEIGHT,
    PassMode,
    TaskKind,
    divide_into_panels,
)
from migraph.sparse.backends.cpu.product_kernels import (
    CACHE_LINE_LENGTH,
    MAX_CACHED_SIZE,
    PREFETCH_DISTANCE,
    CsrView,
    get_column,
    get_entry_range,
    multiply_row,
    prefetch_entries,
    prefetch_source_rows,
    read_matrix,
)
from migraph.sparse.backends.cpu.signatures import (
    LAUNCH_PARAMETER,
    PASS_OPERAND,
    PASS_PARAMETER,
    PASS_RESULT,
    PASS_STATISTIC,
    TASK,
)
from migraph.sparse.backends.cpu.simd import (
    Pointer,
    Vector,
    allocate_on_stack,
    apply_slopes,
    atomic_add,
    atomic_max,
    clamp_max,
    clamp_min,
    get_simd_width,
    has_avx512,
    jit_inline,
    load_vector,
    make_zero_vector,
    prefetch_line,
    store_vector,
    sum_elements,
    sum_squares,
)
from migraph.sparse.backends.cpu.thread_pool import wait_for_tasks
from migraph.sparse.backends.interface import ActivationKind

BATCH_SIZE = 8 * TILE_HEIGHT
TASK_FIELD_COUNT = len(TASK)
MIN_ACCURATE_SQUARE = 1e-30  # In a smaller float32 sum of squares, underflow matters.
MAX_FLOAT32 = float(np.finfo(np.float32).max)
MIN_FLOAT32 = float(np.finfo(np.float32).min)
EVALUATE = int(PassMode.EVALUATE)
RELAX_ALL = int(PassMode.RELAX_ALL)
RELAX_PENDING = int(PassMode.RELAX_PENDING)
STAGE = int(TaskKind.STAGE)
COMMIT = int(TaskKind.COMMIT)
RECTIFIER = int(ActivationKind.RECTIFIER)
TANH = int(ActivationKind.TANH)
MASK = int(ActivationKind.MASK)


class ActivationView(NamedTuple):
    """An `ActivationSpec` in a kernel. `slopes` and `mask` point to the same buffer."""

    kind: int
    negative_slope: np.float32
    slopes: Pointer
    mask: Pointer


def make_pass_task(width: int) -> Callable:
    """Return the task function for rows of `width` columns, which is a compile-time constant."""
    _, panel_width = divide_into_panels(width)
    chunk_width = 16 if width % 16 == 0 else 8
    tile_width = min(width, STRIP_WIDTH if has_avx512() else 16)
    last_tile_width = width % tile_width
    batch_size = BATCH_SIZE if width <= STRIP_WIDTH else BATCH_SIZE // 2
    buffer_size = batch_size * width

    @jit_inline
    def run_pass_task(frame: int, job: Pointer, task_index: int) -> None:
        """Evaluate or update the rows of one task of a `calls.TaskPlan`."""
        row_count = get_dimension(frame, PASS_OPERAND.z, 0)
        launch_parameters = get_operand(frame, PASS_OPERAND.launch_parameters, np.int32)
        mode = launch_parameters[LAUNCH_PARAMETER.mode]
        matrix = read_matrix(frame, PASS_OPERAND.matrix, row_count)
        transpose = read_matrix(frame, PASS_OPERAND.transpose, row_count)
        z = get_operand(frame, PASS_OPERAND.z, np.float32)
        W = get_operand(frame, PASS_OPERAND.W, np.float32)
        B = get_operand(frame, PASS_OPERAND.B, np.float32)
        parameters = get_operand(frame, PASS_OPERAND.pass_parameters, np.float32)
        activation = ActivationView(
            launch_parameters[LAUNCH_PARAMETER.activation_kind],
            parameters[PASS_PARAMETER.negative_slope],
            get_operand(frame, PASS_OPERAND.slopes, np.float32),
            get_operand(frame, PASS_OPERAND.slopes, np.uint8),
        )
        relative_limit = parameters[PASS_PARAMETER.relative_limit]
        absolute_limit = parameters[PASS_PARAMETER.absolute_limit]
        order = get_operand(frame, PASS_OPERAND.order, np.int32)
        step_sizes = get_operand(frame, PASS_OPERAND.step_sizes, np.float32)
        output = get_result(frame, PASS_RESULT.output, np.float32)
        residual_norms = get_result(frame, PASS_RESULT.residual_norms, np.float32)
        state_norms = get_result(frame, PASS_RESULT.state_norms, np.float32)
        is_pending = get_result(frame, PASS_RESULT.is_pending, np.uint8)
        statistics = get_result(frame, PASS_RESULT.statistics, np.int32)
        staged_rows = get_result(frame, PASS_RESULT.staged_rows, np.float32)
        tasks = get_operand(frame, PASS_OPERAND.tasks, np.int32)
        task_offset = TASK_FIELD_COUNT * task_index
        order_index = np.int64(tasks[task_offset + TASK.start])
        task_end = tasks[task_offset + TASK.end]
        task_kind = tasks[task_offset + TASK.kind]

        chunk = make_zero_vector(chunk_width)
        batch_rows = allocate_on_stack(np.int64, BATCH_SIZE)
        aggregated = allocate_on_stack(np.float32, buffer_size)  # G Z, and then the residual
        batch_output = allocate_on_stack(np.float32, buffer_size)  # G Z W, and then the new rows
        needs_prefetch = row_count * width > MAX_CACHED_SIZE
        visited_count = updated_count = 0
        max_residual = np.float32(0)
        wait_for_tasks(job, tasks[task_offset + TASK.dependency_count])

        while task_kind == COMMIT and order_index < task_end:
            row = order[order_index]
            order_index += 1
            if not residual_norms[row] - relative_limit * state_norms[row] <= absolute_limit:
                _copy_row(chunk, staged_rows, row * width, output, row * width, width)
                if mode == RELAX_PENDING:
                    _flag_readers(transpose, row, is_pending)

        while order_index < task_end:
            batch_length = 0
            while batch_length < batch_size and order_index < task_end:
                row = order[order_index]
                batch_rows[batch_length] = row
                batch_length += 1 if mode != RELAX_PENDING else int(is_pending[row] != 0)
                order_index += 1
            visited_count += batch_length

            # The rows of one phase are not contiguous, so the hardware does not prefetch them.
            if needs_prefetch:
                for slot in range(batch_length):
                    prefetch_entries(matrix, batch_rows[slot])
            for slot in range(-PREFETCH_DISTANCE if needs_prefetch else 0, batch_length):
                if needs_prefetch and slot + PREFETCH_DISTANCE < batch_length:
                    prefetch_source_rows(matrix, batch_rows[slot + PREFETCH_DISTANCE], z, width)
                if slot >= 0:
                    row = batch_rows[slot]
                    for offset in range(0, width, CACHE_LINE_LENGTH):
                        prefetch_line(B, row * width + offset)
                        prefetch_line(z, row * width + offset)
                    panel = make_zero_vector(panel_width)
                    multiply_row(panel, matrix, row, z, width, aggregated, slot * width)

            # Uninitialized memory may hold subnormals, which are slow.
            tiled_length = batch_length + -batch_length % TILE_HEIGHT
            for offset in range(batch_length * width, tiled_length * width, chunk_width):
                store_vector(aggregated, offset, chunk)
            for feature in range(0, width - last_tile_width, tile_width):
                tile = make_zero_vector(tile_width)
                _multiply_strip(tile, aggregated, batch_length, W, width, feature, batch_output)
            if last_tile_width > 0:
                last_tile = make_zero_vector(last_tile_width)
                feature = width - last_tile_width
                _multiply_strip(
                    last_tile, aggregated, batch_length, W, width, feature, batch_output
                )

            for slot in range(batch_length):
                row = batch_rows[slot]
                alpha = step_sizes[row if mode != EVALUATE else 0]
                residual_squares = state_squares = chunk
                for feature in range(0, width, chunk_width):
                    offset = row * width + feature
                    slot_offset = slot * width + feature
                    x = load_vector(chunk, batch_output, slot_offset) + load_vector(
                        chunk, B, offset
                    )
                    state = load_vector(chunk, z, offset)
                    residual, next_state = _compute_step(chunk, activation, offset, x, state, alpha)
                    store_vector(batch_output, slot_offset, x if mode == EVALUATE else next_state)
                    store_vector(aggregated, slot_offset, residual)
                    residual_squares = residual_squares + residual * residual
                    state_squares = state_squares + state * state
                residual_norms[row] = _compute_norm(
                    residual_squares, aggregated, slot * width, width
                )
                state_norms[row] = _compute_norm(state_squares, z, row * width, width)

            destination = staged_rows if task_kind == STAGE else output
            for slot in range(batch_length):
                row = batch_rows[slot]
                excess = residual_norms[row] - relative_limit * state_norms[row]
                is_unconverged = not excess <= absolute_limit  # Also true for NaN.
                if is_unconverged or mode == EVALUATE:
                    _copy_row(chunk, batch_output, slot * width, destination, row * width, width)
                    updated_count += 1
                    if not residual_norms[row] <= max_residual:
                        is_larger = residual_norms[row] > max_residual  # False only for NaN.
                        max_residual = residual_norms[row] if is_larger else np.float32(np.inf)
                # RELAX_ALL does not track which inputs changed, so every row stays pending.
                if mode == RELAX_ALL and is_pending[row] == 0:
                    is_pending[row] = 1
                elif mode == RELAX_PENDING and not is_unconverged:
                    is_pending[row] = 0
                elif mode == RELAX_PENDING and task_kind != STAGE:
                    _flag_readers(transpose, row, is_pending)

        if mode != EVALUATE and visited_count > 0:
            atomic_add(statistics, PASS_STATISTIC.visited_count, visited_count)
            atomic_add(statistics, PASS_STATISTIC.updated_count, updated_count)
            # Non-negative floats have the same order as their bit patterns.
            max_residual_bits = np.float32(max_residual).view(np.int32)
            atomic_max(statistics, PASS_STATISTIC.max_residual_bits, max_residual_bits)

    return run_pass_task


@jit_inline
def _copy_row(
    zero: Vector,
    source: Pointer,
    source_offset: int,
    target: Pointer,
    target_offset: int,
    width: int,
) -> None:
    for feature in range(0, width, get_simd_width(zero)):
        store_vector(
            target, target_offset + feature, load_vector(zero, source, source_offset + feature)
        )


@jit_inline
def _flag_readers(transpose: CsrView, row: int, is_pending: Pointer) -> None:
    entry, end = get_entry_range(transpose, row)
    while entry < end:
        reader = get_column(transpose, entry)
        if is_pending[reader] == 0:  # A write would evict the line from other cores' caches.
            is_pending[reader] = 1
        entry += 1


@jit_inline
def _compute_norm(squares: Vector, x: Pointer, offset: int, width: int) -> np.float32:
    """Return the norm of the row at `x[offset]`, given the float32 partial sums of its squares."""
    total = sum_elements(squares)
    if MIN_ACCURATE_SQUARE <= total <= MAX_FLOAT32:
        return np.sqrt(total)
    exact_total = 0.0
    for feature in range(0, width, get_simd_width(squares)):
        exact_total += sum_squares(load_vector(squares, x, offset + feature))
    return np.float32(np.sqrt(exact_total))


@jit_inline
def _multiply_strip(
    zero: Vector, x: Pointer, row_count: int, W: Pointer, width: int, feature: int, output: Pointer
) -> None:
    """Write the columns of `x @ W` that start at `feature`, as many as `zero` has, to `output`."""
    strip_width = width if width < STRIP_WIDTH else STRIP_WIDTH
    weight_offset = feature // strip_width * strip_width * width + feature % strip_width
    for tile_offset in range(0, row_count * width, TILE_HEIGHT * width):
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zero
        for k in range(width):
            weights = load_vector(zero, W, weight_offset + k * strip_width)
            offset = tile_offset + k
            sum0 = sum0 + x[offset] * weights
            sum1 = sum1 + x[offset + width] * weights
            sum2 = sum2 + x[offset + 2 * width] * weights
            sum3 = sum3 + x[offset + 3 * width] * weights
            sum4 = sum4 + x[offset + 4 * width] * weights
            sum5 = sum5 + x[offset + 5 * width] * weights
        offset = tile_offset + feature
        store_vector(output, offset, sum0)
        store_vector(output, offset + width, sum1)
        store_vector(output, offset + 2 * width, sum2)
        store_vector(output, offset + 3 * width, sum3)
        store_vector(output, offset + 4 * width, sum4)
        store_vector(output, offset + 5 * width, sum5)


@jit_inline
def _compute_step(
    zero: Vector, activation: ActivationView, offset: int, x: Vector, z: Vector, alpha: np.float32
) -> tuple[Vector, Vector]:
    """Return the residual σ(x) − z, and prox_α(z + α (x − z)), which is linearized for tanh."""
    one = np.float32(1)
    if activation.kind == RECTIFIER:
        slope = activation.negative_slope
        prox_slope = slope / (slope + alpha * (one - slope))
        return _apply_rectifier(x, slope) - z, _apply_rectifier(z + alpha * (x - z), prox_slope)
    if activation.kind == MASK:
        residual = apply_slopes(load_vector(zero, activation.mask, offset), x) - z
        return residual, z + alpha * residual
    if activation.kind == TANH:
        image = _compute_tanh(zero, x)
        slopes = one - image * image
    else:
        slopes = load_vector(zero, activation.slopes, offset)
        image = apply_slopes(slopes, x)
    return image - z, z + alpha * (image - z) / (slopes + alpha * (one - slopes))


@jit_inline
def _apply_rectifier(x: Vector, negative_slope: np.float32) -> Vector:
    return clamp_min(x, 0) + negative_slope * clamp_max(clamp_min(x, MIN_FLOAT32), 0)


@jit_inline
def _compute_tanh(zero: Vector, x: Vector) -> Vector:
    """Evaluate Lambert's continued fraction x / (1 + x² / (3 + x² / (5 + …))).

    In float32, tanh(x) rounds to ±1 for |x| ≥ 9, so `x` is clamped to that range.
    """
    x = clamp_max(clamp_min(x, -9), 9)
    numerator, denominator = zero + 31, zero + 1
    for term in range(29, 0, -2):
        numerator, denominator = term * numerator + x * x * denominator, numerator
    return clamp_max(clamp_min(x * denominator / numerator, -1), 1)
