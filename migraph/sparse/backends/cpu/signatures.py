"""The order of each kernel's operands and results, and of the elements of its parameter arrays.

The JAX wrappers fill these named tuples with arrays or scalars. The upper-case instances hold the
index of each field, which Numba compiles to a constant.
"""

from itertools import count, islice
from typing import Any, NamedTuple


class CsrOperands[T](NamedTuple):
    offsets: T
    columns: T
    values: T


class LaunchParameters[T](NamedTuple):
    """The int32 elements of every kernel's first operand. Only a pass reads the last two."""

    task_count: T
    thread_count: T
    mode: T | int = 0
    activation_kind: T | int = 0


class ProductOperands[T](NamedTuple):
    launch_parameters: T
    matrix: CsrOperands[T]
    z: T


class ProductResults[T](NamedTuple):
    product: T


class PlanParameters[T](NamedTuple):
    """The int32 parameters of a plan.

    Attributes:
        direction_count: 1 for a symmetric matrix, and 2 if the transpose must be read too.
        row_cost: the time that a row takes apart from its entries, in units of one entry.
        min_task_cost: the least work that justifies a task, in the same units.
    """

    direction_count: T
    row_cost: T
    min_task_cost: T


class PlanOperands[T](NamedTuple):
    launch_parameters: T
    matrix: CsrOperands[T]
    transpose: CsrOperands[T]
    plan_parameters: T


class PlanResults[T](NamedTuple):
    """The fields of `calls.TaskPlan`, and a scratch array."""

    order: T
    diagonal: T
    conflict_weights: T
    tasks: T
    task_count: T
    groups: T


class Task[T](NamedTuple):
    """The int32 columns of a row of `TaskPlan.tasks`.

    Attributes:
        start, end: a range of `TaskPlan.order`.
        dependency_count: the number of tasks that must finish before this one starts.
        kind: a `TaskKind`.
    """

    start: T
    end: T
    dependency_count: T
    kind: T


class PassParameters[T](NamedTuple):
    negative_slope: T
    relative_limit: T
    absolute_limit: T


class PassStatistics[T](NamedTuple):
    """`max_residual_bits` is a float32 that is reinterpreted as int32."""

    visited_count: T
    updated_count: T
    max_residual_bits: T


class PassOperands[T](NamedTuple):
    """The last four are passed only to an in-place pass, which aliases them to its results."""

    launch_parameters: T
    matrix: CsrOperands[T]
    transpose: CsrOperands[T]
    z: T
    W: T
    B: T
    slopes: T
    pass_parameters: T
    order: T
    tasks: T
    step_sizes: T
    residual_norms: T | None = None
    state_norms: T | None = None
    is_pending: T | None = None
    statistics: T | None = None


class PassResults[T](NamedTuple):
    """`output` is the preactivation in `PassMode.EVALUATE`, and the updated Z otherwise.

    `staged_rows` is scratch memory, for the updates of `TaskKind.STAGE`.
    """

    output: T
    residual_norms: T
    state_norms: T
    is_pending: T
    statistics: T
    staged_rows: T


def _enumerate_fields(cls: Any) -> Any:
    """Return an instance of `cls` with the index of each field in the flattened tuple."""
    indices = count()

    def take_indices(name: str) -> int | CsrOperands[int]:
        if name in ("matrix", "transpose"):
            return CsrOperands(*islice(indices, len(CsrOperands._fields)))
        return next(indices)

    return cls(*map(take_indices, cls._fields))


LAUNCH_PARAMETER = _enumerate_fields(LaunchParameters)
PRODUCT_OPERAND = _enumerate_fields(ProductOperands)
PRODUCT_RESULT = _enumerate_fields(ProductResults)
PLAN_PARAMETER = _enumerate_fields(PlanParameters)
PLAN_OPERAND = _enumerate_fields(PlanOperands)
PLAN_RESULT = _enumerate_fields(PlanResults)
TASK = _enumerate_fields(Task)
PASS_PARAMETER = _enumerate_fields(PassParameters)
PASS_STATISTIC = _enumerate_fields(PassStatistics)
PASS_OPERAND = _enumerate_fields(PassOperands)
PASS_RESULT = _enumerate_fields(PassResults)

LAUNCH_OPERAND = 0  # The index of `launch_parameters` in every kernel's operands.
