"""Graph diffusion convolution: personalised PageRank, truncated to a sparse matrix."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jraph import GraphsTuple

from migraph.operators.adjacency import normalized_adjacency
from migraph.operators.algebra import Operator
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import is_traced

MAX_NODES = 50_000
BLOCK_WIDTH = 128
TOLERANCE = 1e-6


def sparsified_pagerank(
    graph: GraphsTuple, teleport: float = 0.05, keep: int = 128
) -> SparseMatrix:
    """Return the `keep` largest entries in each column of (I − (1 − teleport) G)⁻¹.

    G is the normalized adjacency, and each column is scaled to sum to 1 (Gasteiger et al. 2019).
    The time is quadratic in the largest graph of a batch. The result has no bound on its norm, so
    it is a matrix, not an `Operator`.

    Args:
        graph: a GraphsTuple, which may be a batch.
        teleport: the probability that a random walk restarts at each step.
        keep: the number of entries to keep in each column.

    >>> import migraph as mg
    >>> pair = mg.from_edges([0, 1], [1, 0])
    >>> sparsified_pagerank(pair, keep=1).to_scipy().toarray().round(3).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    if not 0 < teleport < 1 or keep < 1:
        raise ValueError(f"Expected 0 < teleport < 1 ≤ keep; got {teleport=} and {keep=}.")
    if is_traced(graph.senders, graph.edges, graph.n_node):
        raise ValueError("graph is traced. Call model.prepare(graph) outside jit for PageRank.")
    n_node = np.asarray(graph.n_node)
    if n_node.max() > MAX_NODES:
        raise ValueError(
            f"PageRank is limited to graphs of {MAX_NODES:,} nodes; got {n_node.max():,}. "
            "APPNP uses the same diffusion without storing it."
        )
    node_count = int(n_node.sum())
    first_node = np.repeat(n_node.cumsum() - n_node, n_node)
    index_in_graph = np.arange(node_count) - first_node
    transposed = normalized_adjacency(graph).T
    top_entries = jnp.zeros((node_count, keep)), jnp.zeros((node_count, keep), jnp.int32)
    for start in range(0, n_node.max(), BLOCK_WIDTH):
        top_entries = _merge_block(transposed, index_in_graph, start, top_entries, teleport)
    values, targets = map(np.asarray, top_entries)
    return SparseMatrix.from_entries(
        (values / values.sum(1, keepdims=True)).ravel(),
        (targets + first_node[:, None]).ravel(),
        np.repeat(np.arange(node_count), keep),
        (node_count, node_count),
    )


@partial(jax.jit, static_argnames="teleport")
def _merge_block(
    G: Operator,
    index_in_graph: jax.Array,
    start: int,
    top_entries: tuple[jax.Array, jax.Array],
    teleport: float,
) -> tuple[jax.Array, jax.Array]:
    """Merge a block of columns into each row's top entries. A batch's graphs share the columns."""
    top_values, top_columns = top_entries
    columns = start + jnp.arange(BLOCK_WIDTH, dtype=jnp.int32)
    sources = (index_in_graph[:, None] == columns).astype(float)
    # A second-order iteration takes the square root of the series' length, for a symmetric G.
    damping = 1 - teleport
    relaxation = 2 / (1 + (1 - damping**2) ** 0.5) if G.symmetric else 1.0
    step_count = (
        int(np.log(TOLERANCE) / np.log((relaxation - 1) ** 0.5 if G.symmetric else damping)) + 1
    )

    def refine_block(_: int, iterates: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        previous, current = iterates
        return current, relaxation * (damping * (G @ current) + sources) + (
            1 - relaxation
        ) * previous

    _, block = lax.fori_loop(0, step_count, refine_block, (sources, sources))
    values, top_indices = lax.top_k(jnp.hstack([top_values, block]), top_values.shape[1])
    candidates = jnp.hstack([top_columns, jnp.broadcast_to(columns, block.shape)])
    return values, jnp.where(values > 0, jnp.take_along_axis(candidates, top_indices, 1), 0)
