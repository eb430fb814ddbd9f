"""Hash graphs and molecules, to identify them independently of their row order."""

from collections import deque
from collections.abc import Iterable

import numpy as np
import pandas as pd

from migraph.graphs.colour_refinement import hash_uint64, refine_colours
from migraph.io.graph_collection import GraphCollection

REFINEMENT_ROUNDS = 3


def hash_molecules(smiles: Iterable[str]) -> np.ndarray:
    """Return a uint64 hash per SMILES string. Equivalent SMILES have equal hashes."""
    from migraph.io.molecules import compute_canonical_keys

    return _hash_strings(compute_canonical_keys(smiles))


def hash_graphs(
    collection: GraphCollection, node_hashes: np.ndarray, edge_hashes: np.ndarray
) -> np.ndarray:
    """Return each graph's Weisfeiler–Lehman hash, combined with its id if it has one."""
    graph = collection.graph
    (colours,) = deque(refine_colours(graph, node_hashes, edge_hashes, REFINEMENT_ROUNDS), maxlen=1)
    hashes = np.add.reduceat(hash_uint64(colours), graph.n_node.cumsum() - graph.n_node)
    if collection.has_graph_ids:
        return hashes + _hash_strings(collection.table.get_text(collection.id_column))
    return hashes


def match_keys(keys: np.ndarray, training_keys: np.ndarray) -> np.ndarray:
    """Return the index in `training_keys` of each row of `keys`, or −1. No index is used twice.

    Args:
        keys, training_keys: a graph hash and a label hash in each row. The label hash
            distinguishes identical graphs, which may be in different subsets of the split.
    """
    if np.array_equal(keys[:, 0], training_keys[:, 0]):
        return np.arange(len(keys))
    indices = np.full(len(keys), -1)
    for column_count in 2, 1:
        rows = np.flatnonzero(indices < 0)
        unused = np.setdiff1d(np.arange(len(training_keys)), indices)
        candidates = _build_unique_index(training_keys[unused, :column_count])
        matches = candidates.get_indexer(_build_unique_index(keys[rows, :column_count]))
        indices[rows[matches >= 0]] = unused[matches[matches >= 0]]
    return indices


def _build_unique_index(keys: np.ndarray) -> pd.MultiIndex:
    """Return an index of the rows of `keys`, made unique by an occurrence counter."""
    frame = pd.DataFrame(keys)
    return pd.MultiIndex.from_frame(frame.assign(occurrence=frame.groupby([*frame]).cumcount()))


def _hash_strings(strings: Iterable[str]) -> np.ndarray:
    return pd.util.hash_array(np.array([*strings], object), categorize=False)
