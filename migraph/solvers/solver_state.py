"""The state that all solvers share, and the termination conditions on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from migraph.solvers.convergence import ResidualMetrics

# Once every graph meets the graph-level tolerance, up to MAX_EXTRA_STEPS may follow `max_steps`,
# provided that the largest unconverged residual decreases by 10 % every STALL_TIMEOUT steps.
STALL_TIMEOUT = 1000
MAX_EXTRA_STEPS = 100_000


class SolverState(NamedTuple):
    """The current iterate of a solve, with its residuals and counters.

    Attributes:
        max_residual, graph_residual, unconverged_residual: as in `ResidualMetrics`, maximized over
            the graphs. Infinite until they are measured.
        pass_count: the number of products with G. A product over a subset of the rows counts as
            that fraction.
        is_graph_converged: for each graph, whether it has ever met the graph-level tolerance.
        last_improvement_residual, last_improvement_step: `unconverged_residual` and `step_count`
            at the last 10 % decrease since all graphs met the graph-level tolerance.
        history: `graph_residual` at each step, or None if it is not recorded.
    """

    value: jax.Array
    max_residual: jax.Array
    graph_residual: jax.Array
    unconverged_residual: jax.Array
    step_count: jax.Array
    pass_count: jax.Array
    is_graph_converged: jax.Array
    last_improvement_residual: jax.Array
    last_improvement_step: jax.Array
    history: jax.Array | None

    @classmethod
    def create(cls, z: jax.Array, graph_count: int, history_length: int | None) -> "SolverState":
        infinity = jnp.array(jnp.inf, z.dtype)
        zero = jnp.int32(0)
        history = None if history_length is None else jnp.full(history_length, jnp.nan, z.dtype)
        return cls(
            value=z,
            max_residual=infinity,
            graph_residual=infinity,
            unconverged_residual=infinity,
            step_count=zero,
            pass_count=jnp.float32(0),
            is_graph_converged=jnp.zeros(graph_count, bool),
            last_improvement_residual=infinity,
            last_improvement_step=zero,
            history=history,
        )

    def increment_counts(self, steps: jax.Array | int, passes: jax.Array | float) -> "SolverState":
        return self._replace(
            step_count=self.step_count + steps, pass_count=self.pass_count + jnp.float32(passes)
        )

    def record_metrics(self, metrics: ResidualMetrics, tol: float) -> "SolverState":
        # A maximum may drop a NaN, which must terminate the loop.
        has_nan = jnp.isnan(metrics.graph_residual).any()
        maxima = ResidualMetrics(*(jnp.where(has_nan, jnp.nan, x.max()) for x in metrics))
        is_graph_converged = self.is_graph_converged | (metrics.graph_residual <= tol)
        has_decreased = maxima.unconverged_residual < 0.9 * self.last_improvement_residual
        resets_timeout = has_decreased | ~self.is_graph_converged.all()
        return self._replace(
            max_residual=maxima.max_residual,
            graph_residual=maxima.graph_residual,
            unconverged_residual=maxima.unconverged_residual,
            is_graph_converged=is_graph_converged,
            last_improvement_residual=jnp.where(
                resets_timeout, maxima.unconverged_residual, self.last_improvement_residual
            ),
            last_improvement_step=jnp.where(
                resets_timeout, self.step_count, self.last_improvement_step
            ),
        ).record_history(maxima.graph_residual)

    def record_history(self, residual: jax.Array) -> "SolverState":
        """Write `residual` to the entry of `history` for the current step, if there is one."""
        if self.history is None:
            return self
        index = jnp.minimum(self.step_count, len(self.history)) - 1
        entry = jnp.where(self.step_count > len(self.history), self.history[-1], residual)
        return self._replace(history=lax.dynamic_update_index_in_dim(self.history, entry, index, 0))

    def reset_value(self, z: jax.Array) -> "SolverState":
        """Replace the iterate by `z` and mark its residuals as unmeasured. Keep the counters."""
        infinity = jnp.full_like(self.max_residual, jnp.inf)
        return self._replace(
            value=z, max_residual=infinity, graph_residual=infinity, unconverged_residual=infinity
        )


class Termination(NamedTuple):
    """The termination settings of a solve."""

    tol: float
    max_steps: int

    def count_remaining_steps(self, state: SolverState) -> jax.Array:
        """Return the number of steps left, including any extra steps beyond `max_steps`."""
        regular_steps = self.max_steps - state.step_count
        steps_until_stall = STALL_TIMEOUT - (state.step_count - state.last_improvement_step)
        extra_steps = jnp.minimum(
            steps_until_stall, MAX_EXTRA_STEPS + jnp.minimum(regular_steps, 0)
        )
        return jnp.where(
            state.is_graph_converged.all(), jnp.maximum(regular_steps, extra_steps), regular_steps
        )

    def is_pending(self, state: SolverState) -> jax.Array:
        """Return whether `state` exceeds `tol` and has steps left. False for a NaN residual."""
        return (state.max_residual > self.tol) & (self.count_remaining_steps(state) > 0)
