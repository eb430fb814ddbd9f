"""Run a solver on a problem, and report any failure by an exception or by NaN values."""

import math
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from migraph.solvers.auto import Auto, ContractionAuto
from migraph.solvers.convergence import (
    ComponentNorms,
    compute_graph_residual,
    get_underflow_threshold,
)
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.loop import Solver
from migraph.solvers.problem import Problem
from migraph.solvers.solution import Report, Solution, SolveError, Status
from migraph.solvers.solver_state import SolverState, Termination
from migraph.solvers.well_posedness import (
    compute_error_bound,
    compute_lipschitz_bound,
    describe_failed_conditions,
    is_well_posed,
)
from migraph.utils.arrays import is_traced, replace_array_if


@dataclass(frozen=True)
class SolveOptions:
    """The static arguments of a solve. See `solve` for their meaning."""

    solver: Solver
    tol: float
    max_steps: int
    strict: bool
    history: bool
    check_pairing: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.solver, Solver):
            raise TypeError(
                f"solver must be an instance of Solver, such as Auto(); got {self.solver!r}."
            )
        if is_traced(self.tol, self.max_steps):
            raise TypeError("tol and max_steps must be Python numbers, not JAX tracers.")
        if not 0 <= self.tol < math.inf:
            raise ValueError(f"tol is {self.tol}; it must be finite and at least 0.")
        if not (1 <= self.max_steps < 2**31 and self.max_steps == int(self.max_steps)):
            raise ValueError(
                f"max_steps is {self.max_steps}; it must be an integer from 1 to {2**31 - 1}."
            )

    def to_derivative_options(self) -> "SolveOptions":
        return replace(self, history=False, check_pairing=False)

    def specialize_solver(self, problem: Problem) -> "SolveOptions":
        """Replace `Auto` by `ContractionAuto` if Picard must converge in half of `max_steps`."""
        if (
            self.solver != Auto()
            or not isinstance(problem, EquilibriumProblem)
            or is_traced(problem)
        ):
            return self
        lipschitz_bound = compute_lipschitz_bound(problem.W, problem.G.spectrum.norm_bound)
        required_rate = min(self.tol, 1) ** (2 / self.max_steps)
        is_contraction = not is_traced(lipschitz_bound) and float(lipschitz_bound) < required_rate
        return replace(self, solver=ContractionAuto()) if is_contraction else self

    def should_raise(self, report: Report) -> bool:
        return self.strict and not is_traced(report) and not report.converged


def solve_or_raise(options: SolveOptions, problem: Problem, z0: jax.Array | None) -> Solution:
    options.solver.check_problem(problem)
    solution = run_solver(options.specialize_solver(problem), problem, z0)
    if not options.strict or is_traced(solution.status):
        return solution
    status = Status(int(solution.status))
    if status == Status.REFUSED and isinstance(problem, EquilibriumProblem):
        raise ValueError(describe_failed_conditions(problem.G, problem.W))
    if status != Status.CONVERGED:
        raise SolveError(f"The solve {solution.report.describe_failure()}")
    return solution


@partial(jax.jit, static_argnums=0)
def run_solver(options: SolveOptions, problem: Problem, z0: jax.Array | None) -> Solution:
    """Solve `problem` without raising. If `options.strict`, a failed solve has a NaN value."""
    problem = problem.precompute_invariants()
    termination = Termination(options.tol, int(options.max_steps))
    state = SolverState.create(
        problem.choose_initial_value(z0),
        graph_count=problem.graphs.num_groups,
        history_length=termination.max_steps if options.history else None,
    )
    is_accepted = jnp.array(True)
    error_bound = jnp.full_like(state.max_residual, jnp.inf)
    if options.check_pairing and isinstance(problem, EquilibriumProblem):
        is_accepted = is_well_posed(problem.G, problem.W)
        # With a NaN residual, the solver runs no step.
        state = state._replace(max_residual=jnp.where(is_accepted, state.max_residual, jnp.nan))

    state = options.solver.run_iterations(problem, state, termination)
    if isinstance(problem, EquilibriumProblem):
        residual_bound = state.graph_residual + _compute_underflow_bound(problem, state.value)
        error_bound = compute_error_bound(problem.G, problem.W, residual_bound)
    elif z0 is not None:
        state = _zero_vanishing_components(problem, z0, state)

    status = _determine_status(state, termination.tol, is_accepted)
    value = state.value
    if options.strict:
        value = replace_array_if(~(state.max_residual <= termination.tol), value, lambda: jnp.nan)
    return Solution(
        value=value,
        status=status,
        residual=jnp.where(is_accepted, state.graph_residual, jnp.nan),
        error_bound=error_bound,
        steps=state.step_count,
        passes=state.pass_count,
        history=state.history,
    )


def _determine_status(state: SolverState, tol: float, is_accepted: jax.Array) -> jax.Array:
    """Return the first `Status` whose condition is true, or else `Status.DIVERGED`."""
    conditions = {
        Status.REFUSED: ~is_accepted,
        Status.CONVERGED: state.max_residual <= tol,
        Status.STALLED: state.is_graph_converged.all() & ~jnp.isnan(state.max_residual),
        Status.OUT_OF_STEPS: ~jnp.isnan(state.max_residual),
        Status.NOT_FINITE: state.step_count <= 1,
    }
    status = jnp.int32(Status.DIVERGED)
    for candidate, condition in reversed(conditions.items()):
        status = jnp.where(condition, int(candidate), status)
    return status


def _compute_underflow_bound(problem: EquilibriumProblem, z: jax.Array) -> jax.Array:
    """Return a bound on the relative residual lost to underflow, maximized over the graphs."""
    state_norms = problem.components.compute_norms(z)
    node_count, width = z.shape
    # One term per neighbour and column may be flushed to zero.
    flushed_terms = float(jnp.finfo(z.dtype).tiny) * (node_count + width) * width**0.5
    lost_norms = jnp.full_like(state_norms, get_underflow_threshold(z.dtype) + flushed_terms)
    residuals = compute_graph_residual(ComponentNorms(lost_norms, state_norms), problem.graphs)
    return jnp.where(jnp.isinf(residuals), 0, residuals).max()  # A zero solution is exact.


def _zero_vanishing_components(problem: Problem, z0: jax.Array, state: SolverState) -> SolverState:
    """Set the components that have decayed relative to `z0` to zero, if the result meets `tol`.

    The relative residual does not decrease while the iterates converge to zero.
    """
    components, tol = problem.components, problem.tol
    z = state.value
    state_norms = components.compute_norms(z)
    is_vanishing = (state_norms > 0) & (state_norms <= tol * components.compute_norms(z0))
    threshold = get_underflow_threshold(z.dtype)
    is_vanishing &= (state.max_residual > tol) | (tol * state_norms <= threshold)

    def evaluate_candidate() -> SolverState:
        candidate = jnp.where(components.broadcast_values(is_vanishing), 0, z)
        _, norms = problem.compute_preactivation_and_norms(candidate)
        metrics = problem.compute_metrics(candidate, norms)
        candidate_state = state._replace(value=candidate).record_metrics(metrics, tol)
        select_leaf = partial(jnp.where, candidate_state.max_residual <= tol)
        return jax.tree.map(select_leaf, candidate_state, state)

    return lax.cond(is_vanishing.any(), evaluate_candidate, lambda: state)
