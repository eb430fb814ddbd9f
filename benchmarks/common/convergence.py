"""The convergence criterion in NumPy, to check solutions. It shares no code with any solver."""

from typing import NamedTuple

import numpy as np

MIN_NORM = 1e-30  # Smaller norms are clamped to this.


class ToleranceRatios(NamedTuple):
    """The largest residual as a multiple of its tolerance, so that 1 or less passes."""

    graph: float
    node: float


def compute_tolerance_ratios(
    residual: np.ndarray,
    z: np.ndarray,
    B: np.ndarray,
    n_node: np.ndarray,
    tol: float,
    rounding: np.ndarray | float = 0.0,
) -> ToleranceRatios:
    """Check ‖R‖ ≤ tol ‖Z‖ for each graph, and ‖Rᵢ‖ ≤ tol (‖Zᵢ‖ + ‖Bᵢ‖) for each node.

    A node's residual may exceed its tolerance by `rounding`.
    """
    residual_norms, state_norms = compute_row_norms(residual), compute_row_norms(z)
    graph_state_norms = compute_graph_norms(state_norms, n_node)
    node_tolerances = tol * np.maximum(state_norms + compute_row_norms(B), MIN_NORM) + rounding
    by_graph = compute_graph_norms(residual_norms, n_node) / (
        tol * np.maximum(graph_state_norms, MIN_NORM)
    )
    return ToleranceRatios(float(by_graph.max()), float((residual_norms / node_tolerances).max()))


def compute_row_norms(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float))


def compute_graph_norms(rows: np.ndarray, n_node: np.ndarray) -> np.ndarray:
    """Combine the norms of `rows` into one norm per graph."""
    graph_indices = np.repeat(np.arange(len(n_node)), n_node)
    return np.sqrt(np.bincount(graph_indices, rows**2, len(n_node)))
