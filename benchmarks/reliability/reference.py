"""A random problem in dense float64 NumPy, to check solutions. It shares no code with migraph."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from benchmarks.common import convergence
from benchmarks.reliability.random_problems import Problem

EPS = 2.0**-23
ROUNDING = 4 * EPS  # migraph's allowance beyond tol, relative to the terms of a node's sum
RESIDUAL_ROUNDING = 3 * EPS  # float32's error in a residual, relative to its terms
NEWTON_STEPS, NEWTON_TOL = 50, 1e-13
NEGATIVE_SLOPE = 0.2

Elementwise = Callable[[np.ndarray], np.ndarray]

# σ and σ′
ACTIVATIONS: dict[str, tuple[Elementwise, Elementwise]] = {
    "identity": (lambda x: x, np.ones_like),
    "relu": (lambda x: np.maximum(x, 0), lambda x: np.where(x > 0, 1.0, 0.0)),
    "leaky_relu": (
        lambda x: np.maximum(x, NEGATIVE_SLOPE * x),
        lambda x: np.where(x > 0, 1.0, NEGATIVE_SLOPE),
    ),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
}


def build_dense_operator(problem: Problem) -> np.ndarray:
    adjacency = problem.adjacency.astype(float)
    degrees = np.outer(adjacency.sum(1), adjacency.sum(0))
    G = adjacency / np.sqrt(np.where(degrees > 0, degrees, 1))
    return (np.eye(len(G)) - G) / 2 if problem.setup.monotone else G


class AffineMap(NamedTuple):
    """Z ↦ G Z W + B, for ‖G‖₂ ≤ 1."""

    G: np.ndarray
    W: np.ndarray
    B: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.G @ z @ self.W + self.B

    def bound_rounding_error(self, z: np.ndarray) -> np.ndarray:
        """Bound the float32 rounding error of each entry."""
        return RESIDUAL_ROUNDING * (abs(self.G) @ abs(z) @ abs(self.W) + abs(self.B))

    def compute_rounding_allowance(self, z: np.ndarray) -> np.ndarray:
        return (
            ROUNDING * np.linalg.norm(self.W, 2) * (abs(self.G) @ convergence.compute_row_norms(z))
        )


class Reference(NamedTuple):
    problem: Problem
    forward: AffineMap
    adjoint: AffineMap
    activation: Elementwise
    slope: Elementwise

    @classmethod
    def create(cls, problem: Problem, stored: np.ndarray) -> Self:
        """Build from the solver's G, `stored`, whose rounding changes Z* if W is near singular."""
        np.testing.assert_allclose(stored, build_dense_operator(problem), rtol=1e-5)
        G, W, B, cotangent = (
            np.asarray(x, float) for x in (stored, problem.W, problem.B, problem.cotangent)
        )
        affine_maps = AffineMap(G, W, B), AffineMap(G.T, W.T, cotangent)
        return cls(problem, *affine_maps, *ACTIVATIONS[problem.setup.activation])

    def check_forward(self, z: np.ndarray) -> convergence.ToleranceRatios:
        x = self.forward(z)
        error = self.forward.bound_rounding_error(z)
        return self._compute_tolerance_ratios(
            self.forward, z, [self.activation(x + e) for e in (-error, error)]
        )

    def check_adjoint(self, z: np.ndarray, u: np.ndarray) -> convergence.ToleranceRatios:
        """Check U = σ′ ⊙ (Gᵀ U Wᵀ + cotangent), for any slope within the residual of `z`."""
        x = self.forward(z)
        v = self.adjoint(u)
        error = self.adjoint.bound_rounding_error(u)
        uncertainty = (
            abs(self.activation(x) - z)
            + self.forward.bound_rounding_error(z)
            + EPS * convergence.MIN_NORM
        )
        slope_at_x = self.slope(x)
        slopes = [self.slope(x - uncertainty), slope_at_x, self.slope(x + uncertainty)]
        if self.problem.setup.activation == "tanh":  # 1 − tanh² cancels, so its error is absolute
            slopes += [slope_at_x - 2 * RESIDUAL_ROUNDING, slope_at_x + 2 * RESIDUAL_ROUNDING]
        images = [slope * (v + e) for slope in slopes for e in (-error, error)]
        return self._compute_tolerance_ratios(self.adjoint, u, images)

    def compute_true_error(self, z: np.ndarray) -> float | None:
        """Return the largest ‖Z − Z*‖ / ‖Z‖ of a graph, or None if Newton's method fails."""
        G, W, _ = self.forward
        exact = z
        jacobian = np.kron(G, W.T)
        for _ in range(NEWTON_STEPS):
            x = self.forward(exact)
            residual = self.activation(x) - exact
            if self._compute_relative_norm(residual, exact) <= NEWTON_TOL:
                return self._compute_relative_norm(z - exact, z)
            system = np.eye(z.size) - self.slope(x).reshape(-1, 1) * jacobian
            exact = exact + np.linalg.solve(system, residual.ravel()).reshape(z.shape)
        return None

    def _compute_tolerance_ratios(
        self, affine_map: AffineMap, z: np.ndarray, images: list[np.ndarray]
    ) -> convergence.ToleranceRatios:
        """Check the smallest residual between `z` and the range of float32-rounded `images`."""
        residual = abs(z - z.clip(np.min(images, 0), np.max(images, 0)))
        residual = np.maximum(residual - RESIDUAL_ROUNDING * abs(z), 0)
        n_node, tol = self.problem.n_node, self.problem.setup.tol
        return convergence.compute_tolerance_ratios(
            residual, z, affine_map.B, n_node, tol, affine_map.compute_rounding_allowance(z)
        )

    def _compute_relative_norm(self, x: np.ndarray, z: np.ndarray) -> float:
        numerator, denominator = (
            convergence.compute_graph_norms(convergence.compute_row_norms(y), self.problem.n_node)
            for y in (x, z)
        )
        return float((numerator / np.maximum(denominator, convergence.MIN_NORM)).max())
