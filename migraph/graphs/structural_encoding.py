"""Random-walk structural encoding, which distinguishes cycles that message passing cannot."""

import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from migraph.graphs.convert import to_scipy

STRUCTURAL_FEATURE_COUNT = 8
MAX_NODES_PER_GRAPH = 10_000
MAX_PAIRS_PER_CHUNK = 10**7  # same-graph node pairs per chunk, which bounds memory use


def add_structural_encoding(graphs: GraphsTuple) -> GraphsTuple:
    """Append the log degree and the random-walk return probabilities to the node features."""
    log_degrees = np.log1p(np.bincount(graphs.receivers, minlength=len(graphs.nodes)))[:, None]
    nodes = np.hstack(
        [graphs.nodes, log_degrees, 3 * compute_return_probabilities(graphs)], dtype=np.float32
    )
    return graphs._replace(nodes=nodes)


def compute_return_probabilities(graphs: GraphsTuple) -> np.ndarray:
    """Return the probability that a random walk from each node returns after 2, ..., 8 steps."""
    if graphs.n_node.max() > MAX_NODES_PER_GRAPH:
        raise ValueError(
            f"Graph {graphs.n_node.argmax()} has {graphs.n_node.max():,} nodes, but graph-level "
            f"tasks support at most {MAX_NODES_PER_GRAPH:,} nodes per graph."
        )
    adjacency = to_scipy(graphs._replace(edges=None))
    transition = scipy.sparse.diags_array(1 / np.maximum(adjacency.sum(1), 1)) @ adjacency
    chunk_ids = np.cumsum(graphs.n_node.astype(np.int64) ** 2) // MAX_PAIRS_PER_CHUNK
    chunk_stops = np.cumsum(graphs.n_node)[np.diff(chunk_ids, append=-1) != 0]
    chunks = [
        _compute_power_diagonals(transition[start:stop, start:stop])
        for start, stop in zip([0, *chunk_stops], chunk_stops, strict=False)
    ]
    return np.vstack(chunks).astype(np.float32)


def _compute_power_diagonals(matrix: scipy.sparse.csr_array) -> np.ndarray:
    """Return the diagonals of the powers 2 to 8 of `matrix`, as columns."""
    powers = {1: matrix}
    for exponent in 2, 3, 4:
        powers[exponent] = powers[exponent - 1] @ matrix
    # diag(A B) is the row sum of A ∘ Bᵀ, so no power above 4 is needed.
    diagonals = [powers[(k + 1) // 2].multiply(powers[k // 2].T).sum(1) for k in range(2, 9)]
    return np.column_stack(diagonals)
