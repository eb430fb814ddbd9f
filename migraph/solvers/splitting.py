"""Peaceman–Rachford and Douglas–Rachford splitting.

Both apply the resolvent V = ((1 + α) I − α T)⁻¹, where T(Z) = G Z W.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from migraph.operators.eigenbasis import check_diagonalizable, diagonalized
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.solvers.loop import Step, StepMap, check_step_size
from migraph.solvers.problem import Problem
from migraph.utils.arrays import Scalar, matmul
from migraph.utils.serialization import register_stored_class

MAX_RESOLVENT_ENTRIES = 2**28


class Resolvent(NamedTuple):
    """V in the eigenbasis of G, where it is block diagonal with one block per eigenvalue."""

    eigenvectors: jax.Array
    blocks: jax.Array

    @classmethod
    def from_problem(cls, problem: EquilibriumProblem, alpha: Scalar) -> "Resolvent":
        G, W = diagonalized(problem.G), problem.W
        eigenvalues = G.eigenvalues.astype(W.dtype)[:, None, None]
        systems = (1 + alpha) * jnp.eye(len(W), dtype=W.dtype) - alpha * eigenvalues * W
        with jax.default_matmul_precision("highest"):
            return cls(G.eigenvectors.astype(W.dtype), jnp.linalg.inv(systems))

    def __call__(self, x: jax.Array) -> jax.Array:
        coefficients = matmul(self.eigenvectors.T, x)[:, None]
        return matmul(self.eigenvectors, matmul(coefficients, self.blocks)[:, 0])


class SplittingConstants(NamedTuple):
    """The step size, and the exact resolvent unless a Neumann series replaces it."""

    alpha: Scalar
    resolvent: Resolvent | None


@register_stored_class("PeacemanRachford")
@dataclass(frozen=True)
class PeacemanRachford(StepMap):
    """The iteration Z = prox_α(U);  H = 2Z − U;  U ← 2 V(H + αB) − H.

    V is approximated by `neumann` iterations of S ← (H + α (G S W + B)) / (1 + α) from S = Z.
    Unlike the truncated series of `solve_truncated`, this preserves the exact fixed point.

    Attributes:
        neumann: the number of products with G per step, or None for the exact V, which requires
            a small symmetric G.
        alpha: the step size. The series requires ‖G‖‖W‖ < 1 + 1/α, which the default ensures.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=PeacemanRachford(3)).value[0].item(), 3)
    2.0
    """

    neumann: int | None = 5
    alpha: float | None = None
    relaxation: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        check_step_size(self.alpha)
        if self.neumann is not None and not (isinstance(self.neumann, int) and self.neumann >= 1):
            raise ValueError(
                f"neumann is {self.neumann!r}; it must be an integer of at least 1, or None for "
                "the exact resolvent."
            )

    @property
    def passes_per_step(self) -> int:
        return self.neumann or 1

    def check_problem(self, problem: Problem) -> None:
        if self.neumann is not None:
            return
        if not isinstance(problem, EquilibriumProblem):
            raise ValueError(
                "The exact resolvent (neumann=None) supports only solve(G, W, B). Set neumann to "
                "a positive integer."
            )
        entry_count = problem.G.size * problem.W.size
        if entry_count > MAX_RESOLVENT_ENTRIES:
            raise ValueError(
                f"The exact resolvent (neumann=None) has nodes × width² = {entry_count:,} entries; "
                f"the limit is {MAX_RESOLVENT_ENTRIES:,}. Set neumann to a positive integer, or "
                "pass solver=solvers.Auto()."
            )
        check_diagonalizable(problem.G)

    def start(self, problem: Problem, z: jax.Array) -> tuple[jax.Array, SplittingConstants]:
        lipschitz = problem.get_lipschitz_estimate()
        alpha = self.alpha or 1 / jnp.maximum(1, jnp.asarray(lipschitz, z.dtype))
        resolvent = None
        if self.neumann is None:
            assert isinstance(problem, EquilibriumProblem)
            resolvent = Resolvent.from_problem(problem, alpha)
        # If z is the solution, this U is the fixed point, so a warm start is preserved.
        preactivation, _ = problem.compute_preactivation_and_norms(z)
        return z + alpha * (preactivation - z), SplittingConstants(alpha, resolvent)

    def value(self, problem: Problem, iterate: jax.Array, memory: SplittingConstants) -> jax.Array:
        return problem.activation.prox(iterate, memory.alpha)

    def step(self, problem: Problem, iterate: jax.Array, memory: SplittingConstants) -> Step:
        alpha, resolvent = memory
        z = self.value(problem, iterate, memory)
        reflection = 2 * z - iterate
        preactivation, norms = problem.compute_preactivation_and_norms(z)

        def compute_series(preactivation: jax.Array) -> jax.Array:
            return (reflection + alpha * preactivation) / (1 + alpha)

        def refine_series(_: jax.Array, series: jax.Array) -> jax.Array:
            preactivation, _norms = problem.compute_preactivation_and_norms(series)
            return compute_series(preactivation)

        series = compute_series(preactivation)
        if resolvent is not None:
            # V is applied to a correction of z, so its rounding error vanishes with the residual.
            resolvent_output = z + resolvent((1 + alpha) * (series - z))
        else:
            resolvent_output = lax.fori_loop(1, self.neumann, refine_series, series)
        metrics = problem.compute_metrics(z, norms)
        return Step(metrics, self._update_iterate(iterate, z, resolvent_output), memory)

    def run_truncated_step(self, iterate: jax.Array, problem: EquilibriumProblem) -> jax.Array:
        """Run the published step, whose series for V ends at the `neumann`-th power of T."""
        assert self.neumann is not None
        alpha = self.alpha or 1.0
        z = problem.activation.prox(iterate, alpha)
        first_term = (2 * z - iterate + alpha * problem.B) / (1 + alpha)
        scaled_W = alpha / (1 + alpha) * problem.W
        series = first_term
        for _ in range(self.neumann):
            series = first_term + matmul(problem.G @ series, scaled_W)
        return self._update_iterate(iterate, z, series)

    def _update_iterate(
        self, iterate: jax.Array, z: jax.Array, resolvent_output: jax.Array
    ) -> jax.Array:
        return iterate + 2 * self.relaxation * (resolvent_output - z)


@register_stored_class("DouglasRachford")
@dataclass(frozen=True)
class DouglasRachford(PeacemanRachford):
    """The average of U and its Peaceman–Rachford step: slower in the best case, but more robust.

    >>> import migraph as mg
    >>> G = mg.operators.normalized_adjacency(mg.from_edges([0, 1], [1, 0]))
    >>> round(mg.solve(G, [[0.5]], [[1.0], [1.0]], solver=DouglasRachford(3)).value[0].item(), 3)
    2.0
    """

    relaxation: ClassVar[float] = 0.5
