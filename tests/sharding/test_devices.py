"""Sharded solves and training on four virtual CPU devices."""

from dataclasses import replace
from functools import partial

import jax
import jraph
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import migraph as mg
from benchmarks.common import cases
from migraph import nn, operators, sharding, smoothness, solvers
from migraph.solvers.equilibrium import EquilibriumProblem
from migraph.sparse import SparseMatrix
from migraph.sparse.backends import cpu
from migraph.training import Settings, fit
from tests.helpers import reference
from tests.helpers.communities import make_communities
from tests.sharding.agreement import check_solve
from tests.training.test_fit import create_toy_dataset, lower_solver_loops

pytestmark = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
requires_cpu_kernels = pytest.mark.skipif(
    jax.default_backend() != "cpu" or cpu.find_problem() is not None, reason="needs the CPU kernels"
)


def build_composite_operator(graph):
    return operators.diffusion(graph, 2) / 2 + operators.half_laplacian(graph).T / 2


@pytest.mark.parametrize(
    ("graph_kind", "build_operator", "solver"),
    [
        ("directed", operators.normalized_adjacency, solvers.Auto()),
        ("undirected", operators.normalized_adjacency, solvers.Anderson()),
        ("directed", build_composite_operator, solvers.DouglasRachford(2)),
    ],
)
@pytest.mark.slow
def test_sharded_solution_and_gradients_match_single_device(graph_kind, build_operator, solver):
    check_solve(graph_kind, build_operator, solver, 4)


@pytest.mark.slow
def test_sharded_edge_weight_gradient_of_a_batch_matches_single_device(rng):
    graph = jraph.batch_np([reference.make_random_graph(rng, "directed", n, n) for n in (13, 8)])
    layout = sharding.partition(graph, 4)
    W = reference.make_rotation(rng, 2, 0.7)
    B, cotangent = rng.normal(size=(2, 21, 2))

    def compute_loss(is_sharded, weights):
        G = operators.normalized_adjacency(graph._replace(edges=weights))
        if not is_sharded:
            return (cotangent * mg.solve(G, W, B, tol=5e-7).value).sum()
        value = mg.solve(sharding.shard(G, layout), W, layout.split(B), tol=5e-7).value
        return (cotangent * layout.join(value)).sum()

    actual = jax.jit(jax.grad(partial(compute_loss, True)))(graph.edges)
    expected = jax.jit(jax.grad(partial(compute_loss, False)))(graph.edges)
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
def test_smoothness_measures_ignore_padding_rows(rng):
    graph = reference.make_random_graph(rng, size=37, pairs=30)
    h = rng.normal(size=(37, 2))
    layout = sharding.partition(graph, 4)
    M = smoothness.eigenspace(graph)
    sharded_M = sharding.shard(M, layout)
    sharded_h = layout.split(h - 9) + 9  # The padding rows are non-zero.
    for measure in smoothness.distance, smoothness.dirichlet_energy, smoothness.normalized:
        for per in None, "component":
            assert_allclose(
                measure(sharded_M, sharded_h, per=per), measure(M, h, per=per), atol=1e-4
            )


@pytest.mark.slow
def test_grid_partition_balances_edges_and_limits_communication_and_memory():
    graph = cases.load_graph("grid")
    layout = sharding.partition(graph, 4)
    G = operators.normalized_adjacency(graph)
    edge_counts = np.bincount(layout.row_indices[graph.receivers] // layout.rows_per_device)
    assert edge_counts.max() < 1.05 * edge_counts.mean()
    assert sharding.exchanged_rows(sharding.shard(G, layout)) < 4 * 301

    def compile_gradient(G, B):
        gradient = jax.grad(lambda W, G, B: mg.solve(G, W, B).value.sum(), (0, 2))
        return jax.jit(gradient).lower(np.eye(64), G, B).compile()

    def get_memory_bytes(program):
        sizes = program.memory_analysis()
        return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes

    sharded_program = compile_gradient(sharding.shard(G, layout), layout.split(graph.nodes))
    single_device_program = compile_gradient(G, graph.nodes)
    assert get_memory_bytes(sharded_program) < 0.4 * get_memory_bytes(single_device_program)
    assert "all-gather" not in sharded_program.as_text()


def make_sparse_dataset():
    data = create_toy_dataset()
    features = SparseMatrix.from_scipy(scipy.sparse.csr_array(data.graph.nodes))
    return replace(data, graph=data.graph._replace(nodes=features))


def compute_epoch_metrics(arguments, devices):
    """Return the two losses and the two scores of each epoch."""
    return np.array(fit(*arguments, devices=devices).epochs)[:, :4]


@pytest.mark.parametrize(
    ("model", "make_dataset"),
    [
        pytest.param(nn.MIGNN_Gated(tol=1e-6), make_sparse_dataset, marks=pytest.mark.slow),
        pytest.param(
            nn.MIGNN_Residual(layers=1, tol=1e-6), create_toy_dataset, marks=pytest.mark.slow
        ),
        (nn.GCNII(layers=2, control="shared", batch_norm=True), create_toy_dataset),
        pytest.param(nn.GIND(tol=1e-5), create_toy_dataset, marks=pytest.mark.slow),
        (nn.GIN(layers=1), lambda: mg.datasets.hold_out_links(create_toy_dataset().graph)),
    ],
    ids=["gated", "residual", "gcnii", "gind", "links"],
)
@pytest.mark.slow
def test_sharded_training_matches_single_device(model, make_dataset):
    consistency = 1.0 if isinstance(model, nn.MIGNN_Gated) else 0.0
    settings = Settings(epochs=3, averaging=2, consistency=consistency)
    arguments = model.clone(hidden=4, dropout=0.0), make_dataset(), None, settings
    actual = compute_epoch_metrics(arguments, devices=4)
    expected = compute_epoch_metrics(arguments, devices=None)
    assert_allclose(actual, expected, atol=2e-4)


def test_structure_with_a_plain_sparse_matrix_can_be_sharded(rng):
    graph = reference.make_random_graph(rng, "directed")
    layout = sharding.partition(graph, 2)
    (matrix,) = sharding.shard(nn.GIN().prepare(graph), layout).view_values
    z = rng.normal(size=(8, 3))
    actual = layout.join(matrix @ layout.split(z))
    assert_allclose(actual, reference.build_adjacency(graph) @ z, atol=1e-5)


@pytest.mark.slow
def test_data_parallel_training_matches_single_device():
    """One batch holds all training graphs, so the updates do not depend on the device count."""
    arguments = (
        nn.MIGNN_Residual(hidden=4, layers=1, dropout=0.0, tol=1e-6),
        create_toy_dataset("graph"),
        None,
        Settings(3, batch_size=32),
    )
    actual = compute_epoch_metrics(arguments, devices=4)
    expected = compute_epoch_metrics(arguments, devices=None)
    assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.slow
def test_saved_model_gives_the_same_embeddings_on_other_device_counts(tmp_path):
    edges, nodes = make_communities()
    trained = mg.train(edges, nodes[["id", "topic"]], "topic", model=nn.MIGNN(hidden=8), devices=4)
    assert trained.scores["test"] > 0.85
    trained.save(tmp_path)
    loaded = mg.load_model(tmp_path)
    for model in loaded, loaded.on(3):
        assert_allclose(model.embed(edges, nodes), trained.embed(edges, nodes), atol=2e-2)


@pytest.mark.parametrize("level", ["node", "graph"])
@pytest.mark.slow
def test_sharded_training_step_lowers_for_tpu(level):
    model = nn.MIGNN(2, readout="sum" if level == "graph" else None)
    loop_hlo = lower_solver_loops(model, create_toy_dataset(level), "tpu", sharding.device_mesh(4))
    assert ("all-to-all" in loop_hlo) == (level == "node")
    assert loop_hlo.count(" dot(") == loop_hlo.count("operand_precision={highest,highest}") > 0


def test_sharded_sparse_matrix_product_matches_scipy(rng):
    graph = reference.make_random_graph(rng, "directed")
    layout = sharding.partition(graph, 4)
    matrix = operators.normalized_adjacency(graph).matrix
    z = rng.normal(size=(8, 3))
    actual = layout.join(sharding.shard(matrix, layout) @ layout.split(z))
    assert_allclose(actual, matrix.to_scipy() @ z, atol=1e-5)


@requires_cpu_kernels
@pytest.mark.parametrize(
    ("activation_name", "is_adjoint", "device_count"),
    [("tanh", False, 4), ("relu", True, 4), ("tanh", True, 3), ("relu", False, 1)],
)
def test_sharded_pass_matches_dense_reference(rng, activation_name, is_adjoint, device_count):
    """The operator is scaled, its edge weights are traced, and 37 rows leave shards padded."""
    graph = reference.make_random_graph(rng, "directed", size=37, pairs=25)
    layout = sharding.partition(graph, device_count)
    activation, sigma, compute_slopes = reference.ACTIVATIONS[activation_name]
    W = reference.make_rotation(rng, 3, 0.7)
    B, z, cotangent = rng.normal(size=(3, 37, 3))

    @jax.jit
    def evaluate_pass(weights, factor, W, B, z, cotangent):
        G = factor * operators.normalized_adjacency(graph._replace(edges=weights))
        problem = EquilibriumProblem.create(sharding.shard(G, layout), W, B, activation, 1e-4)
        if is_adjoint:
            problem = problem.build_adjoint_problem(z, cotangent)
        return problem.precompute_invariants().fused_passes["cpu"].evaluate_equation(z)

    actual = evaluate_pass(graph.edges, -0.8, W, *map(layout.split, (B, z, cotangent)))

    dense_G = -0.8 * reference.build_normalized_adjacency(graph)
    preactivation = dense_G @ z @ W + B
    image = sigma(preactivation)
    if is_adjoint:
        slopes = compute_slopes(preactivation)
        preactivation = dense_G.T @ z @ W.T + cotangent
        image = slopes * preactivation
    expected = preactivation, np.linalg.norm(image - z, axis=1), np.linalg.norm(z, axis=1)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        # Splitting the expected array also checks that the padding rows are zero.
        assert_allclose(actual_array, layout.split(expected_array), atol=1e-5)


@requires_cpu_kernels
@pytest.mark.parametrize(
    ("backend_name", "width", "is_fused"),
    [("auto", 3, True), ("xla", 3, False), ("auto", cpu.constants.MAX_WIDTH + 1, False)],
)
def test_sharded_solve_calls_the_pass_kernel_where_supported(rng, backend_name, width, is_fused):
    graph = reference.make_random_graph(rng, "directed")
    layout = sharding.partition(graph, 4)
    G = sharding.shard(operators.normalized_adjacency(graph), layout)

    @jax.jit
    def compute_solution(G, W, B):
        return mg.solve(G, W, B, solver=solvers.Picard()).value

    with mg.use_backend(backend_name):
        module = compute_solution.lower(G, np.eye(width), layout.split(np.ones((8, width))))
    assert ("@migraph_pass_" in module.as_text()) == is_fused


def test_sharding_functions_raise_on_invalid_arguments(rng):
    graph = reference.make_random_graph(rng)
    layout = sharding.partition(graph, 2)
    for call, message in [
        (lambda: sharding.partition(graph, 99), "devices is 99; it must be between 1 and"),
        (lambda: layout.split(np.ones(3)), "expected 8 rows"),
        (
            lambda: sharding.shard(operators.identity(mg.from_edges([0], [1])), layout),
            "partitioned",
        ),
        (lambda: sharding.shard(operators.linear_map(min, 0, 8, spectrum=1), layout), "LinearMap"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
