"""Compare solves and training on the Triton kernels with float64 and with the `xla` backend."""

from dataclasses import replace
from functools import partial

import jax
import jraph
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from benchmarks.accelerator import launch_modes
from benchmarks.common import cases
from migraph.datasets import Split
from migraph.runner.configs import registry
from migraph.solvers import Status
from migraph.sparse.backends.gpu import availability
from tests.helpers import reference

pytestmark = [pytest.mark.usefixtures("gpu_backend"), pytest.mark.slow]
NEAR_IDENTITY = 0.9 * np.eye(3) + 0.01 * (np.eye(3, k=1) - np.eye(3, k=-1))
REFERENCE_OPERATORS = {
    "normalized_adjacency": reference.build_normalized_adjacency,
    "half_laplacian": reference.build_half_laplacian,
}


@pytest.mark.parametrize(
    ("operator_name", "graph_kind", "activation_name", "W"),
    [
        (
            "normalized_adjacency",
            "directed",
            "relu",
            reference.make_rotation(np.random.default_rng(0), 3, 0.5),
        ),
        ("normalized_adjacency", "undirected", "tanh", NEAR_IDENTITY),
        ("normalized_adjacency", "undirected", "leaky", NEAR_IDENTITY),
        ("half_laplacian", "undirected", "identity", -2 * NEAR_IDENTITY),
    ],
)
def test_solution_and_gradients_match_reference_with_edge_weights(
    rng, operator_name, graph_kind, activation_name, W
):
    graph = reference.make_random_graph(rng, graph_kind)
    B, cotangent = rng.normal(size=(2, 8, 3))
    arrays = {"W": W, "B": B, "edges": graph.edges}

    activation, _, _ = reference.ACTIVATIONS[activation_name]

    def compute_solution(W, B, edges):
        G = getattr(mg.operators, operator_name)(graph._replace(edges=edges))
        return mg.solve(G, W, B, activation=activation).value

    def compute_reference_solution(W, B, edges):
        G = REFERENCE_OPERATORS[operator_name](graph._replace(edges=edges))
        return reference.solve_equilibrium(G, W, B, activation_name)

    def compute_reference_loss(name, array):
        return (cotangent * compute_reference_solution(**arrays | {name: array})).sum()

    @jax.jit
    def solve_with_gradients(*arrays):
        z, pullback = jax.vjp(compute_solution, *arrays)
        return z, pullback(np.float32(cotangent))

    z, gradients = solve_with_gradients(*arrays.values())
    assert_allclose(z, compute_reference_solution(**arrays), rtol=1e-3, atol=1e-3)
    for (name, array), gradient in zip(arrays.items(), gradients, strict=True):
        expected = reference.compute_finite_differences(
            partial(compute_reference_loss, name), array
        )
        assert_allclose(gradient, expected, atol=2e-3 * np.abs(expected).max(), err_msg=name)


def test_graphs_of_a_padded_batch_terminate_independently(launch_mode, rng):
    graph = jraph.batch_np([reference.make_random_graph(rng, features=1) for _ in range(2)])
    G = mg.operators.normalized_adjacency(jraph.pad_with_graphs(graph, 20, 60, 4))
    W = reference.make_rotation(rng, 3, 0.6)
    B = np.pad(rng.normal(size=(16, 3)), ((0, 4), (0, 0)))
    slow_B = B.copy()
    slow_B[8:16] = 1e6 * np.eye(8, 3, k=-4)  # Nodes far from these inputs need more passes.
    B[8:] = 0
    fast_solution, slow_solution = (mg.solve(G, W, x, tol=1e-2) for x in (B, slow_B))
    assert fast_solution.steps < slow_solution.steps
    assert_array_equal(fast_solution.value[:8], slow_solution.value[:8])
    dense = G.matrix.to_scipy().toarray()
    for rows in slice(0, 8), slice(8, 16):
        z = slow_solution.value[rows]
        assert reference.compute_residual(dense[rows, rows], W, slow_B[rows], z) < 1e-2


def test_graph_level_criterion_holds_when_node_level_limits_are_large(rng):
    """A very negative column of B increases every node's limit, and does not change Z."""
    graph = reference.make_random_graph(rng)
    W = reference.make_rotation(rng, 3, 0.6)
    B = np.c_[1 + rng.random((8, 2)), np.full(8, -1e4)]
    z = mg.solve(mg.operators.normalized_adjacency(graph), W, B, tol=1e-3).value
    assert reference.compute_residual(reference.build_normalized_adjacency(graph), W, B, z) < 1e-3


def test_step_limit_and_nan_input_set_the_status(launch_mode, rng):
    G = mg.operators.normalized_adjacency(reference.make_random_graph(rng))
    W = reference.make_rotation(rng, 3, 0.9)
    B = rng.normal(size=(8, 3))
    truncated_solution, nan_solution = (
        mg.solve(G, W, x, max_steps=5, strict=False) for x in (B, B * np.nan)
    )
    assert (truncated_solution.status, truncated_solution.steps) == (Status.OUT_OF_STEPS, 5)
    assert (nan_solution.status, nan_solution.steps) == (Status.NOT_FINITE, 1)
    expected = reference.compute_residual(G.matrix.to_scipy(), W, B, truncated_solution.value)
    assert_allclose(truncated_solution.residual, expected, rtol=1e-3)


def test_auto_solver_switches_method_within_max_steps(rng):
    """Picard iteration alone needs about 500 steps."""
    nodes = np.arange(20)
    graph = mg.to_undirected(mg.from_edges(nodes, np.roll(nodes, 1)))
    W = np.diag([0.98, -0.5, -0.3, -0.5])
    B = 1 + rng.random((20, 4))
    solve = jax.jit(
        lambda W: mg.solve(mg.operators.normalized_adjacency(graph), W, B, max_steps=200)
    )
    expected = reference.solve_equilibrium(reference.build_normalized_adjacency(graph), W, B)
    assert_allclose(solve(W).value, expected, rtol=2e-3, atol=1e-3)


def test_benchmark_times_both_launch_modes(monkeypatch):
    monkeypatch.setattr(launch_modes, "PASS_COUNT", 2)
    problem = cases.Problem("small", cases.generate_graph(20, 40), 4)
    (row,) = launch_modes.compare_launch_modes([problem], 0)
    assert row["seconds"].keys() == launch_modes.MODES.keys()


def extract_subgraph(data, node_count):
    """Restrict `data` to the `node_count` nodes of highest in-degree."""
    graph = data.graph
    nodes = np.sort(np.argsort(np.bincount(graph.receivers))[-node_count:])
    subgraph = mg.from_scipy(reference.build_adjacency(graph)[np.ix_(nodes, nodes)])
    features = mg.sparse.SparseMatrix.from_scipy(graph.nodes.to_scipy()[nodes])
    split = Split(*(np.flatnonzero(np.isin(nodes, subset)) for subset in data.splits[0]))
    subgraph = subgraph._replace(nodes=features)
    return replace(data, graph=subgraph, labels=data.labels[nodes], splits=(split,))


def test_cora_training_losses_match_the_xla_backend(real_data, override_tiling):
    experiment = registry.build_config(registry.parse_config_name("cora_mignn"))
    data = experiment.data.load_data().data
    settings = replace(experiment.training, epochs=2)
    if availability.find_device() is None:  # The full graph takes ten minutes in the interpreter.
        data = extract_subgraph(data, 256)
        override_tiling(slot_count=128, slot_length=8, block_height=256, input_width=64)
    actual = mg.training.fit(experiment.model, data, None, settings)
    with mg.use_backend("xla"):
        expected = mg.training.fit(experiment.model, data, None, settings)
    assert actual.epochs[1].val_loss < actual.epochs[0].val_loss
    losses = (np.array(result.epochs)[:, :2] for result in (actual, expected))
    assert_allclose(*losses, rtol=3 * experiment.model.tol)
    assert actual.epochs != expected.epochs  # This shows that the runs used different kernels.
