"""The result of a solve, its status codes and its failure messages."""

from enum import IntEnum
from typing import NamedTuple

import jax

from migraph.utils.arrays import Scalar
from migraph.utils.pytree import PyTree, PyTreeDataclass


class Status(IntEnum):
    """The termination status of a solve."""

    CONVERGED = 0
    OUT_OF_STEPS = 1  # `max_steps` was reached before every graph met the graph-level tolerance.
    STALLED = 2  # Every graph met the graph-level tolerance, but a node stopped converging.
    DIVERGED = 3
    NOT_FINITE = 4  # The residual was not finite at the first step.
    REFUSED = 5  # G and W failed the well-posedness check.


class SolveError(RuntimeError):
    """A solve did not converge to its tolerance."""


class Report(NamedTuple):
    """Solver statistics. They are floats, so that a cotangent can carry those of an adjoint solve.

    Pass `Report()` as the `probe` of a solve. The gradient with respect to it holds the statistics
    of the adjoint solve, with `converged` equal to 1 or 0.

    Attributes:
        steps, residual, converged, passes, status: as in `Solution`.
    """

    steps: Scalar = 0.0
    residual: Scalar = 0.0
    converged: Scalar = 0.0
    passes: Scalar = 0.0
    status: Scalar = 0.0

    def describe_failure(self) -> str:
        """Return the cause of the failure and a hint, as text that follows "The solve"."""
        steps, residual = int(self.steps), float(self.residual)
        messages = {
            Status.CONVERGED: "converged.",
            Status.OUT_OF_STEPS: (
                f"stopped at residual {residual:.2e} after {steps} steps. Increase max_steps or "
                "tol (float32 stalls near 1e-7), improve the conditioning of I − G ⊗ W, or use "
                "another solver."
            ),
            Status.STALLED: (
                f"stalled after {steps} steps: the graph-level residual is {residual:.2e}, but "
                "the residual of a node or pytree leaf stopped decreasing above tol. Check that "
                "each has a fixed point, increase tol, or use another solver."
            ),
            Status.DIVERGED: (
                f"diverged: the residual overflowed after {steps} steps. Check that the equation "
                "has a fixed point, and use the default solver and alpha."
            ),
            Status.NOT_FINITE: (
                "has a NaN residual at the first step: an input contains NaN or infinity, or the "
                "solution overflows."
            ),
            Status.REFUSED: (
                "failed the well-posedness check: G and W meet no sufficient condition for a "
                "unique fixed point."
            ),
        }
        return messages[Status(int(self.status))]


class Solution(PyTreeDataclass):
    """The result of a solve.

    Attributes:
        value: the fixed point. All NaN if a strict solve failed under `jit` or `vmap`.
        status: the termination status, as an integer to compare with the members of `Status`.
        residual: ‖σ(G Z W + B) − Z‖ / ‖Z‖ at `value`, maximized over the graphs of a batch.
        error_bound: an upper bound on ‖Z − Z*‖ / ‖Z‖ in each graph, for the exact solution Z*. It
            is infinite if no well-posedness condition gives a bound.
        steps: the number of iterations of the step map.
        passes: the number of products with G in those steps. A product over a subset of the rows
            counts as that fraction.
        history: with `history=True`, the residual at each of the first `max_steps` steps, or NaN
            where it was not measured.
    """

    value: PyTree
    status: jax.Array
    residual: jax.Array
    error_bound: jax.Array
    steps: jax.Array
    passes: jax.Array
    history: jax.Array | None = None

    @property
    def converged(self) -> jax.Array:
        """Whether every graph and every node meets the tolerance."""
        return self.status == int(Status.CONVERGED)

    @property
    def report(self) -> Report:
        """The solver statistics, converted to floats."""
        return Report(*(getattr(self, name).astype(float) for name in Report._fields))
