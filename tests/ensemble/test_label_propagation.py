import networkx as nx
import numpy as np
from numpy.testing import assert_allclose

import migraph as mg
from migraph.ensemble.label_propagation import LabelPropagation, build_transition_matrix
from tests.helpers import reference


def test_propagated_labels_match_dense_random_walks():
    graph = mg.from_networkx(nx.disjoint_union(nx.lollipop_graph(4, 3), nx.path_graph(2)))
    stage = LabelPropagation(prior=(0.5, 0.5))
    observed = np.array([0, 6])
    label_matrix = stage.build_label_matrix(np.arange(9) // 6, observed)
    base_predictions = stage.generate_base_predictions(
        build_transition_matrix(graph), np.zeros((9, 2)), label_matrix, np.arange(9)
    )
    label_predictions = np.array(list(base_predictions)[3:])  # After the outputs and the prior.
    one_step, mean_length_five = label_predictions[[0, 6]]

    A = reference.build_adjacency(graph)
    P = A / A.sum(1, keepdims=True)
    label_mass = np.linalg.solve(np.eye(9) - 0.8 * P, P)[:7, observed]
    expected = label_mass / label_mass.sum(1, keepdims=True) - 0.5
    assert_allclose(mean_length_five[:7], expected, atol=0.02)
    assert_allclose(one_step[[1, 5]], [[0.5, -0.5], [-0.5, 0.5]], atol=1e-6)
    assert not label_predictions[:, 7:].any()
