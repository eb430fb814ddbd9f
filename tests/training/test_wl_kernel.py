from collections import Counter
from dataclasses import replace

import jraph
import networkx as nx
import numpy as np
from numpy.testing import assert_array_equal

import migraph as mg
from migraph.training import WeisfeilerLehman
from migraph.training.wl_kernel import count_subtrees


def batch_with_constant_features(graphs):
    batch = jraph.batch_np([mg.from_networkx(graph) for graph in graphs])
    return batch._replace(nodes=np.ones((len(batch.nodes), 1)))


def refine_colours(graph, colours):
    """Run one round of colour refinement, with nested tuples instead of hashes."""
    return {
        node: (colours[node], tuple(sorted(colours[neighbour] for neighbour in graph[node])))
        for node in graph
    }


def compute_inner_product(left_counts, right_counts):
    return sum(count * right_counts[colour] for colour, count in left_counts.items())


def test_subtree_counts_match_reference_colour_refinement():
    graphs = [nx.gnm_random_graph(9, 11, seed=seed) for seed in range(5)]
    colourings = [dict.fromkeys(graph, ()) for graph in graphs]
    for counts in count_subtrees(batch_with_constant_features(graphs), 3):
        histograms = [Counter(colours.values()) for colours in colourings]
        expected = [[compute_inner_product(a, b) for b in histograms] for a in histograms]
        assert_array_equal((counts @ counts.T).toarray(), expected)
        colourings = list(map(refine_colours, graphs, colourings))


def test_kernel_learns_multiclass_binary_and_regression_targets():
    generators = nx.path_graph, nx.star_graph, nx.cycle_graph
    labels = np.tile(np.arange(3), 12)
    graphs = [generators[label](4 + index // 9) for index, label in enumerate(labels)]
    split = mg.datasets.stratified_folds(labels, 4)[0]
    data = mg.datasets.Dataset(
        "shapes", batch_with_constant_features(graphs), labels, (split,), "graph"
    )
    assert WeisfeilerLehman(2).fit(data, split).test_score == 1
    assert WeisfeilerLehman(2).fit(replace(data, labels=labels % 2), split).test_score == 1
    regression_data = replace(data, labels=labels[:, None] * 1.0, task="regression", metric="mae")
    assert WeisfeilerLehman(2).fit(regression_data, split).test_score < 0.2
