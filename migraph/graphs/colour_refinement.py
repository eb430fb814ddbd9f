"""Weisfeiler–Lehman colour refinement, which hashes the rooted subtree of each node."""

from collections.abc import Iterator

import numpy as np
from jraph import GraphsTuple
from numpy.typing import ArrayLike


def hash_uint64(values: ArrayLike) -> np.ndarray:
    """Return the SplitMix64 hash of each value. Saved models store these, so it must not change."""
    x = np.asarray(values, np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def refine_colours(
    graphs: GraphsTuple, node_labels: np.ndarray, edge_labels: np.ndarray | int, round_count: int
) -> Iterator[np.ndarray]:
    """Yield the initial node colours, then the colours after each of `round_count` rounds."""
    colours = hash_uint64(node_labels)
    yield colours
    for _ in range(round_count):
        # A sum of hashes is an order-independent hash of the multiset of neighbours.
        hash_sums = hash_uint64(~colours)
        messages = hash_uint64(colours[graphs.senders] + np.uint64(edge_labels))
        np.add.at(hash_sums, graphs.receivers, messages)
        colours = hash_uint64(hash_sums)
        yield colours
