"""Compare the explicit models and the graph readers with PyTorch Geometric."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph import nn
from tests.helpers import reference
from tests.helpers.models import apply_model, init_perturbed_variables

SKIP_REASON = "requires PyTorch Geometric: install the peers extra"
torch = pytest.importorskip("torch", reason=SKIP_REASON)
pyg = pytest.importorskip("torch_geometric", reason=SKIP_REASON)


def to_tensor(x):
    return torch.tensor(np.asarray(x), dtype=torch.float32)


@pytest.fixture
def graph(rng):
    return reference.make_random_graph(rng, features=5)


@pytest.fixture
def edge_index(graph):
    return to_edge_index(graph)


@pytest.fixture
def edge_weight(graph):
    return to_tensor(graph.edges)


def to_edge_index(graph):
    return torch.tensor(np.stack([graph.senders, graph.receivers])).long()


def apply_linear(x, params):
    return x @ to_tensor(params["kernel"]) + to_tensor(params.get("bias", 0))


def test_gcn_matches_pyg(graph, edge_index, edge_weight, rng):
    model = nn.GCN(3, hidden=4, layers=4, control="bias")
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    kernels = [
        params["input"]["kernel"],
        *params["layers"]["weight"]["kernel"],
        params["head"]["kernel"],
    ]
    biases = [
        params["input_control"]["bias"],
        *params["layers"]["control"]["bias"],
        params["head_control"]["bias"],
    ]
    h = to_tensor(graph.nodes)
    for kernel, bias in zip(kernels, biases, strict=True):
        layer = pyg.nn.GCNConv(*kernel.shape)
        layer.load_state_dict({"lin.weight": to_tensor(kernel.T), "bias": to_tensor(bias)})
        output = layer(h, edge_index, edge_weight)
        h = output.relu()
    assert_allclose(apply_model(model, variables, graph).nodes, output.detach(), atol=1e-5)


def test_gcnii_matches_pyg(graph, edge_index, edge_weight, rng):
    model = nn.GCNII(3, hidden=4, layers=5, alpha=0.2, theta=0.7)
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    h = h0 = apply_linear(to_tensor(graph.nodes), params["input"]).relu()
    for depth, weight in enumerate(params["layers"]["weight"], 1):
        layer = pyg.nn.GCN2Conv(4, 0.2, 0.7, depth)
        layer.load_state_dict({"weight1": to_tensor(weight)})
        h = layer(h, h0, edge_index, edge_weight).relu()
    expected = apply_linear(h, params["head"]).detach()
    assert_allclose(apply_model(model, variables, graph).nodes, expected, atol=1e-5)


def test_appnp_matches_pyg(graph, edge_index, edge_weight, rng):
    model = nn.APPNP(3, hidden=4)
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    h = apply_linear(to_tensor(graph.nodes), params["layer_0"]).relu()
    expected = pyg.nn.APPNP(10, 0.1)(apply_linear(h, params["head"]), edge_index, edge_weight)
    assert_allclose(apply_model(model, variables, graph).nodes, expected, atol=1e-5)


def test_gin_matches_pyg(graph, edge_index, rng):
    model = nn.GIN(hidden=4, layers=1)
    graph = graph._replace(edges=None)
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]

    def apply_mlp(x):
        scale = to_tensor(params["norm_0"]["scale"])
        bias = to_tensor(params["norm_0"]["bias"])
        h = apply_linear(x, params["inner_0"])
        h = torch.nn.functional.layer_norm(h, [4], scale, bias, 1e-6)
        return apply_linear(h.relu(), params["outer_0"]).relu()

    expected = pyg.nn.GINConv(apply_mlp)(to_tensor(graph.nodes), edge_index)
    assert_allclose(apply_model(model, variables, graph).nodes, expected, atol=1e-4)


def test_sparsified_pagerank_matches_pyg_gdc_transform(rng):
    graph = reference.make_random_graph(rng, size=20, pairs=50)
    transform = pyg.transforms.GDC(
        diffusion_kwargs={"method": "ppr", "alpha": 0.05},
        sparsification_kwargs={"method": "topk", "k": 5, "dim": 0},
    )
    data = transform(
        pyg.data.Data(
            edge_index=to_edge_index(graph), edge_attr=to_tensor(graph.edges), num_nodes=20
        )
    )
    expected = pyg.utils.to_dense_adj(data.edge_index, edge_attr=data.edge_attr)[0]
    actual = mg.operators.sparsified_pagerank(graph, 0.05, 5).to_scipy().toarray()
    assert_allclose(actual, expected, atol=1e-4)


def test_from_pyg_preserves_weights_batches_and_sparse_features(graph, edge_index, edge_weight):
    data = pyg.data.Data(to_tensor(graph.nodes), edge_index, edge_weight=edge_weight)
    jax.tree.map(assert_allclose, mg.from_pyg(data), graph._replace(nodes=data.x.numpy()))
    batch = mg.from_pyg(pyg.data.Batch.from_data_list([data, data]))
    assert (batch.n_node.tolist(), batch.n_edge.tolist()) == ([8, 8], [22, 22])
    dense = data.x
    data.x = dense.to_sparse()
    assert_array_equal(mg.from_pyg(data).nodes.to_scipy().toarray(), dense)


@pytest.mark.filterwarnings("ignore::Warning")  # The pickles use deprecated NumPy and SciPy paths.
@pytest.mark.parametrize("name", ["Cora", "CiteSeer"])
def test_planetoid_reader_matches_pyg(real_data, name):
    expected = pyg.io.read_planetoid_data(str(real_data / name / "raw"), name)
    actual = mg.datasets.load(name, real_data)
    assert_array_equal(actual.graph.nodes.to_scipy().toarray(), expected.x)
    assert_array_equal(np.maximum(actual.labels, 0), expected.y)
    assert (mg.graphs.to_scipy(actual.graph) != mg.graphs.to_scipy(mg.from_pyg(expected))).nnz == 0
    for subset, indices in actual.splits[0]._asdict().items():
        assert_array_equal(indices, np.flatnonzero(expected[f"{subset}_mask"]))
