"""Out-of-fold prediction, so that no node reads its own label."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jraph import GraphsTuple

from migraph.graphs import to_scipy
from migraph.graphs.colour_refinement import hash_uint64, refine_colours
from migraph.preprocessing.edge_coalescing import find_components

FOLD_COUNT = 4
MAX_REFINEMENT_ROUNDS = 16


class Fold(NamedTuple):
    """The nodes to predict, and the nodes whose labels those predictions may read."""

    rows: np.ndarray
    observed: np.ndarray


def make_folds(graph: GraphsTuple, feature_hashes: np.ndarray, observed: np.ndarray) -> list[Fold]:
    """Partition the nodes. Those outside `observed` form one fold, which reads all its labels."""
    fold_indices = np.full(len(feature_hashes), FOLD_COUNT)
    fold_indices[observed] = _compute_node_keys(graph, feature_hashes, observed) % FOLD_COUNT
    return [
        Fold(np.flatnonzero(fold_indices == index), observed[fold_indices[observed] != index])
        for index in np.unique(fold_indices)
    ]


def predict_out_of_fold(
    folds: list[Fold], predict_fold: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the outputs of `predict_fold(rows, observed)` for all folds, in node order."""
    outputs = np.concatenate([predict_fold(*fold) for fold in folds])
    return outputs[np.argsort(np.concatenate([fold.rows for fold in folds]))]


def _compute_node_keys(
    graph: GraphsTuple, feature_hashes: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """Return the first Weisfeiler–Lehman colour that distinguishes each observed node.

    Only nodes of one component are compared, so a key depends on no id, row order, label value or
    other component. Stopping at the first such colour keeps most keys when an edge changes.
    """
    components = hash_uint64(find_components(to_scipy(graph))[observed])
    initial_colours = feature_hashes.copy()
    initial_colours[observed] += np.uint64(1)
    keys = np.zeros(len(observed), np.uint64)
    tied_indices = np.arange(len(observed))
    for colours in refine_colours(graph, initial_colours, 0, MAX_REFINEMENT_ROUNDS):
        keys[tied_indices] = colours[observed[tied_indices]]
        tied_indices = tied_indices[
            pd.Index(keys[tied_indices] + components[tied_indices]).duplicated(keep=False)
        ]
        if not len(tied_indices):
            break
    return keys
