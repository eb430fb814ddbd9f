"""JAX wrappers of the Numba kernels. They take float32 arrays on a CPU, and have no derivatives."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct, lax
from jax.typing import ArrayLike

from migraph.sparse.backends import vendor
from migraph.sparse.backends.cpu.constants import (
    MAX_PHASE_COUNT,
    MAX_WIDTH,
    MIN_SIMD_WIDTH,
    STRIP_WIDTH,
    TILE_HEIGHT,
    PassMode,
    TaskKind,
    divide_into_panels,
)
from migraph.sparse.backends.cpu.signatures import (
    PASS_OPERAND,
    PASS_RESULT,
    PASS_STATISTIC,
    CsrOperands,
    LaunchParameters,
    PassOperands,
    PassParameters,
    PassResults,
    PlanOperands,
    PlanParameters,
    PlanResults,
    ProductOperands,
    ProductResults,
    Task,
)
from migraph.sparse.backends.deferred import call_deferred
from migraph.sparse.backends.interface import (
    ActivationKind,
    ActivationSpec,
    Backend,
    Equation,
    FusedPass,
)
from migraph.sparse.csr import Csr

# Approximate durations that justify one more task, and one more thread.
TASK_NANOSECONDS = 3_000
THREAD_NANOSECONDS = 20_000
MAX_TASK_COUNT = 4096
# If a pass updates more than this fraction of the rows, the next one does not track pending rows.
MAX_TRACKED_FRACTION = 0.9
# Above this mean degree the fraction is lower, since each updated row makes many others pending.
MAX_SPARSE_DEGREE = 10

# The operands that an in-place pass overwrites, each with the index of its result.
IN_PLACE_ALIASES = (
    (PASS_OPERAND.z, PASS_RESULT.output),
    (PASS_OPERAND.residual_norms, PASS_RESULT.residual_norms),
    (PASS_OPERAND.state_norms, PASS_RESULT.state_norms),
    (PASS_OPERAND.is_pending, PASS_RESULT.is_pending),
    (PASS_OPERAND.statistics, PASS_RESULT.statistics),
)


class CpuPass(FusedPass):
    """An `Equation` with rows padded to a multiple of the SIMD width, and W in column strips."""

    matrix: Csr
    transpose: Csr
    W: jax.Array
    B: jax.Array
    activation: ActivationSpec

    def evaluate_equation(self, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        row_count, width = z.shape
        task_count = _choose_task_count(row_count, row_count * self.row_nanoseconds)
        offsets = np.arange(task_count + 1) * row_count // task_count
        tasks = Task[ArrayLike](
            start=offsets[:-1], end=offsets[1:], dependency_count=0, kind=TaskKind.WRITE
        )
        placeholder = jnp.ones(1, z.dtype)
        task_plan = TaskPlan(
            order=jnp.arange(row_count, dtype=jnp.int32),
            diagonal=placeholder,
            conflict_weights=placeholder,
            tasks=jnp.asarray(np.stack(np.broadcast_arrays(*map(np.asarray, tasks)), 1), jnp.int32),
            task_count=jnp.int32(task_count),
        )
        operands = _build_pass_operands(
            self, task_plan, PassMode.EVALUATE, _pad_columns(z), placeholder, (0, 0), row_count
        )
        results = _call_pass_kernel(operands)
        return results.output[:, :width], results.residual_norms, results.state_norms

    @property
    def row_nanoseconds(self) -> float:
        """The estimated duration of a pass, per row."""
        width = self.B.shape[1]
        return _estimate_row_product_nanoseconds(
            self.matrix, width
        ) + _estimate_row_update_nanoseconds(width)


class TaskPlan(NamedTuple):
    """The division of a pass into tasks.

    Attributes:
        order: the row indices, in processing order.
        diagonal: the diagonal of the matrix.
        conflict_weights: for each row, the sum of the magnitudes of its entries in its own phase.
        tasks: one `signatures.Task` per row.
        task_count: the number of tasks. Later rows of `tasks` are undefined.
    """

    order: jax.Array
    diagonal: jax.Array
    conflict_weights: jax.Array
    tasks: jax.Array
    task_count: jax.Array


class RelaxationState(NamedTuple):
    """The state of successive over-relaxation after an in-place pass.

    Attributes:
        z: the iterate, with padded columns.
        residual_norms: each row's residual norm ‖σ(G Z W + B) − Z‖, before its last update.
        state_norms: each row's state norm ‖Z‖, measured at the same time.
        is_pending: whether a row or one of its inputs has changed since that measurement.
        visited_count: the number of rows that the pass measured.
        updated_count: the number of rows that the pass updated.
        max_residual_norm: the maximum residual norm of the updated rows.
    """

    z: jax.Array
    residual_norms: jax.Array
    state_norms: jax.Array
    is_pending: jax.Array
    visited_count: jax.Array
    updated_count: jax.Array
    max_residual_norm: jax.Array

    @classmethod
    def from_initial_value(cls, z: jax.Array) -> "RelaxationState":
        """Return the state before the first pass, in which all rows of `z` are pending."""
        zero_norms = jnp.zeros(len(z), z.dtype)
        return RelaxationState(
            z=_pad_columns(z),
            residual_norms=zero_norms,
            state_norms=zero_norms,
            is_pending=jnp.ones(len(z), jnp.uint8),
            visited_count=jnp.int32(len(z)),
            updated_count=jnp.int32(len(z)),
            max_residual_norm=jnp.float32(jnp.inf),
        )


def build_fused_pass(equation: Equation, tol: float) -> CpuPass | None:
    matrix, transpose, W, B, activation = equation
    if len(W) > MAX_WIDTH:
        return None
    W = _pad_columns(_pad_columns(W).T).T
    strip_width = min(len(W), STRIP_WIDTH)
    strips = jnp.pad(W, ((0, 0), (0, -len(W) % strip_width)))
    strips = strips.reshape(len(W), -1, strip_width).swapaxes(0, 1)
    slopes = strips  # A placeholder, for activations that read no slopes.
    if activation.slopes is not None:
        dtype = bool if activation.kind == ActivationKind.MASK else jnp.float32
        slopes = _pad_columns(jnp.broadcast_to(activation.slopes, B.shape).astype(dtype))
    return CpuPass(matrix, transpose, strips, _pad_columns(B), activation.replace(slopes=slopes))


def multiply_matrix(matrix: Csr, z: jax.Array) -> jax.Array:
    if z.dtype != jnp.float32:
        return vendor.multiply_on_cpu(matrix, z)
    padded_z = _pad_columns(z)
    width = padded_z.shape[1]
    nanoseconds = matrix.num_rows * _estimate_row_product_nanoseconds(matrix, width)
    launch_parameters = LaunchParameters(
        task_count=_choose_task_count(matrix.num_rows, nanoseconds),
        thread_count=nanoseconds // THREAD_NANOSECONDS,
    )
    operands = ProductOperands[ArrayLike](
        np.array(launch_parameters, np.int32), _to_operands(matrix), padded_z
    )
    result_types = ProductResults(ShapeDtypeStruct((matrix.num_rows, width), z.dtype))
    results = ProductResults(
        *_call_kernel("product", divide_into_panels(width)[1], operands, result_types)
    )
    return results.product[:, : z.shape[1]]


def plan_relaxation(equation: CpuPass, symmetric: bool) -> TaskPlan:
    """Return a plan for in-place passes, in which adjacent rows are never updated concurrently."""
    row_count = len(equation.B)
    width = equation.B.shape[1]
    entry_nanoseconds = _estimate_entry_nanoseconds(width)
    parameters = PlanParameters(
        direction_count=1 if symmetric else 2,
        row_cost=math.ceil(_estimate_row_update_nanoseconds(width) / entry_nanoseconds),
        min_task_cost=math.ceil(TASK_NANOSECONDS / entry_nanoseconds),
    )
    operands = PlanOperands[ArrayLike](
        launch_parameters=np.array(LaunchParameters(task_count=1, thread_count=1), np.int32),
        matrix=_to_operands(equation.matrix),
        transpose=_to_operands(equation.transpose),
        plan_parameters=np.array(parameters, np.int32),
    )
    # A task has at least TILE_HEIGHT rows unless it ends a group, and a row is in at most two.
    max_task_count = 2 * (row_count // TILE_HEIGHT + 2 * MAX_PHASE_COUNT)
    result_types = PlanResults(
        order=ShapeDtypeStruct((row_count,), jnp.int32),
        diagonal=ShapeDtypeStruct((row_count,), jnp.float32),
        conflict_weights=ShapeDtypeStruct((row_count,), jnp.float32),
        tasks=ShapeDtypeStruct((max_task_count, len(Task._fields)), jnp.int32),
        task_count=ShapeDtypeStruct((), jnp.int32),
        groups=ShapeDtypeStruct((row_count,), jnp.uint8),
    )
    results = PlanResults(*_call_kernel("plan", MIN_SIMD_WIDTH, operands, result_types))
    return TaskPlan(*(getattr(results, name) for name in TaskPlan._fields))


def run_relaxation_pass(
    equation: CpuPass,
    task_plan: TaskPlan,
    step_sizes: jax.Array,
    limits: tuple[float, float],
    state: RelaxationState,
) -> RelaxationState:
    """Update the pending rows in place, in the order of `task_plan`, each with its step size.

    `limits` is a relative and an absolute limit. A row is not updated if its residual norm is at
    most the relative limit times its state norm, plus the absolute limit.
    """
    # While most rows are updated, all rows are pending, so tracking them would save no work.
    row_count = len(state.z)
    sparsity = min(1, MAX_SPARSE_DEGREE * row_count / len(equation.matrix.values))
    max_tracked_count = int(MAX_TRACKED_FRACTION * sparsity * row_count)
    # After a warm start on a sparse graph, few rows may need a second pass.
    is_first_pass = jnp.isinf(state.max_residual_norm)
    is_untracked = jnp.where(
        is_first_pass,
        sparsity < 1,
        (state.visited_count == row_count) & (state.updated_count > max_tracked_count),
    )
    mode = jnp.where(is_untracked, PassMode.RELAX_ALL, PassMode.RELAX_PENDING)
    operands = _build_pass_operands(
        equation, task_plan, mode, state.z, step_sizes, limits, state.visited_count
    )._replace(
        residual_norms=state.residual_norms,
        state_norms=state.state_norms,
        is_pending=state.is_pending,
        statistics=jnp.zeros(len(PASS_STATISTIC), jnp.int32),
    )
    results = _call_pass_kernel(operands, IN_PLACE_ALIASES)
    max_residual_bits = results.statistics[PASS_STATISTIC.max_residual_bits]
    return RelaxationState(
        z=results.output,
        residual_norms=results.residual_norms,
        state_norms=results.state_norms,
        is_pending=results.is_pending,
        visited_count=results.statistics[PASS_STATISTIC.visited_count],
        updated_count=results.statistics[PASS_STATISTIC.updated_count],
        max_residual_norm=lax.bitcast_convert_type(max_residual_bits, jnp.float32),
    )


def _build_pass_operands(
    equation: CpuPass,
    task_plan: TaskPlan,
    mode: ArrayLike,
    z: jax.Array,
    step_sizes: jax.Array,
    limits: tuple[float, float],
    expected_row_count: ArrayLike,
) -> PassOperands:
    """Return the operands that all modes take. `expected_row_count` sets the thread count."""
    activation = equation.activation
    thread_count = jnp.float32(expected_row_count) * (equation.row_nanoseconds / THREAD_NANOSECONDS)
    launch_parameters = LaunchParameters(task_plan.task_count, thread_count, mode, activation.kind)
    return PassOperands(
        launch_parameters=jnp.stack([jnp.int32(x) for x in launch_parameters]),
        matrix=_to_operands(equation.matrix),
        transpose=_to_operands(equation.transpose),
        z=z,
        W=equation.W,
        B=equation.B,
        slopes=activation.slopes,
        pass_parameters=np.array(PassParameters(activation.negative_slope, *limits), np.float32),
        order=task_plan.order,
        tasks=task_plan.tasks,
        step_sizes=step_sizes,
    )


def _call_pass_kernel(operands: PassOperands, aliases: tuple = ()) -> PassResults[jax.Array]:
    z = operands.z
    row_count, width = z.shape
    result_types = PassResults(
        output=ShapeDtypeStruct(z.shape, z.dtype),
        residual_norms=ShapeDtypeStruct((row_count,), z.dtype),
        state_norms=ShapeDtypeStruct((row_count,), z.dtype),
        is_pending=ShapeDtypeStruct((row_count,), jnp.uint8),
        statistics=ShapeDtypeStruct((len(PASS_STATISTIC),), jnp.int32),
        staged_rows=ShapeDtypeStruct(z.shape if aliases else (1,), z.dtype),
    )
    return PassResults(*_call_kernel("pass", width, operands, result_types, aliases))


def _pad_columns(x: jax.Array) -> jax.Array:
    """Append columns of zeros to `x`, up to a whole number of panels."""
    width = x.shape[1]
    return jnp.pad(x, ((0, 0), (0, math.prod(divide_into_panels(width)) - width)))


def _estimate_row_product_nanoseconds(matrix: Csr, width: int) -> float:
    return 4 + len(matrix.values) / matrix.num_rows * _estimate_entry_nanoseconds(width)


def _estimate_entry_nanoseconds(width: int) -> float:
    return 1 + width / 32


def _estimate_row_update_nanoseconds(width: int) -> float:
    return 8 + width / 4 + width**2 / 50


def _choose_task_count(row_count: int, nanoseconds: float) -> int:
    return int(min(1 + nanoseconds // (4 * TASK_NANOSECONDS), row_count, MAX_TASK_COUNT))


def _to_operands(matrix: Csr) -> CsrOperands:
    """Check the shapes of `matrix` and cast its arrays, since the kernels check neither."""
    matrix.check_shapes()
    return CsrOperands(
        jnp.int32(matrix.offsets), jnp.int32(matrix.columns), jnp.float32(matrix.values)
    )


def _call_kernel(
    kernel_name: str, width: int, operands: tuple, result_types: tuple, aliases: tuple = ()
) -> list[jax.Array]:
    return call_deferred(
        _call_ffi_target,
        result_types,
        *jax.tree.leaves(operands),
        kernel_name=kernel_name,
        width=width,
        output_types=tuple(result_types),
        aliases=aliases,
    )


def _call_ffi_target(
    *operands: jax.Array,
    kernel_name: str,
    width: int,
    output_types: tuple[ShapeDtypeStruct, ...],
    aliases: tuple[tuple[int, int], ...],
) -> list[jax.Array]:
    from migraph.sparse.backends.cpu import registry  # This imports Numba.

    target = registry.register_target(kernel_name, width)
    return list(
        jax.ffi.ffi_call(target, output_types, input_output_aliases=dict(aliases))(*operands)
    )


BACKEND = Backend("cpu", multiply_matrix, build_fused_pass)
