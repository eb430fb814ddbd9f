"""Propose a bounded number of link candidates per source, in near-linear time.

A candidate set is a sparse matrix with a row per source and a column per target.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from migraph.estimators.link_scorer import PairScorer

MAX_EXPANDED_NEIGHBOURS = 64
TREE_COUNT = 3
MAX_LEAF_SIZE = 512
LANDMARK_COUNT = 256
LANDMARKS_PER_BLOCK = 32


def select_largest(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest `values` of each row.

    They are sorted by row, and then by descending value. Equal values keep their order.
    """
    # The bits of a float32, as an integer that increases with its value.
    bits = values.astype(np.float32).view(np.int32).astype(np.int64)
    bits = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    order = np.argsort((rows.astype(np.int64) << 32) - bits, kind="stable")
    return order[_compute_row_positions(np.bincount(rows)) < count]


def prune_rows(matrix: csr_array, count: int) -> csr_array:
    """Return `matrix` with only the `count` largest stored entries of each row."""
    rows, columns = matrix.tocoo().coords
    kept = select_largest(rows, matrix.data, count)
    return csr_array((matrix.data[kept], (rows[kept], columns[kept])), matrix.shape)


def build_candidate_set(rows: np.ndarray, columns: np.ndarray, node_count: int) -> csr_array:
    """Return a square boolean matrix that is true at the given indices."""
    return csr_array((np.ones(len(rows), bool), (rows, columns)), (node_count, node_count))


class PathSearch:
    """Finds the nodes with the most two-hop and three-hop paths, by a beam search."""

    def __init__(self, adjacency: csr_array) -> None:
        degrees = np.maximum(np.diff(adjacency.indptr), 1).astype(np.float32)
        self._adjacency = adjacency
        self._discounts = degrees**-0.5
        # A path continues only to the neighbours of highest degree, which bounds a hub's cost.
        self._expansion = prune_rows(_scale_columns(adjacency, degrees), MAX_EXPANDED_NEIGHBOURS)
        self._expansion.data[:] = 1

    def find_candidates(self, sources: slice, count: int) -> csr_array:
        """Return up to `count` non-neighbours of each source for each of the two path lengths."""
        neighbours = self._adjacency[sources]
        two_hop = _scale_columns(neighbours, self._discounts) @ self._expansion
        beam = prune_rows(_scale_columns(two_hop, self._discounts), count)
        two_hop, three_hop = (
            prune_rows(paths - paths.multiply(neighbours), count)
            for paths in (two_hop, beam @ self._expansion)
        )
        return (two_hop + three_hop).astype(bool)


def find_nearest_neighbours(
    x: np.ndarray, count: int, excluded: csr_array, types: np.ndarray, target_types: np.ndarray
) -> csr_array:
    """Return up to `count` nodes per source whose rows of `x` have large inner products with its.

    The search compares only the nodes that share a leaf in a forest of projection trees. It skips
    the `excluded` pairs, and the nodes whose entry of `types` is not the source's `target_types`.
    """
    node_count = len(x)
    directions = normalize_rows(x)
    rng = np.random.default_rng(0)
    nearest = csr_array(excluded.shape, dtype=np.float32)
    for _ in range(TREE_COUNT):
        leaves = list(_split_into_leaves(directions, np.arange(node_count), rng))
        order = np.concatenate(leaves)
        ordered_excluded = excluded[order][:, order]
        entries, start = [], 0
        for leaf in leaves:
            block = slice(start, start + len(leaf))
            start = block.stop
            is_excluded = ordered_excluded[block, block].toarray()
            is_excluded |= target_types[leaf, None] != types[leaf]
            products, columns = map(np.asarray, _search_leaf(x[leaf], is_excluded, count))
            is_found = np.isfinite(products)
            # Sparse `maximum` needs positive values. This map is positive and increasing.
            values = np.arctan2(1, -products[is_found])
            entries.append((values, leaf[is_found.nonzero()[0]], leaf[columns[is_found]]))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        found = csr_array((values, (rows, columns)), excluded.shape)
        nearest = prune_rows(nearest.maximum(found), count)
    return nearest.astype(bool)


def find_landmark_targets(
    scorer: PairScorer, count: int, types: np.ndarray, target_types: np.ndarray
) -> csr_array:
    """Return for each source the `count` best targets of the landmark with the closest vector.

    The landmarks are the first `LANDMARK_COUNT` nodes, which are scored against all nodes.
    """
    node_count = len(types)
    directions = normalize_rows(scorer.vectors)
    closest = np.zeros(node_count, int)
    max_cosines = np.full(node_count, -np.inf)
    entries = []
    for start in range(0, min(LANDMARK_COUNT, node_count), LANDMARKS_PER_BLOCK):
        landmarks = slice(start, start + LANDMARKS_PER_BLOCK)
        logits = scorer.score_sources(landmarks)
        logits[target_types[landmarks, None] != types] = -np.inf
        rows, columns = _find_largest_columns(logits, count)
        entries.append([start + rows, columns])
        cosines = directions[landmarks] @ directions.T
        cosines[types[landmarks, None] != types] = -np.inf
        closest = np.where(cosines.max(0) > max_cosines, start + cosines.argmax(0), closest)
        max_cosines = np.maximum(max_cosines, cosines.max(0))
    rows, columns = np.hstack(entries)
    return build_candidate_set(rows, columns, node_count)[closest]


def find_highest_degree_targets(
    excluded: csr_array, count: int, types: np.ndarray, target_types: np.ndarray
) -> csr_array:
    """Return the nodes of highest degree, with `count` per source that are not `excluded`.

    A source gets fewer only if fewer such nodes have its entry of `target_types`.
    """
    excluded_counts = np.diff(excluded.indptr).astype(np.int64)
    entries = []
    for target_type in np.unique(target_types):
        sources = np.flatnonzero(target_types == target_type)
        targets = np.flatnonzero(types == target_type)
        targets = targets[np.argsort(-excluded_counts[targets], kind="stable")]
        lengths = np.minimum(count + excluded_counts[sources], len(targets))
        entries.append([sources.repeat(lengths), targets[_compute_row_positions(lengths)]])
    rows, columns = np.hstack(entries)
    candidates = build_candidate_set(rows, columns, len(types)) > excluded
    return prune_rows(_scale_columns(candidates, excluded_counts), count).astype(bool)


def normalize_rows(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30)


@partial(jax.jit, static_argnums=2)
def _search_leaf(x: np.ndarray, is_excluded: np.ndarray, count: int) -> Sequence[jax.Array]:
    """Return the `count` largest inner products of each row of `x`, and their indices."""
    products = jnp.where(is_excluded, -jnp.inf, jnp.matmul(x, x.T, precision="highest"))
    return jax.lax.top_k(products, min(count, len(x)))


def _split_into_leaves(
    x: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Halve `nodes` recursively, along a random direction that is biased to high variance."""
    if len(nodes) <= MAX_LEAF_SIZE:
        yield nodes
        return
    sample = x[rng.choice(nodes, 64)]
    sample -= sample.mean(0)
    direction = sample.T @ (sample @ sample[0])
    projections = np.einsum("ij,j->i", x[nodes], direction)
    for half in np.array_split(nodes[np.argsort(projections, kind="stable")], 2):
        yield from _split_into_leaves(x, half, rng)


def _find_largest_columns(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of the `count` largest finite entries of each row."""
    count = min(count, matrix.shape[1])
    columns = np.argpartition(matrix, -count, axis=1)[:, -count:]
    is_finite = np.isfinite(np.take_along_axis(matrix, columns, 1))
    return is_finite.nonzero()[0], columns[is_finite]


def _scale_columns(matrix: csr_array, factors: np.ndarray) -> csr_array:
    values = matrix.data * factors[matrix.indices]
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape, copy=True)


def _compute_row_positions(lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(length)` for all `lengths`."""
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
