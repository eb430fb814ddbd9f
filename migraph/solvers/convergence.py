"""The convergence criterion of all solvers, in terms of the residual R = σ(G Z W + B) − Z."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from migraph.sparse import Partition
from migraph.utils.arrays import Scalar
from migraph.utils.linalg import compute_scale_divisor

# The largest residual that may be rounding error, in units of eps times the largest state norm.
MAX_ROUNDING_ERROR = 256


class ComponentNorms(NamedTuple):
    """‖Rᵢ‖ and ‖Zᵢ‖ for each node or pytree leaf i."""

    residual_norms: jax.Array
    state_norms: jax.Array


class ResidualMetrics(NamedTuple):
    """The convergence metrics of an iterate, one entry per graph. NaN indicates overflow.

    Attributes:
        graph_residual: the graph-level relative residual ‖R‖ / ‖Z‖.
        max_residual: the maximum of `graph_residual` and the node-level relative residuals
            ‖Rᵢ‖ / (‖Zᵢ‖ + ‖Bᵢ‖). The graph has converged if this is at most `tol`.
        unconverged_residual: the largest ‖Rᵢ‖ of an unconverged node. Unlike the relative
            residuals, it decreases while an input is still propagating to distant nodes.
    """

    graph_residual: jax.Array
    max_residual: jax.Array
    unconverged_residual: jax.Array


def get_underflow_threshold(dtype: DTypeLike) -> float:
    """Return the largest residual norm that counts as zero, since hardware flushes subnormals."""
    return 64 * float(jnp.finfo(dtype).tiny)


def get_row_limits(tol: float, input_norms: Scalar = 0.0) -> tuple[float, Scalar]:
    """Return a and b such that ‖Rᵢ‖ ≤ a ‖Zᵢ‖ + b implies the node-level criterion, for kernels.

    If all `input_norms` are zero, it also implies the graph-level criterion. The 2 % margin
    allows for rounding error in sums.
    """
    return 0.98 * tol, 0.98 * tol * input_norms + get_underflow_threshold(jnp.float32)


def compute_graph_residual(norms: ComponentNorms, graphs: Partition) -> jax.Array:
    """Return ‖R‖ / ‖Z‖ for each graph, or NaN if either norm is not finite."""
    stacked_norms = jnp.stack([_flush_to_zero(norms.residual_norms), norms.state_norms], 1)
    scales = graphs.spread(1 / compute_scale_divisor(graphs.sum(stacked_norms).sum(1)))
    squared_residual, squared_state = graphs.sum((stacked_norms * scales[:, None]) ** 2).T
    is_finite = jnp.isfinite(squared_residual + squared_state)
    squared_ratio = jnp.where(squared_residual == 0, 0, squared_residual / squared_state)
    return jnp.where(is_finite, jnp.sqrt(squared_ratio), jnp.nan)


def compute_residual_metrics(
    norms: ComponentNorms,
    input_norms: Scalar,
    graphs: Partition,
    tol: float,
    estimate_rounding_error: Callable[[jax.Array], jax.Array],
) -> ResidualMetrics:
    """Reduce the per-node `norms` to the convergence metrics of each graph.

    Args:
        input_norms: ‖Bᵢ‖ for each node.
        estimate_rounding_error: returns the residual norm that rounding can cause at each node,
            or zeros if its Boolean argument is false.
    """
    graph_residual = compute_graph_residual(norms, graphs)
    residual_norms = _flush_to_zero(norms.residual_norms)
    node_residuals = jnp.where(
        residual_norms == 0, 0, residual_norms / (norms.state_norms + input_norms)
    )
    is_graph_converged = graphs.spread(graph_residual <= tol)

    # Cancellation of large inputs can keep a node above `tol`. The rounding estimate is expensive,
    # so it runs only when every remaining residual is small enough to be rounding error.
    max_remaining = jnp.where(node_residuals > tol, residual_norms, 0).max(initial=0)
    eps = jnp.finfo(residual_norms.dtype).eps
    noise_floor = MAX_ROUNDING_ERROR * eps * norms.state_norms.max(initial=0)
    needs_estimate = (
        (graph_residual <= tol).all() & (max_remaining > 0) & (max_remaining <= noise_floor)
    )
    is_rounding_error = residual_norms <= estimate_rounding_error(needs_estimate)
    node_residuals = jnp.where(is_rounding_error, 0, node_residuals)

    unconverged_norms = jnp.where(is_graph_converged & (node_residuals <= tol), 0, residual_norms)
    graph_maxima = graphs.max(jnp.stack([node_residuals, unconverged_norms], 1))
    max_node_residual, unconverged_residual = jnp.maximum(graph_maxima, 0).T
    max_residual = jnp.maximum(graph_residual, max_node_residual)
    return ResidualMetrics(graph_residual, max_residual, unconverged_residual)


def compute_active_weights(norms: ComponentNorms, graphs: Partition, tol: float) -> jax.Array:
    """Return per-node weights for inner products, which are zero for nodes far below `tol`.

    Without them, the rounding error of a node with a large norm would dominate the residuals of
    nodes with small norms.
    """
    eps = float(jnp.finfo(norms.residual_norms.dtype).eps)
    threshold = min(max(tol / 100, 8 * eps), tol / 2)
    is_inactive = norms.residual_norms <= threshold * norms.state_norms
    active_norms = jnp.where(is_inactive, 0, norms.residual_norms)
    return jnp.where(
        active_norms == 0, 0, graphs.spread(1 / compute_scale_divisor(graphs.max(active_norms)))
    )


def _flush_to_zero(residual_norms: jax.Array) -> jax.Array:
    threshold = get_underflow_threshold(residual_norms.dtype)
    return jnp.where(residual_norms <= threshold, 0, residual_norms)
