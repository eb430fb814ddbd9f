"""Predict whether a method will converge within the remaining iterations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class ConvergenceMonitor(NamedTuple):
    """Tracks the largest unconverged residual, and periodically checks its rate of decrease.

    Attributes:
        initial_residual, min_residual: the first and the smallest residual measured.
        last_check_residual, last_check_step: `min_residual` and the step count at the last check.
        is_converging: false if the residual is not finite, or the latest update ran a check that
            failed.
    """

    initial_residual: jax.Array
    min_residual: jax.Array
    last_check_residual: jax.Array
    last_check_step: jax.Array
    is_converging: jax.Array

    @classmethod
    def create(cls, residual: jax.Array, step_count: jax.Array) -> "ConvergenceMonitor":
        """Return a monitor with no measurements. `residual` supplies only the dtype and shape."""
        infinity = jnp.full_like(residual, jnp.inf)
        return cls(infinity, infinity, infinity, step_count, jnp.array(True))

    def record_residual(
        self,
        residual: jax.Array,
        required_reduction: jax.Array,
        step_count: jax.Array,
        remaining_steps: jax.Array,
        check_interval: ArrayLike,
    ) -> "ConvergenceMonitor":
        """Record `residual`, and check the rate if `check_interval` steps have elapsed.

        The check passes if the rate since the last check would reduce the residual by the factor
        `required_reduction` in half of `remaining_steps`.
        """
        initial = jnp.where(jnp.isinf(self.initial_residual), residual, self.initial_residual)
        min_residual = jnp.minimum(self.min_residual, residual)
        baseline = jnp.minimum(self.last_check_residual, initial)
        elapsed_steps = step_count - self.last_check_step
        predicted_log_reduction = (
            jnp.log(baseline / min_residual)
            * remaining_steps.astype(residual.dtype)
            / (2 * elapsed_steps.astype(residual.dtype))
        )
        target_reduction = jnp.clip(required_reduction * (min_residual / residual), 10, 1e12)
        is_rate_sufficient = predicted_log_reduction > jnp.log(target_reduction)
        # A rate needs two measurements.
        is_check_due = (elapsed_steps >= check_interval) & ~jnp.isinf(self.initial_residual)
        return ConvergenceMonitor(
            initial_residual=initial,
            min_residual=min_residual,
            last_check_residual=jnp.where(is_check_due, min_residual, baseline),
            last_check_step=jnp.where(is_check_due, step_count, self.last_check_step),
            is_converging=(is_rate_sufficient | ~is_check_due) & jnp.isfinite(residual),
        )

    def has_diverged(self, residual: jax.Array) -> jax.Array:
        """Return whether `residual` is not finite or exceeds 100 times `initial_residual`."""
        return ~(jnp.isfinite(residual) & (residual / 100 <= self.initial_residual))
