"""Order the entries of an acyclic graph's matrix for forward substitution in a single pass."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from migraph.sparse.csr import Csr
from migraph.utils.arrays import AnyArray, Scalar


class Schedule(NamedTuple):
    """A matrix in chunks of equal shape. A chunk reads only rows that earlier chunks completed.

    Attributes:
        order: the nodes in topological order. The row and column indices below refer to it.
        inverse_order: the inverse permutation of `order`.
        first_rows: the first row of each chunk.
        chunks: the stacked chunks, with row indices relative to `first_rows`.
    """

    order: AnyArray
    inverse_order: AnyArray
    first_rows: AnyArray
    chunks: Csr

    def scale_values(self, factor: Scalar) -> "Schedule":
        return self._replace(chunks=self.chunks._replace(values=factor * self.chunks.values))


def build_schedules(
    input_indices: AnyArray, rows: AnyArray, columns: AnyArray, node_count: int, round_shapes: bool
) -> tuple[Schedule, Schedule] | None:
    """Return the schedules of a matrix and its transpose, or None if it is empty or has a cycle.

    The chunks hold `input_indices` as their values. `round_shapes` pads their shapes to powers of
    two, so that different batches reuse a few compiled programs.
    """
    if not len(rows) or (rows == columns).any():
        return None
    shape = node_count, node_count
    adjacency = scipy.sparse.csr_array((np.ones(len(rows)), (columns, rows)), shape=shape)
    if connected_components(adjacency, connection="strong", return_labels=False) < node_count:
        return None
    depths = _compute_depths(adjacency)
    return (
        _build_schedule(input_indices, rows, columns, depths, round_shapes),
        _build_schedule(input_indices, columns, rows, depths.max() - depths, round_shapes),
    )


def _compute_depths(adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """Return the length of the longest path that ends at each node, by Kahn's algorithm."""
    in_degrees = np.bincount(adjacency.indices, minlength=adjacency.shape[0])
    depths = np.zeros(len(in_degrees), int)
    frontier = np.flatnonzero(in_degrees == 0)
    level = 0
    while frontier.size:
        depths[frontier] = level
        starts, ends = adjacency.indptr[frontier], adjacency.indptr[frontier + 1]
        edge_counts = ends - starts
        edge_offsets = np.repeat(ends - edge_counts.cumsum(), edge_counts)
        successors = adjacency.indices[edge_offsets + np.arange(edge_counts.sum())]
        np.subtract.at(in_degrees, successors, 1)
        frontier = np.unique(successors[in_degrees[successors] == 0])
        level += 1
    return depths


def _build_schedule(
    input_indices: AnyArray,
    rows: AnyArray,
    columns: AnyArray,
    depths: np.ndarray,
    round_shapes: bool,
) -> Schedule:
    """Split each level into chunks of the mean level size: at most three per level on average."""
    node_count, entry_count = len(depths), len(rows)
    order = np.argsort(depths, kind="stable")
    ranks = np.argsort(order)
    entry_order = np.argsort(ranks[rows], kind="stable")
    rows, columns = ranks[rows][entry_order], ranks[columns][entry_order]
    levels = depths[order][rows]
    entry_indices = np.arange(entry_count)

    def round_capacity(count: int) -> int:
        return 1 << int(count - 1).bit_length() if round_shapes else count

    rows_per_chunk = min(round_capacity(-(-node_count // depths.max())), node_count)
    entries_per_chunk = round_capacity(-(-entry_count // depths.max()))

    # A new chunk starts wherever one of these three keys changes.
    level_starts = np.searchsorted(levels, levels)
    entry_blocks = (entry_indices - level_starts) // entries_per_chunk
    row_blocks = (rows - rows[level_starts]) // rows_per_chunk
    is_chunk_start = np.diff(np.stack([levels, entry_blocks, row_blocks]), prepend=-1).any(0)
    chunk_indices = is_chunk_start.cumsum() - 1
    chunk_starts = np.flatnonzero(is_chunk_start)
    chunk_count = round_capacity(len(chunk_starts))
    first_rows = np.resize(np.minimum(rows[chunk_starts], node_count - rows_per_chunk), chunk_count)

    def stack_chunks(array: np.ndarray, fill_value: int) -> np.ndarray:
        stacked = np.full((chunk_count, entries_per_chunk), fill_value, np.int32)
        stacked[chunk_indices, entry_indices - chunk_starts[chunk_indices]] = array
        return stacked

    local_rows = stack_chunks(rows - first_rows[chunk_indices], rows_per_chunk - 1)
    row_lengths = np.zeros((chunk_count, rows_per_chunk + 1), np.int32)
    np.add.at(row_lengths, (np.arange(chunk_count)[:, None], local_rows + 1), 1)
    chunks = Csr(
        values=stack_chunks(np.asarray(input_indices)[entry_order], -1),
        rows=local_rows,
        columns=stack_chunks(columns, 0),
        offsets=row_lengths.cumsum(1, dtype=np.int32),
    )
    return Schedule(order, ranks, first_rows, chunks)
