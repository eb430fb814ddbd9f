"""Compare the baseline models with dense float64 NumPy."""

from itertools import permutations

import jax
import jraph
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph import nn
from migraph.datasets.geom_gcn_relations import load_relation_edges
from migraph.graphs.substructures import find_substructures
from migraph.nn.models.baselines.readouts import Reservoir
from migraph.training import Settings
from tests.helpers import reference
from tests.helpers.models import KEY, apply_linear, apply_relu, sample_variables

NX_GRAPH = nx.Graph([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 1), (5, 6)])
RINGS = [{0, 1, 2}, {1, 2, 3, 4, 5}]
A = nx.to_numpy_array(NX_GRAPH, range(7))


@pytest.fixture
def graph(rng):
    return mg.from_scipy(A, rng.normal(size=(7, 3)).astype(np.float32))


def apply_batch_norm_mlp(x, params, suffix, depth=2):
    for index in range(depth):
        x = apply_linear(x, params[f"linear_{suffix}_{index}"])
        norm = params[f"norm_{suffix}_{index}"]
        x = (x - norm["mean"]) / np.sqrt(norm["spread"] ** 2 + 1e-5)
        x = apply_relu(x * norm["scale"] + norm["bias"])
    return x


def apply_in_padded_batch(model, graph, rng):
    """Return random parameters, and the output for `graph` as the second in a padded batch."""
    other = reference.make_random_graph(rng, size=12, pairs=20, features=3)
    batch = jraph.pad_with_graphs(jraph.batch_np([other, graph]), 24, 80, 4)
    structure = model.prepare(batch)
    variables = sample_variables(model, batch, structure, rng)
    return variables["params"], jax.jit(model.apply)(variables, batch, structure).globals[1]


def test_substructure_search_finds_rings_and_cliques_outside_jit(graph):
    assert (
        sorted(({*row} - {-1} for row in find_substructures(graph, "rings", 6)), key=len) == RINGS
    )
    assert len(find_substructures(graph, "rings", 4)) == 1
    assert len(find_substructures(mg.from_networkx(nx.complete_graph(5)), "cliques", 4)) == 10 + 5
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda graph: find_substructures(graph, "rings", 6))(graph)


def test_dcnn_matches_reference(graph, rng):
    params, actual = apply_in_padded_batch(nn.DCNN(2), graph, rng)
    P = A / A.sum(1, keepdims=True)
    means = np.hstack([(np.linalg.matrix_power(P, k) @ graph.nodes).mean(0) for k in range(4)])
    expected = apply_linear(np.tanh(params["weight"] * means), params["graph_head"])
    assert_allclose(actual, expected, atol=1e-4)


def test_dgcnn_matches_reference(graph, rng):
    params, actual = apply_in_padded_batch(nn.DGCNN(2, hidden=2, layers=2, keep=13), graph, rng)
    P = (A + np.eye(7)) / (A.sum(1, keepdims=True) + 1)
    states = [graph.nodes]
    for index in range(3):
        states.append(np.tanh(P @ apply_linear(states[-1], params[f"convolution_{index}"])))
    h = np.hstack(states[1:])
    h = np.pad(h[np.argsort(-h[:, -1])], ((0, 6), (0, 0)))
    h = apply_relu(apply_linear(h, params["by_node"]))
    h = np.maximum(h[0:12:2], h[1:12:2])
    windows = [h[offset : offset + 5].ravel() for offset in range(2)]
    h = np.hstack([apply_relu(apply_linear(window, params["along"])) for window in windows])
    h = apply_relu(apply_linear(h, params["graph_hidden"]))
    assert_allclose(actual, apply_linear(h, params["graph_head"]), rtol=1e-3)


def test_fdgnn_matches_reference_and_has_only_head_parameters(graph, rng):
    model = nn.FDGNN(2, hidden=4, layers=2)
    params, actual = apply_in_padded_batch(model, graph, rng)
    h = graph.nodes
    for seed in range(2):
        W, U = Reservoir(4, seed, model.gain, model.scale).generate_weights(h.shape[1])
        assert np.linalg.norm(W, 2) == pytest.approx(model.gain)
        h = reference.solve_equilibrium(reference.normalize_adjacency(A), W, h @ U, "tanh")
    projection = np.random.RandomState(2).uniform(-1, 1, (4, 8))
    hidden = np.tanh(h.sum(0) @ projection / np.linalg.norm(projection, 2))
    assert list(params) == ["graph_head"]
    assert_allclose(actual, apply_linear(hidden, params["graph_head"]), atol=0.02)


def test_published_gin_matches_reference(graph, rng):
    model = nn.PublishedGIN(2, hidden=4, layers=2, readout="sum")
    params, actual = apply_in_padded_batch(model, graph, rng)
    states = [graph.nodes]
    for index in range(2):
        states.append(apply_batch_norm_mlp(states[-1] + A @ states[-1], params, index))
    expected = apply_linear(np.hstack(states).sum(0), params["graph_head"])
    assert_allclose(actual, expected, rtol=1e-3)


def test_gsn_matches_reference(graph, rng):
    params, actual = apply_in_padded_batch(nn.GSN(hidden=4, layers=1, readout="sum"), graph, rng)
    ring_counts = np.zeros((7, 4))
    for ring in RINGS:
        ring_counts[list(ring), len(ring) - 3] += 1
    h = np.hstack([graph.nodes, ring_counts])
    assert_allclose(actual, apply_batch_norm_mlp(h + A @ h, params, 0).sum(0), rtol=1e-3)


def update_cell_states(dimension, states, boundaries, params, suffix):
    """Return the reference output of one CIN layer for the cells of `dimension`."""
    h = boundary_sum = states[dimension]
    if dimension > 0:
        boundary_sum = h + boundaries[dimension - 1] @ states[dimension - 1]
    upper_sum = h.copy()
    if dimension < 2:
        for cell, is_face in enumerate(boundaries[dimension]):
            for receiver, sender in permutations(np.flatnonzero(is_face), 2):
                inputs = np.r_[h[sender], states[dimension + 1][cell]]
                upper_sum[receiver] += apply_relu(apply_linear(inputs, params[f"message_{suffix}"]))
    branches = [
        apply_batch_norm_mlp(boundary_sum, params, f"{suffix}_below"),
        apply_batch_norm_mlp(upper_sum, params, f"{suffix}_beside"),
    ]
    return apply_batch_norm_mlp(np.hstack(branches), params, f"{suffix}_both", depth=1)


@pytest.mark.parametrize(("model_class", "rings"), [(nn.CIN, RINGS), (nn.SIN, RINGS[:1])])
def test_cell_complex_model_matches_reference(graph, rng, model_class, rings):
    model = model_class(hidden=4, layers=2, readout="sum")
    params, actual = apply_in_padded_batch(model, graph, rng)
    edges = [set(edge) for edge in NX_GRAPH.edges]
    edge_boundary = np.array([[node in edge for node in range(7)] for edge in edges])
    ring_boundary = np.array([[edge <= ring for edge in edges] for ring in rings])
    boundaries = edge_boundary, ring_boundary
    edge_states = edge_boundary @ graph.nodes
    states = [graph.nodes, edge_states, ring_boundary @ edge_states]
    for layer in range(2):
        states = [
            update_cell_states(dimension, states, boundaries, params, f"{layer}_{dimension}")
            for dimension in range(3)
        ]
    assert_allclose(actual, np.hstack([h.sum(0) for h in states]), rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("model_class", "is_ring_aware"), [(nn.GIN, False), (nn.GSN, True), (nn.CIN, True)]
)
def test_only_ring_aware_models_distinguish_hexagon_from_two_triangles(
    model_class, is_ring_aware, rng
):
    nx_graphs = nx.cycle_graph(6), nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
    batch = jraph.batch_np([mg.from_networkx(g)._replace(nodes=np.ones((6, 1))) for g in nx_graphs])
    model = model_class(hidden=8, layers=1, readout="sum")
    structure = model.prepare(batch)
    variables = sample_variables(model, batch, structure, rng)
    outputs = jax.jit(model.apply)(variables, batch, structure).globals
    assert (np.abs(outputs[0] - outputs[1]).max() > 1e-3 * np.abs(outputs).max()) == is_ring_aware


def test_geom_gcn_matches_reference(rng):
    graph = reference.make_random_graph(rng, "directed", features=3)
    relations = rng.integers(2, size=len(graph.senders))
    graph = graph._replace(edges={"features": np.eye(2)[relations]})
    output, variables = jax.jit(nn.GeomGCN(2, hidden=4).init_with_output)(KEY, graph)
    matrices = [reference.build_adjacency(graph._replace(edges=relations == r)) for r in range(2)]
    matrices.append(np.eye(len(graph.nodes)))
    scale = sum(matrices).sum(1) ** -0.5

    def apply_convolution(h, name):
        weights = np.split(np.asarray(variables["params"][name]["kernel"], float), 3, 1)
        return [scale[:, None] * G * scale @ h @ W for G, W in zip(matrices, weights, strict=True)]

    hidden = apply_relu(np.hstack(apply_convolution(graph.nodes, "relations_0")))
    assert_allclose(output.nodes, np.mean(apply_convolution(hidden, "head"), 0), atol=1e-5)


@pytest.mark.parametrize(("name", "embedding"), [("cora", "struc2vec"), ("citeseer", "MDS")])
def test_geom_gcn_relation_files_use_the_dataset_node_indices(real_data, name, embedding):
    data = mg.datasets.load(name)
    typed_graph = load_relation_edges(data, embedding).graph
    original_graph = typed_graph._replace(edges=typed_graph.edges["features"][:, :4].sum(1))
    actual = mg.graphs.to_scipy(original_graph).toarray() > 0
    assert_array_equal(actual, mg.graphs.to_scipy(data.graph).toarray() > 0)


def test_step_decay_halves_the_learning_rate():
    settings = Settings(learning_rate=1.0, weight_decay=0, halving=1).to_step_settings(1, 2)
    optimizer = settings.create_optimizer({"p": frozenset()})
    params = {"p": np.zeros(1)}
    state = optimizer.init(params)
    step_sizes = []
    for _ in range(5):
        update, state = optimizer.update({"p": np.ones(1)}, state, params)
        step_sizes.append(-update["p"][0])
    assert_allclose(step_sizes, [1, 1, 0.5, 0.5, 0.25], rtol=1e-3)
