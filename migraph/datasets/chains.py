"""The synthetic chain task, which requires propagating a label along an entire path."""

import numpy as np

from migraph.datasets.dataset import Dataset
from migraph.datasets.splits import random_split
from migraph.graphs import from_edges, to_undirected

CHAINS_PER_CLASS = 20
MAX_NODES = 20_000_000
MAX_FEATURE_ENTRIES = 1_000_000_000


def chains(length: int = 100, classes: int = 2, directed: bool = True, seed: int = 0) -> Dataset:
    """Generate 20 path graphs per class, with a random 5/10/85 % split of the nodes.

    Every node is labelled with its chain's class, which only the first node's features encode.

    Args:
        length: the number of nodes per chain.
        classes: the number of classes.
        directed: whether the edges point only away from the first node.
        seed: the seed of the split.

    >>> len(chains(10, classes=3).labels)
    600
    """
    node_count = classes * CHAINS_PER_CLASS * length
    if length < 2 or classes < 2:
        raise ValueError(f"length and classes must be at least 2; got {length} and {classes}.")
    if node_count > MAX_NODES or node_count * classes > MAX_FEATURE_ENTRIES:
        raise ValueError(
            f"classes={classes} and length={length:,} give {node_count:,} nodes. The limits are "
            f"{MAX_NODES:,} nodes and {MAX_FEATURE_ENTRIES:,} feature entries (nodes * classes)."
        )
    chain_nodes = np.arange(node_count, dtype=np.int32).reshape(-1, length)
    labels = np.repeat(np.arange(classes, dtype=np.int32), CHAINS_PER_CLASS * length)
    features = np.zeros((node_count, classes), np.float32)
    first_nodes = chain_nodes[:, 0]
    features[first_nodes, labels[first_nodes]] = 1
    graph = from_edges(chain_nodes[:, :-1].ravel(), chain_nodes[:, 1:].ravel(), nodes=features)
    return Dataset(
        "chains",
        graph if directed else to_undirected(graph),
        labels,
        (random_split(node_count, 0.05, 0.10, seed),),
        protocol="a random 5/10/85 % split",
    )
