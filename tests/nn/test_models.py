import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from flax import linen
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph import nn
from migraph.sparse import SparseMatrix
from tests.helpers import reference
from tests.helpers.models import (
    KEY,
    apply_layer_norm,
    apply_linear,
    apply_model,
    apply_relu,
    init_perturbed_variables,
    solve_cayley_equilibrium,
)


@pytest.fixture
def graph(rng):
    return reference.make_random_graph(rng, features=5)


@pytest.mark.parametrize(
    ("model", "build_operator", "build_weight"),
    [
        (
            nn.MIGNN(hidden=3, tol=1e-6, order=2, self_loops=False, propagate_input=True),
            lambda graph: reference.build_diffusion(graph, 2),
            lambda params: mg.weights.cayley(params["C"] / 4, params["gamma"]),
        ),
        (
            nn.MIGNN_NKDP(hidden=3, tol=1e-6, self_loops=True),
            reference.build_normalized_adjacency,
            lambda params: mg.weights.cayley(params["C"] / 4, params["gamma"]),
        ),
        (
            nn.MIGNN_Mon(hidden=3, tol=1e-6, stiffness=0, propagate_input=True),
            reference.build_half_laplacian,
            lambda params: mg.weights.monotone(params["C"], params["F"]),
        ),
        (
            nn.IGNN(hidden=3, tol=1e-6),
            reference.build_normalized_adjacency,
            lambda params: mg.weights.project(params["W"]),
        ),
    ],
    ids=["mignn", "nkdp", "mon", "ignn"],
)
@pytest.mark.slow
def test_implicit_model_matches_reference_equilibrium(
    model, build_operator, build_weight, graph, rng
):
    variables = init_perturbed_variables(model, graph, rng)
    G = build_operator(graph)
    params = variables["params"]
    B = G @ graph.nodes @ params["injection_0"]["kernel"] + params["control_0"]["bias"]
    expected = reference.solve_equilibrium(G, build_weight(params["layer_0"]["weight"]), B)
    assert_allclose(apply_model(model, variables, graph).nodes, expected, atol=1e-4)
    assert_allclose(jax.jit(model.apply)(variables, graph).nodes, expected, atol=1e-4)


def test_bidirectional_gated_model_matches_reference(rng):
    graph = reference.make_random_graph(rng, "directed", features=5)
    model = nn.MIGNN_Gated(hidden=3, tol=1e-6, direction="both", layer_norm=True, self_loops=True)
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    G = reference.build_normalized_adjacency(graph)
    streams = []
    for suffix, operator in ("0_forward", G), ("0_backward", G.T):
        B = graph.nodes @ params[f"injection_{suffix}"]["kernel"]
        B = B + params[f"control_{suffix}"]["bias"]
        streams.append(solve_cayley_equilibrium(params, suffix, model.reach, operator, B))
    streams.append(apply_linear(graph.nodes, params["own_0"]))
    gates = 3 * scipy.special.softmax(3 * params["gates_0"])
    expected = [
        gates[index] * apply_relu(apply_layer_norm(z, params[f"norm_0_{index}"]))
        for index, z in enumerate(streams)
    ]
    assert_allclose(apply_model(model, variables, graph).nodes, np.hstack(expected), atol=1e-3)


@pytest.mark.slow
def test_residual_model_matches_reference(rng):
    graph = reference.make_random_graph(rng, "directed", features=5)
    model = nn.MIGNN_Residual(hidden=3, layers=2, tol=1e-6)
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    A = reference.build_adjacency(graph, False)
    G = reference.build_normalized_adjacency(graph, False)
    h = apply_linear(graph.nodes, params["input"])
    states = []
    for index in range(2):
        B = h @ params[f"injection_{index}"]["kernel"]
        B = B + A @ h @ params[f"neighbours_{index}"]["kernel"]
        B = apply_layer_norm(B + params[f"control_{index}"]["bias"], params[f"norm_{index}"])
        z = solve_cayley_equilibrium(params, index, model.reach, G, B)
        h = h + apply_relu(apply_linear(np.hstack([z, h]), params[f"update_{index}"]))
        states.append(h)
    assert_allclose(apply_model(model, variables, graph).nodes, np.hstack(states), atol=1e-4)


@pytest.mark.parametrize("graph_type", ["undirected", "directed"])
@pytest.mark.slow
def test_eignn_matches_reference_and_uses_closed_form_only_if_undirected(rng, graph_type):
    graph = reference.make_random_graph(rng, graph_type, features=3)
    model = nn.EIGNN(encode=False, normalize=False, tol=2e-6)
    variables = init_perturbed_variables(model, graph, rng)
    F = variables["params"]["layer_0"]["weight"]["F"]
    W = 0.8 * F.T @ F / np.linalg.norm(F.T @ F)
    output, collections = model.apply(variables, graph, mutable="intermediates")
    G = reference.build_normalized_adjacency(graph)
    assert_allclose(
        output.nodes, reference.solve_equilibrium(G, W, graph.nodes, "identity"), atol=1e-4
    )
    report = nn.solve_reports(collections["intermediates"])["layer_0"]
    assert (report.steps == 1) == (graph_type == "undirected")


@pytest.mark.slow
def test_gind_matches_reference_equilibrium(graph, rng):
    model = nn.GIND(hidden=3, tol=1e-6)
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    eye = np.eye(8)
    scale = (2 * reference.build_adjacency(graph, True).sum(1)) ** -0.5
    D = np.sqrt(graph.edges)[:, None] * (eye[graph.receivers] - eye[graph.senders]) * scale
    h = apply_linear(graph.nodes, params["input"])
    K = params["layer_0"]["K"]
    B = h @ params["layer_0"]["injection"]["kernel"]
    z = np.zeros_like(h)
    for _ in range(500):
        z -= 0.2 * (z + D.T @ np.tanh(D @ (z @ K + B)) @ K.T)
    expected = apply_relu(h + scale[:, None] * z)
    assert_allclose(apply_model(model, variables, graph).nodes, expected, atol=1e-4)


def test_egnn_with_control_term_matches_reference(graph, rng):
    model = nn.EGNN(hidden=3, layers=3, floor=0.0, control="shared")
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    G = reference.build_normalized_adjacency(graph)
    P, _ = reference.compute_projector(graph)
    h = h0 = apply_relu(apply_linear(graph.nodes, params["input"]))
    layers = params["layers"]
    for W, b, gain in zip(
        layers["weight"], layers["floor"], layers["control"]["gain"], strict=True
    ):
        z = (0.8 * G @ h + 0.1 * h + 0.1 * h0) @ W
        h = np.maximum(z + gain * (P @ z), b)
    assert_allclose(apply_model(model, variables, graph).nodes, h, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "readout"),
    [
        (nn.MIGNN(layers=2, tol=1e-5, control="shared"), "sum"),
        (nn.MIGNN_Mon(tol=1e-5), "max"),
        (nn.MIGNN_Residual(layers=1, tol=1e-5), "mean"),
        (nn.GIND(tol=1e-5), "mean"),
        (nn.GCNII(layers=2, control="shared", batch_norm=True), "mean"),
        (nn.GIN(layers=2), "max"),
        (nn.GDC(keep=4), "sum"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@pytest.mark.slow
def test_prediction_is_independent_of_other_graphs_in_batch(model, readout, graph, rng):
    model = model.clone(out_features=2, hidden=4, readout=readout)
    other = reference.make_random_graph(rng, size=12, pairs=20, features=5)
    batch = jraph.pad_with_graphs(jraph.batch_np([other, graph]), 25, 70, 4)
    variables = init_perturbed_variables(model, graph, rng)
    batch_outputs = apply_model(model, variables, batch).globals
    assert np.isfinite(batch_outputs).all()
    assert_allclose(batch_outputs[1], apply_model(model, variables, graph).globals[0], atol=1e-4)


def test_pool_reduces_each_graph_and_returns_zeros_for_empty_graph(rng):
    graphs = mg.sparse.Partition.from_labels(np.array([0, 0, 2]), 3)
    x = rng.normal(size=(3, 2))
    for readout in "sum", "mean", "max":
        expected = [getattr(x[:2], readout)(0), [0, 0], x[2]]
        assert_allclose(nn.pool(jnp.asarray(x), graphs, readout), expected, atol=1e-6)


@pytest.mark.slow
def test_sparse_features_match_dense_gradients_without_densifying(rng):
    x = scipy.sparse.random_array((8, 777), density=0.05, rng=rng)
    graph = reference.make_random_graph(rng)
    sparse_graph = graph._replace(nodes=SparseMatrix.from_scipy(x))
    dense_graph = graph._replace(nodes=x.toarray())
    model = nn.MIGNN(2, hidden=4, tol=1e-6)
    variables = init_perturbed_variables(model, dense_graph, rng)
    structure = model.prepare(graph)

    @jax.jit
    @jax.grad
    def compute_gradients(variables, graph):
        return model.apply(variables, graph, structure, train=True, rngs=KEY).nodes.sum()

    sparse_gradients = jax.tree.leaves(compute_gradients(variables, sparse_graph))
    dense_gradients = jax.tree.leaves(compute_gradients(variables, dense_graph))
    for actual, expected in zip(sparse_gradients, dense_gradients, strict=True):
        assert_allclose(actual, expected, atol=1e-4)
    assert "8x777" not in compute_gradients.lower(variables, sparse_graph).as_text()


def test_dropout_is_unbiased_and_independent_across_entries_and_keys():
    first, second = (nn.dropout(jax.random.key(seed), jnp.ones((2000, 64)), 0.6) for seed in (0, 1))
    assert_array_equal(np.unique(first), [0, 2.5])
    assert abs(first.mean() - 1) < 0.015
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.012
    mask = np.asarray(first > 0)
    assert_allclose([mask.sum(1).var() / 64, mask.sum(0).var() / 2000], 0.24, rtol=0.4)


@pytest.mark.slow
def test_implicit_layer_rejects_operator_that_violates_well_posedness(graph, rng):
    G = mg.operators.normalized_adjacency(graph)
    B = np.ones((8, 2))
    with pytest.raises(ValueError, match="half_laplacian"):
        nn.ImplicitLayer(nn.Monotone()).init(KEY, G, B)
    with pytest.raises(ValueError, match="norm bound of G is 2"):
        nn.ImplicitLayer().init(KEY, 2 * G, B)
    with pytest.raises(ValueError, match="to_undirected"):
        nn.MIGNN_Mon().prepare(reference.make_random_graph(rng, "directed"))
    layer = nn.ImplicitLayer()
    variables = layer.init(KEY, G, B)
    apply_scaled = jax.jit(lambda factor: layer.apply(variables, factor * G, B))
    assert np.isfinite(apply_scaled(0.5)).all()
    assert np.isnan(apply_scaled(2.0)).all()


@pytest.mark.slow
def test_init_omits_probes_and_probe_gradients_report_each_adjoint_solve(graph):
    model = nn.MIGNN(2, hidden=3, layers=2)
    variables = jax.jit(model.init)(KEY, graph)
    assert list(variables) == ["params"]

    def compute_loss(probes):
        return model.apply(variables | {"probes": probes}, graph).nodes.sum()

    probes = nn.adjoint_probes(model, variables, graph)
    reports = nn.solve_reports(jax.jit(jax.grad(compute_loss))(probes))
    assert list(reports) == ["layer_0", "layer_1"]
    assert all(report.converged and report.steps > 1 for report in reports.values())


def test_smoothness_control_transfers_to_new_graph_only_if_shared(graph, rng):
    class UserModel(linen.Module):
        per_component: bool

        @linen.compact
        def __call__(self, graph):
            z = linen.Dense(3)(graph.nodes)
            return nn.SmoothnessControl(self.per_component)(graph, z)

    shared_model = UserModel(per_component=False)
    per_component_model = UserModel(per_component=True)
    other = reference.make_random_graph(rng, size=14, pairs=7, features=5)
    assert not shared_model.init_with_output(KEY, graph)[0].any()
    variables = jax.tree.map(lambda p: p + 1, shared_model.init(KEY, graph))
    term = jax.jit(shared_model.apply)(variables, other)
    assert term.any()
    assert_allclose(reference.compute_projector(other)[0] @ term, term, atol=1e-4)
    with pytest.raises(ValueError, match="train with per_component=False"):
        per_component_model.apply(per_component_model.init(KEY, graph), other)


@pytest.mark.parametrize("model_class", [nn.GCN, nn.GCNII, nn.EGNN])
def test_lowered_program_size_is_independent_of_depth(model_class, graph):
    def count_operations(layer_count):
        model = model_class(2, hidden=5, layers=layer_count, control="shared")
        structure = model.prepare(graph)
        variables = jax.eval_shape(model.init, KEY, graph, structure)

        def compute_loss(variables):
            return model.apply(variables, graph, structure, train=True, rngs=KEY).nodes.sum()

        return jax.jit(jax.grad(compute_loss)).lower(variables).as_text().count("stablehlo")

    assert count_operations(4) == count_operations(64)


@pytest.mark.parametrize(
    ("model", "state_count"),
    [(nn.GCN(2, layers=1), 0), (nn.GCN(2, layers=5), 4), (nn.GCNII(layers=3), 4), (nn.MIGNN(), 1)],
)
@pytest.mark.slow
def test_hidden_states_returns_one_state_per_hidden_layer(model, state_count, graph, rng):
    variables = init_perturbed_variables(model, graph, rng)
    states = nn.hidden_states(model, variables, graph)
    assert len(states) == state_count
    if model.out_features is None:
        assert_allclose(states[-1], apply_model(model, variables, graph).nodes, atol=1e-5)
        assert nn.diagnose(model, variables, graph).distance.shape == (state_count,)


def test_invalid_arguments_raise_value_error(graph):
    for call, message in [
        (lambda: nn.GCN(layers=0), "layers is 0"),
        (lambda: nn.GCN(dropout=1.0), "dropout is 1.0"),
        (lambda: nn.GCN(control="sct").init(KEY, graph), "control is 'sct'"),
        (lambda: nn.GCN().init(KEY, mg.from_edges([0], [1])), "at least one column"),
        (lambda: nn.MIGNN(reach="graph").init(KEY, graph), "reach='graph' is unresolved"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
