"""Plan an in-place pass whose result does not depend on the number or the timing of threads.

Rows are coloured greedily, and each colour is a phase in which threads update rows concurrently.
The number of phases is limited, since threads wait between them. So in a dense graph some rows
have a neighbour in their phase. Their updates are staged, and committed at the end of the phase.
"""

import numpy as np

from migraph.sparse.backends.cpu.call_frame import get_dimension, get_operand, get_result
from migraph.sparse.backends.cpu.constants import MAX_PHASE_COUNT, TILE_HEIGHT, TaskKind
from migraph.sparse.backends.cpu.product_kernels import (
    CsrView,
    get_column,
    get_entry_range,
    read_matrix,
)
from migraph.sparse.backends.cpu.signatures import PLAN_OPERAND, PLAN_PARAMETER, PLAN_RESULT, TASK
from migraph.sparse.backends.cpu.simd import Pointer, allocate_on_stack, jit_inline

# A row's group is twice its phase, plus 1 if it is staged.
GROUP_COUNT = 2 * MAX_PHASE_COUNT
UNASSIGNED = GROUP_COUNT
GROUP_BUFFER_SIZE = GROUP_COUNT + 1
MAX_TASK_COST_FACTOR = 16
TASK_FIELD_COUNT = len(TASK)
COMMIT = int(TaskKind.COMMIT)


@jit_inline
def run_plan_task(frame: int, job: Pointer, task_index: int) -> None:
    """Write the fields of `calls.TaskPlan`."""
    row_count = get_dimension(frame, PLAN_OPERAND.matrix.offsets, 0) - 1
    parameters = get_operand(frame, PLAN_OPERAND.plan_parameters, np.int32)
    is_symmetric = parameters[PLAN_PARAMETER.direction_count] == 1
    row_cost = parameters[PLAN_PARAMETER.row_cost]
    matrix = read_matrix(frame, PLAN_OPERAND.matrix, row_count)
    transpose = read_matrix(frame, PLAN_OPERAND.transpose, row_count)
    order = get_result(frame, PLAN_RESULT.order, np.int32)
    diagonal = get_result(frame, PLAN_RESULT.diagonal, np.float32)
    conflict_weights = get_result(frame, PLAN_RESULT.conflict_weights, np.float32)
    groups = get_result(frame, PLAN_RESULT.groups, np.uint8)

    for row in range(row_count):
        groups[row] = UNASSIGNED
        conflict_weights[row] = 0
    group_weights = allocate_on_stack(np.float32, GROUP_BUFFER_SIZE)
    for row in range(row_count):
        for group in range(GROUP_BUFFER_SIZE):
            group_weights[group] = 0
        diagonal[row] = _add_group_weights(matrix, row, groups, group_weights)
        if not is_symmetric:
            _add_group_weights(transpose, row, groups, group_weights)
        phase = _find_lightest_phase(group_weights)
        groups[row] = 2 * phase
        if group_weights[2 * phase] + group_weights[2 * phase + 1] != 0:
            _stage_conflicts(matrix, row, groups, conflict_weights)
            if not is_symmetric:
                _stage_conflicts(transpose, row, groups, conflict_weights)

    # Counting sort by group.
    group_ends = allocate_on_stack(np.int64, GROUP_BUFFER_SIZE)
    group_costs = allocate_on_stack(np.int64, GROUP_BUFFER_SIZE)
    for group in range(GROUP_BUFFER_SIZE):
        group_ends[group] = group_costs[group] = 0
    for row in range(row_count):
        group_ends[groups[row] + 1] += 1
        group_costs[groups[row]] += row_cost + _count_entries(matrix, row)
    for group in range(GROUP_COUNT):
        group_ends[group + 1] += group_ends[group]
    for row in range(row_count):
        order[group_ends[groups[row]]] = row
        group_ends[groups[row]] += 1

    tasks = get_result(frame, PLAN_RESULT.tasks, np.int32)
    min_cost = np.int64(parameters[PLAN_PARAMETER.min_task_cost])
    task_count = offset = 0
    for phase in range(MAX_PHASE_COUNT):
        dependency_count = task_count
        remaining_cost = group_costs[2 * phase] + group_costs[2 * phase + 1]
        for is_staged in range(2):
            group_end = group_ends[2 * phase + is_staged]
            while offset < group_end:
                # Tasks get shorter towards the end of a phase, so that the threads finish together.
                max_cost = min(max(remaining_cost // 6, min_cost), MAX_TASK_COST_FACTOR * min_cost)
                start, cost = offset, 0
                while offset < group_end and (cost < max_cost or (offset - start) % TILE_HEIGHT):
                    cost += row_cost + _count_entries(matrix, order[offset])
                    offset += 1
                remaining_cost -= cost
                _write_task(tasks, task_count, start, offset, dependency_count, is_staged)
                task_count += 1
        dependency_count = task_count
        start = group_ends[2 * phase]
        while start < offset:
            end = min(start + TILE_HEIGHT + 4 * min_cost // row_cost, offset)
            _write_task(tasks, task_count, start, end, dependency_count, COMMIT)
            task_count += 1
            start = end
    get_result(frame, PLAN_RESULT.task_count, np.int32)[0] = task_count


@jit_inline
def _count_entries(matrix: CsrView, row: int) -> int:
    start, end = get_entry_range(matrix, row)
    return end - start if end > start else 0


@jit_inline
def _add_group_weights(
    matrix: CsrView, row: int, groups: Pointer, group_weights: Pointer
) -> np.float32:
    """Add each entry's magnitude to the weight of its column's group. Return the diagonal entry."""
    entry, end = get_entry_range(matrix, row)
    diagonal = np.float32(0)
    while entry < end:
        neighbour = get_column(matrix, entry)
        # An entry of value zero is read too, and zero times NaN would depend on thread timing.
        group_weights[groups[neighbour]] += abs(matrix.values[entry]) + np.float32(1e-30)
        if neighbour == row:
            diagonal += matrix.values[entry]
        entry += 1
    return diagonal


@jit_inline
def _find_lightest_phase(group_weights: Pointer) -> int:
    """Return the first phase of minimal weight, which has no neighbour if any phase has none."""
    best_phase = 0
    min_weight = group_weights[0] + group_weights[1]
    for phase in range(1, MAX_PHASE_COUNT):
        weight = group_weights[2 * phase] + group_weights[2 * phase + 1]
        best_phase = phase if weight < min_weight else best_phase
        min_weight = weight if weight < min_weight else min_weight
    return best_phase


@jit_inline
def _stage_conflicts(matrix: CsrView, row: int, groups: Pointer, conflict_weights: Pointer) -> None:
    """Stage `row` and its neighbours in the same phase, and record the weight between them."""
    entry, end = get_entry_range(matrix, row)
    staged_group = groups[row] | 1
    while entry < end:
        neighbour = get_column(matrix, entry)
        if groups[neighbour] | 1 == staged_group and neighbour != row:
            groups[row] = groups[neighbour] = staged_group
            conflict_weights[row] += abs(matrix.values[entry])
            conflict_weights[neighbour] += abs(matrix.values[entry])
        entry += 1


@jit_inline
def _write_task(
    tasks: Pointer, task_index: int, start: int, end: int, dependency_count: int, kind: int
) -> None:
    offset = TASK_FIELD_COUNT * task_index
    tasks[offset + TASK.start] = start
    tasks[offset + TASK.end] = end
    tasks[offset + TASK.dependency_count] = dependency_count
    tasks[offset + TASK.kind] = kind
