"""Count the two-hop and three-hop paths of node pairs, without expanding a hub for each pair."""

import numpy as np
import scipy.sparse

from migraph.ensemble.kernel_compilation import compile_kernel


class PathCounter:
    """Counts paths in a symmetric binary adjacency. Each inner node weighs 1 / sqrt(degree).

    The middle edge of a three-hop path is visited from its endpoint of lower degree. Under this
    orientation a node has at most sqrt(2 · edges) successors, and a hub has only larger hubs. Pairs
    are grouped by their node of higher degree, whose neighbours are visited once per group.
    Memory is linear in the number of edges and pairs.
    """

    def __init__(self, adjacency: scipy.sparse.csr_array) -> None:
        degrees = np.diff(adjacency.indptr)
        self._ranks = np.argsort(np.argsort(degrees, kind="stable"))
        self._discounts = np.maximum(degrees, 1) ** -0.5
        rows = np.repeat(np.arange(len(degrees)), degrees)
        is_successor = self._ranks[adjacency.indices] > self._ranks[rows]
        successor_offsets = np.r_[0, is_successor.cumsum()][adjacency.indptr]
        successors = adjacency.indices[is_successor]
        arrays = adjacency.indptr, adjacency.indices, successor_offsets, successors
        self._index_arrays = [array.astype(np.int64) for array in arrays]

    def count_paths(self, pairs: np.ndarray) -> np.ndarray:
        """Return a row of two-hop counts and a row of three-hop counts, with a column per pair."""
        node_count = len(self._ranks)
        sources, targets = pairs.astype(np.int64).T
        is_swapped = self._ranks[sources] < self._ranks[targets]
        keys = np.where(is_swapped, targets * node_count + sources, sources * node_count + targets)
        keys, inverse = np.unique(keys, return_inverse=True)
        counts = np.zeros((2, len(keys)), np.float32)
        kernel = compile_kernel(_count_grouped_paths)
        kernel(*self._index_arrays, self._discounts, keys // node_count, keys % node_count, counts)
        return counts[:, inverse]


def _count_grouped_paths(
    offsets: np.ndarray,
    neighbours: np.ndarray,
    successor_offsets: np.ndarray,
    successors: np.ndarray,
    discounts: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Write the counts of the paths source – u – v – target. `sources` must be sorted."""
    node_count = len(discounts)
    one_hop = np.zeros(node_count)
    # The paths source – u – v, for edges oriented from u to v, and from v to u.
    forward = np.zeros(node_count)
    backward = np.zeros(node_count)
    backward_versions = np.zeros(node_count)  # 1 + the source for which `backward` was computed.
    for index in range(len(sources)):
        source, target = sources[index], targets[index]
        if index == 0 or sources[index - 1] != source:
            for i in range(offsets[source], offsets[source + 1]):
                u = neighbours[i]
                one_hop[u] = discounts[u]
                for j in range(successor_offsets[u], successor_offsets[u + 1]):
                    forward[successors[j]] += discounts[u]
        two_hop = three_hop = 0.0
        for i in range(offsets[target], offsets[target + 1]):
            v = neighbours[i]
            if backward_versions[v] != source + 1:
                total = 0.0
                for j in range(successor_offsets[v], successor_offsets[v + 1]):
                    total += one_hop[successors[j]]
                backward[v] = total
                backward_versions[v] = source + 1
            two_hop += one_hop[v]
            three_hop += discounts[v] * (forward[v] + backward[v])
        counts[0, index] = two_hop
        counts[1, index] = three_hop
        if index + 1 < len(sources) and sources[index + 1] != source:
            for i in range(offsets[source], offsets[source + 1]):
                u = neighbours[i]
                one_hop[u] = 0
                for j in range(successor_offsets[u], successor_offsets[u + 1]):
                    forward[successors[j]] = 0
