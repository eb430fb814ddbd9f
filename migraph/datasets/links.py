"""Link prediction datasets: held-out edges, and an equal number of sampled non-edges.

The key of an undirected node pair (i, j) with i < j is `i * node_count + j`.
"""

from dataclasses import replace

import numpy as np
from jraph import GraphsTuple

from migraph.datasets.dataset import DataError, Dataset, Split
from migraph.datasets.splits import random_split
from migraph.graphs import to_undirected
from migraph.operators import normalized_adjacency

POSITIONAL_FEATURE_COUNT = 64
POSITIONAL_HOP_COUNT = 4


def hold_out_links(
    graph: GraphsTuple,
    name: str = "links",
    val: float = 0.05,
    test: float = 0.1,
    seed: int = 0,
    kinds: np.ndarray | None = None,
) -> Dataset:
    """Return a dataset whose items are node pairs, and whose graph has only the training edges.

    Held-out edges are removed in both directions. Training samples new non-edges in each epoch.
    This is the protocol of published benchmarks, in which a node without a training edge leaks that
    it has a held-out edge. `migraph.train` also applies `restrict_to_training_nodes`.

    Args:
        graph: a single graph, which is treated as undirected.
        name: the name of the dataset.
        val, test: the fractions of the edges to hold out.
        seed: the seed for the split and the non-edges.
        kinds: for a bipartite graph, the boolean type of each node. Non-edges then join nodes of
            different types.

    >>> import migraph as mg
    >>> hold_out_links(mg.datasets.chains(10).graph).level
    'pair'
    """
    graph = to_undirected(graph)
    node_count = int(graph.n_node.sum())
    senders, receivers = graph.senders, graph.receivers
    lower_nodes = np.minimum(senders, receivers).astype(np.int64)
    edge_keys = lower_nodes * node_count + np.maximum(senders, receivers)
    link_keys = np.unique(edge_keys[senders != receivers])
    link_count = len(link_keys)
    split = random_split(link_count, 1 - val - test, val, seed)
    max_density = 0.5 if kinds is None else 0.75
    is_too_dense = link_count > max_density * _count_pairs(node_count, kinds)
    if len(graph.n_node) > 1 or not all(map(len, split)) or is_too_dense:
        raise DataError(
            f"{name}: link prediction requires a single graph with about 20 edges or more, and an "
            f"edge density of at most {max_density}; got {link_count:,} edges on "
            f"{node_count:,} nodes."
        )
    is_train_edge = ~np.isin(edge_keys, np.delete(link_keys, split.train))
    train_graph = graph._replace(
        senders=senders[is_train_edge],
        receivers=receivers[is_train_edge],
        edges=graph.edges[is_train_edge],
        n_edge=np.array([is_train_edge.sum()], np.int32),
    )
    rng = np.random.default_rng([seed, 1])
    non_link_keys = _sample_non_link_keys(link_keys, link_count, node_count, kinds, rng)
    return Dataset(
        name,
        train_graph,
        np.repeat([1.0, 0.0], link_count)[:, None],
        (Split(*(np.concatenate([subset, subset + link_count]) for subset in split)),),
        level="pair",
        task="multilabel",
        metric="roc_auc",
        protocol=f"{val:.0%} and {test:.0%} of the edges held out, with as many non-edges",
        pairs=_decode_keys(np.concatenate([link_keys, non_link_keys]), node_count).astype(np.int32),
        kinds=kinds,
    )


def restrict_to_training_nodes(data: Dataset, seed: int = 0) -> Dataset:
    """Keep the held-out pairs of `hold_out_links` whose two nodes both have a training edge.

    An edge list contains only nodes that have an edge. A node with no training edge therefore has a
    held-out one, and its degree alone would predict that link even in a random graph.
    """
    assert data.pairs is not None
    train, val, test = data.splits[0]
    held_out = np.r_[val, test]
    is_link = data.labels[:, 0] == 1
    train_links = data.pairs[train[is_link[train]]]
    has_train_edge = np.isin(np.arange(data.graph.n_node.sum()), train_links)
    is_eligible = has_train_edge[data.pairs].all(1)
    if is_eligible[held_out].all():
        return data

    rng = np.random.default_rng([seed, 2])
    link_indices = rng.permutation(held_out[(is_link & is_eligible)[held_out]])
    link_count = len(link_indices)
    # Non-links are sampled in the subgraph of the nodes that have a training edge.
    nodes = np.flatnonzero(has_train_edge)
    subgraph_indices = np.cumsum(has_train_edge) - 1
    node_types = None if data.kinds is None else data.kinds[nodes]
    link_keys = subgraph_indices[data.pairs[is_link & is_eligible]] @ [len(nodes), 1]
    if link_count < 2 or _count_pairs(len(nodes), node_types) < len(link_keys) + link_count:
        raise DataError(
            f"{data.name}: link prediction is scored between nodes that have a training edge, and "
            "requires at least 2 held-out edges and as many non-edges between them. Of "
            f"{len(held_out) // 2} held-out edges, {link_count} join such nodes. Use a graph with "
            "more edges per node."
        )
    non_link_keys = _sample_non_link_keys(link_keys, link_count, len(nodes), node_types, rng)
    non_link_indices = held_out[~is_link[held_out]][:link_count]
    pairs = data.pairs.copy()
    pairs[non_link_indices] = nodes[_decode_keys(non_link_keys, len(nodes))]
    val_count = max(1, round(link_count * len(val) / len(held_out)))
    val, test = np.split(np.stack([link_indices, non_link_indices]), [val_count], axis=1)
    split = Split(train, np.sort(val, None), np.sort(test, None))
    protocol = f"{data.protocol}, between nodes that keep a training edge"
    return replace(data, pairs=pairs, splits=(split,), protocol=protocol)


def add_positional_features(graph: GraphsTuple, x: np.ndarray | None = None) -> GraphsTuple:
    """Set the node features to G⁴ `x` with unit-norm rows, which encode graph proximity.

    G is the normalized adjacency. By default `x` is Gaussian noise with a fixed seed.
    """
    G = normalized_adjacency(graph)
    if x is None:
        x = np.random.default_rng(0).standard_normal((G.size, POSITIONAL_FEATURE_COUNT), np.float32)
    for _ in range(POSITIONAL_HOP_COUNT):
        x = np.asarray(G @ x)
    return graph._replace(nodes=x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30))


def sample_node_pairs(
    node_count: int,
    node_types: np.ndarray | None,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample node pairs uniformly, as an array whose `shape` is (2, count) or (count, 2).

    With `node_types`, each pair has one node of each type.
    """
    if node_types is None:
        return rng.integers(node_count, size=shape)
    nodes_by_type = np.flatnonzero(node_types == 0), np.flatnonzero(node_types == 1)
    pairs = np.stack([rng.choice(nodes, max(shape)) for nodes in nodes_by_type])
    return pairs if pairs.shape == shape else pairs.T


def _count_pairs(node_count: int, node_types: np.ndarray | None) -> int:
    if node_types is None:
        return node_count * (node_count - 1) // 2
    return int(node_types.sum()) * int((~node_types).sum())


def _decode_keys(keys: np.ndarray, node_count: int) -> np.ndarray:
    return np.stack(np.divmod(keys, node_count), 1)


def _sample_non_link_keys(
    link_keys: np.ndarray,
    sample_count: int,
    node_count: int,
    node_types: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    non_link_keys = np.empty(0, link_keys.dtype)
    while len(non_link_keys) < sample_count:
        pairs = sample_node_pairs(node_count, node_types, (2, 2 * len(link_keys)), rng)
        lower_nodes, upper_nodes = np.sort(pairs, 0)
        candidate_keys = (lower_nodes * node_count + upper_nodes)[lower_nodes != upper_nodes]
        non_link_keys = np.union1d(non_link_keys, np.setdiff1d(candidate_keys, link_keys))
    return rng.permutation(non_link_keys)[:sample_count]
