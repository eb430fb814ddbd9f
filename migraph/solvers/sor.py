"""In-place successive over-relaxation (SOR) on active rows, the first stage of `Auto` on a CPU.

Each row reads the latest values of its neighbours, and is not updated while its residual is within
the tolerance. The solve ends with a pass that updates no row, so the last residual measured at each
row is that of the result.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from migraph.solvers.convergence import ComponentNorms, compute_graph_residual, get_row_limits
from migraph.solvers.convergence_monitor import ConvergenceMonitor
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.solver_state import SolverState, Termination
from migraph.solvers.sor_step_size import choose_sor_step_sizes
from migraph.sparse.backends import cpu
from migraph.utils.arrays import replace_array_if


class SorCarry(NamedTuple):
    """The loop-carried values of SOR. The iterate is in `rows`, and `state.value` is unused."""

    rows: cpu.RelaxationState
    state: SolverState
    monitor: ConvergenceMonitor


def run_sor(
    problem: EquilibriumProblem,
    fused_pass: cpu.CpuPass,
    state: SolverState,
    termination: Termination,
    check_interval: jax.Array,
) -> SolverState:
    """Run SOR until it converges, or its rate is too low to converge within `max_steps`.

    In the second case, the returned state has unmeasured residuals and at least one remaining
    step, so that another solver can continue from it.
    """
    node_count, width = problem.B.shape
    pass_plan = cpu.plan_relaxation(fused_pass, problem.G.symmetric)
    step_sizes, predicted_rate = choose_sor_step_sizes(problem, pass_plan)
    # Near its optimal step size, SOR has a long transient before it reaches its asymptotic rate.
    transient_steps = jnp.minimum(4 / jnp.abs(1 - predicted_rate), termination.max_steps / 10)
    transient_steps = jnp.where(problem.get_lipschitz_estimate() < 1, transient_steps, 0)
    check_interval = jnp.maximum(check_interval, transient_steps.astype(jnp.int32))
    relative_limit, absolute_limit = get_row_limits(termination.tol)
    row_limits = relative_limit, float(absolute_limit)
    is_enabled = termination.is_pending(state)

    def compute_max_graph_residual(rows: cpu.RelaxationState) -> jax.Array:
        return compute_graph_residual(
            ComponentNorms(rows.residual_norms, rows.state_norms), problem.graphs
        ).max()

    def should_continue(carry: SorCarry) -> jax.Array:
        return (
            is_enabled
            & (carry.rows.updated_count > 0)
            & (carry.state.step_count < termination.max_steps - 1)
            & carry.monitor.is_converging
        )

    def run_pass(carry: SorCarry) -> SorCarry:
        rows = cpu.run_relaxation_pass(fused_pass, pass_plan, step_sizes, row_limits, carry.rows)
        visited_fraction = rows.visited_count.astype(jnp.float32) / node_count
        state = carry.state.increment_counts(1, visited_fraction)
        state = state.record_history(compute_max_graph_residual(rows))
        monitor = carry.monitor.record_residual(
            rows.max_residual_norm,
            required_reduction=rows.max_residual_norm
            / (termination.tol * carry.monitor.initial_residual),
            step_count=state.step_count,
            remaining_steps=termination.max_steps - state.step_count,
            check_interval=check_interval,
        )
        return SorCarry(rows, state, monitor)

    rows = cpu.RelaxationState.from_initial_value(state.value)
    state = state._replace(value=jnp.zeros(()))
    monitor = ConvergenceMonitor.create(rows.max_residual_norm, state.step_count)
    rows, state, monitor = lax.while_loop(should_continue, run_pass, SorCarry(rows, state, monitor))

    is_converged = rows.updated_count == 0
    z = rows.z[:, :width]
    has_diverged = (
        ~is_converged & (state.step_count > 0) & monitor.has_diverged(rows.max_residual_norm)
    )
    return state._replace(
        value=replace_array_if(has_diverged, z, lambda: problem.choose_initial_value(None)),
        max_residual=jnp.where(is_converged, 0, state.max_residual),
        graph_residual=jnp.where(
            is_converged, compute_max_graph_residual(rows), state.graph_residual
        ),
        # A failed first pass is not counted, so that non-finite input still fails at step 1.
        step_count=jnp.where(jnp.isfinite(monitor.initial_residual), state.step_count, 0),
    )
