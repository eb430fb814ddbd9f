"""The graphs and weights that all benchmarks share. Nothing is downloaded."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jraph import GraphsTuple

import migraph as mg
from benchmarks.common.trained_weights import train_weight
from migraph.datasets.load import list_local_datasets, normalize_dataset_name
from migraph.operators import Operator

GraphName = Literal[
    "cora",
    "chameleon",
    "photo",
    "computers",
    "pubmed",
    "physics",
    "nci1",
    "chains",
    "arxiv",
    "small",
    "million",
    "grid",
]
WeightKind = Literal["easy", "trained", "near+I", "near-I", "monotone"]
MAX_STEPS = 5000


class Problem(NamedTuple):
    name: GraphName
    graph: GraphsTuple
    width: int


def generate_graph(nodes: int, edges: int) -> GraphsTuple:
    """Generate about `edges` undirected edges, with heavy-tailed degrees and no locality."""
    rng = np.random.default_rng(0)
    receivers = rng.permutation(nodes)[(nodes * rng.random(edges) ** 2).astype(int)]
    return mg.to_undirected(mg.from_edges(rng.integers(nodes, size=edges), receivers, nodes))


def load_graph(name: GraphName) -> GraphsTuple | None:
    """Return the graph with its own or random features, or None if its files are missing.

    "nci1" is a batch of 128 graphs, and "chains" 40 directed chains of length 1,000. "grid" is a
    square mesh of 90,601 nodes.
    """
    if name == "chains":
        return mg.datasets.chains(1000).graph
    if name == "grid":
        nodes = np.arange(301 * 301).reshape(301, 301)
        endpoints = (
            np.c_[nodes[:, 1:], nodes[1:].T].ravel(),
            np.c_[nodes[:, :-1], nodes[:-1].T].ravel(),
        )
        return _add_random_features(mg.to_undirected(mg.from_edges(*endpoints)), 64)
    if name in ("small", "million"):
        size = {"small": 10_000, "million": 1_000_000}[name]
        return _add_random_features(generate_graph(size, 10 * size), 64)
    directory_name = "ogbn_arxiv" if name == "arxiv" else name
    if directory_name not in map(normalize_dataset_name, list_local_datasets()):
        return None
    data = mg.datasets.load(directory_name, split="public", features=False).to_undirected()
    if name == "arxiv":
        return _add_random_features(data.graph, 128)
    if name == "nci1":
        graph_indices = np.random.default_rng(0).choice(len(data.labels), 128, replace=False)
        return mg.graphs.take_graphs(data.graph, graph_indices)
    return data.normalize_rows().graph


def load_graphs(names: Sequence[GraphName]) -> Iterator[tuple[GraphName, GraphsTuple]]:
    for name in names:
        if (loaded_graph := load_graph(name)) is None:
            print(f"{name}: skipped, as it is not under {mg.datasets.data_root()}")
        else:
            yield name, loaded_graph


def build_operator(name: GraphName, graph: GraphsTuple, kind: WeightKind = "easy") -> Operator:
    if kind == "monotone":
        return mg.operators.half_laplacian(mg.to_undirected(graph))
    return mg.operators.normalized_adjacency(graph, self_loops=name != "chains")


def make_weight(name: GraphName, kind: WeightKind, width: int) -> np.ndarray:
    """Return 0.9 times a random rotation, ±0.99 times a small one, or a monotone W of norm 3.

    "trained" is the W of a model that is trained on Cora at this width.
    """
    if kind == "trained":
        return train_weight(width)
    C, F = np.random.default_rng(width).normal(size=(2, width, width)) / width**0.5
    if kind == "easy":
        W = 0.9 * np.linalg.qr(C)[0]
    elif kind == "monotone":
        W = np.asarray(mg.weights.monotone(C, F / 2, 0.1))
    else:
        # On the chains, the task requires the signal to reach the last node.
        scale = 0.999 if name == "chains" else 0.99
        W = np.asarray(mg.weights.cayley(0.002 * C, np.log(scale / (1 - scale))))
    return (-W if kind == "near-I" else W).astype(np.float32)


def make_node_matrices(graph: GraphsTuple, width: int) -> np.ndarray:
    """Return a random injection B, and a random cotangent."""
    shape = (2, int(graph.n_node.sum()), width)
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def _add_random_features(graph: GraphsTuple, width: int) -> GraphsTuple:
    return graph._replace(nodes=make_node_matrices(graph, width)[0].copy())
