"""Run a sequence of step maps, each for as long as its convergence rate is sufficient."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from migraph.solvers.convergence_monitor import ConvergenceMonitor
from migraph.solvers.loop import LoopCarry, MonitorCallback, StepMap
from migraph.solvers.problem import Problem
from migraph.solvers.solver_state import SolverState, Termination

CHECK_INTERVAL = 32
MAX_INTERVAL_FACTOR = 64

type StageRunner = Callable[[SolverState], SolverState]


class Stage(NamedTuple):
    """A step map, and the conditions under which it runs.

    Attributes:
        is_enabled: whether the stage starts.
        should_continue: a predicate that is evaluated after each residual check.
        check_interval: the number of steps between two checks of the convergence rate.
        excluded_platform: a lowering platform whose compiled programs omit this stage.
    """

    solver: StepMap
    is_enabled: ArrayLike = True
    should_continue: Callable[[LoopCarry], jax.Array | bool] = lambda carry: True
    check_interval: jax.Array | int = CHECK_INTERVAL
    excluded_platform: str | None = None


def skip_stage(state: SolverState) -> SolverState:
    return state


def cycle_stages(
    stages: Sequence[Stage],
    problem: Problem,
    termination: Termination,
    state: SolverState,
    prologues: Mapping[str, StageRunner] = {},
) -> SolverState:
    """Repeat `stages` until the solve terminates, and double their check intervals every round.

    A platform's entry in `prologues` runs once before them, unless the solve has terminated. It is
    inside this loop, where it costs a GPU no additional host synchronization.
    """

    def run_pending_stage(stage: Stage, state: SolverState) -> SolverState:
        runner = partial(run_stage, stage, problem, termination)
        # The condition also skips the stage's initialization.
        return lax.cond(termination.is_pending(state), runner, skip_stage, state)

    def should_continue(carry: tuple[SolverState, jax.Array]) -> jax.Array:
        state, _ = carry
        return termination.is_pending(state)

    def run_round(carry: tuple[SolverState, jax.Array]) -> tuple[SolverState, jax.Array]:
        state, interval_factor = carry
        if prologues:
            first_round_branches = {
                platform: partial(lax.cond, interval_factor == 1, prologue, skip_stage)
                for platform, prologue in prologues.items()
            }
            state = lax.platform_dependent(state, default=skip_stage, **first_round_branches)
        for stage in stages:
            scaled_stage = stage._replace(check_interval=interval_factor * stage.check_interval)
            runner = partial(run_pending_stage, scaled_stage)
            exclusions = {stage.excluded_platform: skip_stage} if stage.excluded_platform else {}
            state = lax.platform_dependent(state, default=runner, **exclusions)
        return state, jnp.minimum(2 * interval_factor, MAX_INTERVAL_FACTOR)

    final_state, _ = lax.while_loop(should_continue, run_round, (state, jnp.int32(1)))
    return final_state


def run_stage(
    stage: Stage,
    problem: Problem,
    termination: Termination,
    state: SolverState,
    rollback_state: SolverState | None = None,
) -> SolverState:
    """Run `stage`. If it diverges, restore the iterate of `rollback_state`, by default `state`."""
    rollback_state = state if rollback_state is None else rollback_state

    def update_monitor(carry: LoopCarry) -> tuple[ConvergenceMonitor, jax.Array]:
        monitor: ConvergenceMonitor = carry.callback_state
        monitor = monitor.record_residual(
            carry.state.unconverged_residual,
            required_reduction=carry.state.graph_residual / termination.tol,
            step_count=carry.state.step_count,
            remaining_steps=termination.count_remaining_steps(carry.state),
            check_interval=stage.check_interval,
        )
        return monitor, monitor.is_converging & stage.should_continue(carry)

    monitor = ConvergenceMonitor.create(state.unconverged_residual, state.step_count)
    callback = MonitorCallback(monitor, update_monitor, stage.is_enabled)
    state, monitor = stage.solver.run_with_callback(problem, state, termination, callback)
    # A NaN at the first step indicates non-finite input, on which every other stage would fail too.
    has_valid_input = jnp.isfinite(monitor.initial_residual) | (
        state.step_count > rollback_state.step_count + 1
    )
    needs_rollback = (
        monitor.has_diverged(state.unconverged_residual)
        & has_valid_input
        & (termination.count_remaining_steps(state) > 0)
    )
    select_leaf = partial(jnp.where, needs_rollback)
    return jax.tree.map(select_leaf, state.reset_value(rollback_state.value), state)
