from collections import Counter

import jraph
import networkx as nx
import numpy as np
from numpy.testing import assert_allclose

import migraph as mg
from migraph.datasets import Dataset, Split
from migraph.ensemble.subtrees import REFINEMENT_ROUNDS, SubtreeModel
from migraph.graphs.colour_refinement import hash_uint64


def make_labelled_tree(seed):
    graph = nx.random_labeled_tree(4 + seed % 5, seed=seed)
    rng = np.random.default_rng(seed)
    nx.set_node_attributes(graph, {node: int(rng.random() < 0.2) for node in graph}, "kind")
    nx.set_edge_attributes(graph, {edge: int(rng.random() < 0.2) for edge in graph.edges}, "bond")
    return graph


def to_batch(graphs):
    """Batch `graphs`, adding a continuous node feature, which must not affect the colours."""
    rng = np.random.default_rng(0)
    converted_graphs = []
    for graph in graphs:
        senders, receivers, bonds = np.array([*graph.to_directed().edges(data="bond")]).T
        nodes = [[3.0 * graph.nodes[node]["kind"] - 1, rng.random()] for node in range(len(graph))]
        converted = mg.from_edges(senders, receivers, nodes=np.array(nodes))
        converted_graphs.append(converted._replace(edges={"features": 1.0 * bonds[:, None]}))
    return jraph.batch_np(converted_graphs)


def count_subtrees(graph):
    colours = dict(graph.nodes(data="kind"))
    counts = Counter()
    for _ in range(REFINEMENT_ROUNDS + 1):
        counts.update(colours.values())
        colours = {
            node: (
                colours[node],
                *sorted((edge["bond"], colours[other]) for other, edge in graph[node].items()),
            )
            for node in graph
        }
    return counts


def test_inner_products_equal_the_optimal_assignment_kernel():
    # Repeating the graphs keeps every subtree above the minimum frequency.
    graphs = [make_labelled_tree(seed) for seed in range(12)] * 3
    split = Split(np.arange(24), np.arange(24, 30), np.arange(30, 36))
    data = Dataset("trees", to_batch(graphs), np.arange(36) % 2, (split,), "graph")
    features = SubtreeModel.from_dataset(data).compute_features(data.graph).toarray()[:, :-1]
    counts = [count_subtrees(graph) for graph in graphs]
    kernel = np.array([[(a & b).total() for a in counts] for b in counts])
    expected = kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))
    assert_allclose(features @ features.T, expected, atol=1e-5)


def test_hash_function_matches_the_codes_in_saved_models():
    assert hash_uint64([0]).tolist() == [
        0xE220A8397B1DCDAF
    ]  # SplitMix64's first output for seed 0.
