"""Implicit differentiation: each derivative solves a linearized problem with the same solver."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.solvers.driver import SolveOptions, run_solver, solve_or_raise
from migraph.solvers.problem import Problem
from migraph.solvers.solution import Report, Solution, SolveError
from migraph.utils.arrays import AnyArray, replace_array_if

DerivativeMode = Literal["reverse", "any"]

type _SavedValues = tuple[Problem, jax.Array, Report | None]
type _SolveInputs = tuple[Problem, jax.Array | None]


def solve_with_derivatives(
    options: SolveOptions,
    problem: Problem,
    z0: jax.Array | None,
    probe: Report | None,
    derivatives: DerivativeMode,
) -> Solution:
    if derivatives == "reverse":
        return _solve_with_vjp(options, problem, z0, probe)
    if derivatives != "any":
        raise ValueError(f"derivatives is {derivatives!r}; it must be 'reverse' or 'any'.")
    if probe is not None:
        raise ValueError("probe requires derivatives='reverse'; got derivatives='any'.")
    return _solve_with_jvp(options, problem, z0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _solve_with_vjp(
    options: SolveOptions, problem: Problem, z0: jax.Array | None, probe: Report | None
) -> Solution:
    return solve_or_raise(options, problem, z0)


def _run_forward_pass(
    options: SolveOptions, problem: Problem, z0: jax.Array | None, probe: Report | None
) -> tuple[Solution, _SavedValues]:
    solution = _solve_with_vjp(options, problem, z0, probe)
    return solution, (problem, solution.value, probe)


def _run_backward_pass(
    options: SolveOptions, saved_values: _SavedValues, cotangent: Solution
) -> tuple[Problem, None, Report | None]:
    problem, z, probe = saved_values
    adjoint_options = options.to_derivative_options().specialize_solver(problem)
    gradient, report = _solve_adjoint(adjoint_options, problem, z, cotangent.value)
    if options.should_raise(report):
        raise SolveError(f"The adjoint solve for the gradient {report.describe_failure()}")
    if probe is None:
        return gradient, None, None
    probe_cotangent = jax.tree.map(
        lambda statistic, primal: statistic.astype(jnp.result_type(primal)), report, probe
    )
    return gradient, None, probe_cotangent


_solve_with_vjp.defvjp(_run_forward_pass, _run_backward_pass)


@partial(jax.jit, static_argnums=0)
def _solve_adjoint(
    options: SolveOptions, problem: Problem, z: jax.Array, cotangent: jax.Array
) -> tuple[Problem, Report]:
    """Return the gradient with respect to `problem`, and the statistics of the adjoint solve."""
    adjoint = run_solver(options, problem.build_adjoint_problem(z, cotangent), None)
    _, vjp = jax.vjp(lambda problem: problem.preactivation(z), problem)
    preactivation_cotangent = replace_array_if(
        _has_failed(options, z), adjoint.value, lambda: jnp.nan
    )
    (gradient,) = vjp(preactivation_cotangent)
    return gradient, adjoint.report


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve_with_jvp(options: SolveOptions, problem: Problem, z0: jax.Array | None) -> Solution:
    return solve_or_raise(options, problem, z0)


@_solve_with_jvp.defjvp
def _compute_solution_jvp(
    options: SolveOptions, primals: _SolveInputs, tangents: _SolveInputs
) -> tuple[Solution, Solution]:
    problem, z0 = primals
    problem_tangent, _ = tangents
    solution = _solve_with_jvp(options, problem, z0)
    dz = _solve_tangent(options.to_derivative_options(), problem, solution.value, problem_tangent)
    return solution, jax.tree.map(_create_zero_tangent, solution).replace(value=dz)


@partial(jax.jit, static_argnums=0)
def _solve_tangent(
    options: SolveOptions, problem: Problem, z: jax.Array, problem_tangent: Problem
) -> jax.Array:
    """Solve dz = S (T dz + p) for the tangent dz of the solution `z`.

    S is the derivative of the activation, T is the Jacobian of the preactivation with respect to
    z, and p is the tangent of the preactivation due to `problem_tangent`.
    """
    preactivation, preactivation_tangent = jax.jvp(
        lambda problem: problem.preactivation(z), (problem,), (problem_tangent,)
    )
    apply_slopes = problem.activation.build_linearization(preactivation)

    def apply_jacobian(x: jax.Array) -> jax.Array:
        _, tangent = jax.jvp(problem.preactivation, (z,), (x,))
        return tangent

    # Higher derivatives pass right-hand sides outside the range of S, so both solves accept any.
    def solve_system(_: Callable, rhs: jax.Array) -> jax.Array:
        tangent_problem = problem.build_tangent_problem(z, apply_jacobian(rhs))
        return rhs + run_solver(options, tangent_problem, None).value

    def solve_transposed_system(_: Callable, rhs: jax.Array) -> jax.Array:
        adjoint = run_solver(options, problem.build_adjoint_problem(z, rhs), None)
        _primal, vjp = jax.vjp(problem.preactivation, z)
        (cotangent,) = vjp(adjoint.value)
        return rhs + cotangent

    dz = lax.custom_linear_solve(
        lambda x: x - apply_slopes(apply_jacobian(x)),
        apply_slopes(preactivation_tangent),
        solve_system,
        solve_transposed_system,
    )
    return dz * jnp.where(_has_failed(options, z), jnp.nan, 1).astype(dz.dtype)


def _has_failed(options: SolveOptions, z: jax.Array) -> jax.Array:
    """Return whether `z` is the NaN value of a failed strict solve.

    The derivative of ReLU at NaN is 0, so the NaN would not otherwise propagate to derivatives.
    """
    return jnp.isnan(z[:1, :1]).any() & options.strict


def _create_zero_tangent(x: jax.Array) -> AnyArray:
    is_inexact = jnp.issubdtype(x.dtype, jnp.inexact)
    return jnp.zeros_like(x) if is_inexact else np.zeros(x.shape, jax.dtypes.float0)
