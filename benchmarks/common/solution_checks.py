"""Check solutions and gradients. Each result is an error divided by its bound, so 1 passes."""

import math
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import convergence

# A solver and this check both compute the residual in float32, with different rounding.
SLACK = 1.05


class SolutionAndGradients(NamedTuple):
    z: Any
    dW: Any
    dB: Any


class SolutionChecker(NamedTuple):
    """Checks solutions of Z = ReLU(G Z W + B) and its gradient, for a SciPy G with ‖G‖₂ ≤ 1.

    Two correct gradients can differ widely, as each takes the slope at its own Z, and a unit near
    zero may be active in only one. So a gradient is checked against its own adjoint
    equation, which is as strict as the tolerance.
    """

    G: Any
    W: np.ndarray
    B: np.ndarray
    cotangent: np.ndarray
    n_node: np.ndarray
    tol: float

    def __call__(
        self, answer: SolutionAndGradients, reference: SolutionAndGradients, mixed: bool = False
    ) -> dict[str, float]:
        """Return the error ratio of each check on `answer`, given migraph's as `reference`.

        A `mixed` gradient takes slopes at several iterates, so no single adjoint equation holds.
        Unrolling differentiates through all iterates, and TorchDEQ through the last two.
        """
        G, W, B, cotangent, n_node, tol = self
        z, dW, dB = answer
        product = G @ z
        preactivation = product @ W + B
        forward = convergence.compute_tolerance_ratios(
            np.maximum(preactivation, 0) - z, z, B, n_node, tol
        )

        # The solver's own active set is used only where the tolerance leaves the sign uncertain.
        margin = (
            2 * tol * (convergence.compute_row_norms(z) + convergence.compute_row_norms(B))[:, None]
        )
        is_sign_uncertain = (np.abs(preactivation) <= margin) & (not mixed)  # Mixed dB is rarely 0.
        active = np.where(is_sign_uncertain, dB != 0, preactivation > 0)
        adjoint_residual = active * (G.T @ dB @ W.T + cotangent) - dB

        bound = gradient_bound = compute_value_bound(tol, float(np.linalg.norm(W, 2)))
        if mixed:
            gradient_bound = compute_gradient_bound(bound)
            adjoint = _compute_norm(adjoint_residual) / _compute_norm(dB) / gradient_bound
        else:
            adjoint = np.max(
                convergence.compute_tolerance_ratios(adjoint_residual, dB, cotangent, n_node, tol)
            )
        return {
            "value": compute_error_ratio(compute_relative_error(reference.z, z), bound),
            "stopping rule": compute_error_ratio(np.max(forward), SLACK),
            "adjoint": compute_error_ratio(adjoint, SLACK),
            "dW": compute_error_ratio(compute_relative_error(product.T @ dB, dW), gradient_bound),
        }


def compute_error_ratio(error: float, bound: float) -> float:
    """Return `error / bound`, with NaN replaced by the largest float so that JSON can hold it."""
    return float(np.nan_to_num(error / bound, nan=np.finfo(float).max))


def compute_value_bound(tol: float, gain: float) -> float:
    """Bound the distance of two solutions, each within tol / (1 − ‖G‖‖W‖) of the exact one."""
    return 2 * tol / (1 - gain)


def compute_gradient_bound(error: float) -> float:
    """Bound a gradient's error: a relative error ε in Z flips a fraction ε of the ReLU units."""
    return math.sqrt(error)


def compute_relative_error(reference: Any, actual: Any) -> float:
    return _compute_norm(np.asarray(reference) - np.asarray(actual)) / _compute_norm(
        np.asarray(reference)
    )


def _compute_norm(x: np.ndarray) -> float:
    return float(convergence.compute_row_norms(x.reshape(1, -1))[0])
