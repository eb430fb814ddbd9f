"""The solver interface, and the iteration loop that all step maps share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from migraph.solvers.convergence import ResidualMetrics
from migraph.solvers.problem import Problem
from migraph.solvers.solver_state import SolverState, Termination
from migraph.utils.pytree import PyTree

# The steps between residual checks on an accelerator, halved from LARGE_STATE_SIZE entries in Z.
BLOCK_LENGTH = 8
LARGE_STATE_SIZE = 2**21

type IterateAndMemory = tuple[jax.Array, PyTree]


class Step(NamedTuple):
    """The result of one step of a `StepMap`.

    Attributes:
        residual: `problem.residual` at the value of the step's *input* iterate.
        iterate: the next iterate.
        memory: the step map's auxiliary state, which is passed to the next step.
    """

    residual: ResidualMetrics
    iterate: jax.Array
    memory: PyTree = ()


class LoopCarry(NamedTuple):
    """The loop-carried values of a `StepMap`.

    Attributes:
        memory: the step map's auxiliary state.
        convergence_rate: the latest per-step ratio of successive unconverged residuals.
        callback_state: the state of the loop's `MonitorCallback`.
    """

    state: SolverState
    memory: PyTree
    convergence_rate: jax.Array
    callback_state: PyTree


class MonitorCallback(NamedTuple):
    """A callback that can terminate the loop early.

    Attributes:
        update_state: called after each residual check. It returns the new callback state, and
            whether the loop should continue.
        is_enabled: if false, the loop runs no step.
    """

    initial_state: PyTree = ()
    update_state: Callable[[LoopCarry], tuple[PyTree, ArrayLike]] = lambda carry: ((), True)
    is_enabled: ArrayLike = True


@dataclass(frozen=True)
class Solver:
    """The base class of solvers. They are immutable, so equal ones share a compiled program."""

    def check_problem(self, problem: Problem) -> None:
        """Raise a ValueError if this solver does not support `problem`."""

    def run_iterations(
        self, problem: Problem, state: SolverState, termination: Termination
    ) -> SolverState:
        """Iterate from `state` until `termination` ends the solve, and return the final state."""
        raise NotImplementedError


@dataclass(frozen=True)
class StepMap(Solver):
    """A solver that iterates one step. Subclass it as a frozen dataclass and override `step`."""

    @property
    def passes_per_step(self) -> int:
        """The number of products with G in one step."""
        return 1

    @property
    def is_residual_independent(self) -> bool:
        """Whether a step does not use its residual, so that the loop can skip most checks."""
        return False

    def start(self, problem: Problem, z: jax.Array) -> IterateAndMemory:
        """Return the initial iterate and auxiliary state for the initial value `z`."""
        return z, ()

    def step(self, problem: Problem, iterate: jax.Array, memory: PyTree) -> Step:
        """Advance `iterate` and the auxiliary state `memory` by one iteration."""
        raise NotImplementedError

    def value(self, problem: Problem, iterate: jax.Array, memory: PyTree) -> jax.Array:
        """Return the approximate solution z that corresponds to `iterate`."""
        return iterate

    def run_iterations(
        self, problem: Problem, state: SolverState, termination: Termination
    ) -> SolverState:
        final_state, _ = self.run_with_callback(problem, state, termination, MonitorCallback())
        return final_state

    def run_with_callback(
        self,
        problem: Problem,
        state: SolverState,
        termination: Termination,
        callback: MonitorCallback,
    ) -> tuple[SolverState, PyTree]:
        """Iterate until `termination` or `callback` ends the loop.

        Returns:
            The final solver state and the final callback state.
        """
        problem = problem.replace(input_norms=problem.compute_input_norms())

        def should_continue(loop_value: tuple[LoopCarry, jax.Array]) -> jax.Array:
            carry, is_enabled = loop_value
            return termination.is_pending(carry.state) & is_enabled

        def advance_loop(loop_value: tuple[LoopCarry, jax.Array]) -> tuple[LoopCarry, jax.Array]:
            carry, _ = loop_value
            iterate, step, step_count = self.run_block(problem, carry, termination)
            state = carry.state.increment_counts(step_count, step_count * self.passes_per_step)
            state = state.record_metrics(step.residual, termination.tol)
            # A finished graph keeps the iterate whose residual was measured, while others continue.
            is_unconverged = step.residual.max_residual > termination.tol
            is_active = is_unconverged & (termination.count_remaining_steps(state) > 0)
            iterate = jnp.where(problem.broadcast_to_rows(is_active), step.iterate, iterate)
            ratio = state.unconverged_residual / carry.state.unconverged_residual
            rate = ratio ** (1 / jnp.asarray(step_count, ratio.dtype))
            carry = LoopCarry(
                state._replace(value=iterate), step.memory, rate, carry.callback_state
            )
            callback_state, is_enabled = callback.update_state(carry)
            return carry._replace(callback_state=callback_state), jnp.asarray(is_enabled)

        iterate, memory = self.start(problem, state.value)
        infinity = jnp.full_like(state.unconverged_residual, jnp.inf)
        state = state._replace(value=iterate, unconverged_residual=infinity)
        carry = LoopCarry(state, memory, jnp.zeros_like(infinity), callback.initial_state)
        carry, _ = lax.while_loop(
            should_continue, advance_loop, (carry, jnp.asarray(callback.is_enabled))
        )
        z = self.value(problem, carry.state.value, carry.memory)
        return carry.state._replace(value=z), carry.callback_state

    def run_block(
        self, problem: Problem, carry: LoopCarry, termination: Termination
    ) -> tuple[jax.Array, Step, jax.Array]:
        """Run the steps up to and including the next residual check.

        Returns:
            The iterate that was checked, the step from it, and the number of steps.
        """
        iterate, memory = carry.state.value, carry.memory
        step_count = jnp.asarray(1, carry.state.step_count.dtype)
        if self.is_residual_independent:
            (iterate, memory), step_count = self._run_unchecked_steps(problem, carry, termination)
        step = self.step(problem, iterate, memory)
        # Failure at step 1 is what distinguishes non-finite input from divergence.
        is_first_block = carry.state.step_count == 0
        is_invalid_input = is_first_block & jnp.isnan(step.residual.graph_residual).any()
        return iterate, step, jnp.where(is_invalid_input, 1, step_count)

    def _run_unchecked_steps(
        self, problem: Problem, carry: LoopCarry, termination: Termination
    ) -> tuple[IterateAndMemory, jax.Array]:
        """Return the input of the next checked step, and the step count including that step."""

        def run_step(_: jax.Array, inputs: IterateAndMemory) -> IterateAndMemory:
            step = self.step(problem, *inputs)  # XLA eliminates the unused residual.
            return step.iterate, step.memory

        def run_predicted_steps(inputs: IterateAndMemory) -> tuple[IterateAndMemory, jax.Array]:
            step_count = _predict_unchecked_steps(carry, termination)
            return lax.fori_loop(0, step_count, run_step, inputs), step_count + 1

        def run_fixed_block(inputs: IterateAndMemory) -> tuple[IterateAndMemory, jax.Array]:
            # A GPU synchronizes with the host in every iteration, unless the trip count is static.
            is_large = carry.state.value.size >= LARGE_STATE_SIZE
            length = min(BLOCK_LENGTH // 2 if is_large else BLOCK_LENGTH, termination.max_steps)
            step_count = jnp.minimum(length, termination.count_remaining_steps(carry.state))

            def run_masked_step(index: jax.Array, inputs: IterateAndMemory) -> IterateAndMemory:
                select_leaf = partial(jnp.where, index < step_count)
                return jax.tree.map(select_leaf, run_step(index, inputs), inputs)

            return lax.fori_loop(1, length, run_masked_step, inputs), step_count

        inputs = carry.state.value, carry.memory
        return lax.platform_dependent(inputs, cpu=run_predicted_steps, default=run_fixed_block)


def _predict_unchecked_steps(carry: LoopCarry, termination: Termination) -> jax.Array:
    """Return the number of steps to run before the next check, which can cost as much as a step.

    Convergence usually slows down, so extrapolating the latest rate rarely overshoots.
    """
    state = carry.state
    rate = carry.convergence_rate
    tol = termination.tol
    # A node that the input has not reached yet has an infinite relative residual.
    residual = jnp.minimum(state.max_residual, jnp.maximum(state.graph_residual, 100 * tol))
    steps_to_converge = jnp.ceil(jnp.log(tol / residual) / jnp.log(rate))
    is_decreasing = (rate > 0) & (rate < 1)
    prediction = jnp.where(
        is_decreasing, steps_to_converge - 1, jnp.where(residual > 10 * tol, 1, 0)
    )
    limit = jnp.minimum(3 * state.step_count, termination.count_remaining_steps(state) - 1)
    is_unmeasured = jnp.isinf(state.unconverged_residual)
    limit = jnp.where(is_unmeasured, 0, limit)
    return jnp.clip(prediction, 0, limit.astype(prediction.dtype)).astype(limit.dtype)


@dataclass(frozen=True)
class RepeatedStepMap(StepMap):
    """A step map that runs `repeat_count` steps of `inner`, whose iterate must be Z itself."""

    inner: StepMap
    repeat_count: int

    @property
    def passes_per_step(self) -> int:
        return self.repeat_count * self.inner.passes_per_step

    def start(self, problem: Problem, z: jax.Array) -> IterateAndMemory:
        return self.inner.start(problem, z)

    def step(self, problem: Problem, iterate: jax.Array, memory: PyTree) -> Step:
        def run_inner_step(index: jax.Array, previous: Step) -> Step:
            step = self.inner.step(problem, previous.iterate, previous.memory)
            keep_first = partial(jnp.where, index == 0)
            residual = jax.tree.map(keep_first, step.residual, previous.residual)
            return step._replace(residual=residual)

        placeholder = ResidualMetrics(*jnp.zeros((3, problem.graphs.num_groups), iterate.dtype))
        initial_step = Step(placeholder, iterate, memory)
        return lax.fori_loop(0, self.repeat_count, run_inner_step, initial_step)


def check_step_size(alpha: float | None) -> None:
    if alpha is not None and not 0 < alpha < float("inf"):
        raise ValueError(
            f"alpha is {alpha}; it must be positive and finite, or None for an automatic step size."
        )
