import jax
import jraph
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import migraph as mg
from migraph import nn
from migraph.datasets import Dataset, random_split
from migraph.nn.batch_norm import BatchNorm, assign_running_statistics, get_running_statistics
from migraph.training import Settings, fit
from tests.helpers.models import apply_linear, sample_variables

ROW_COUNT = 8
WIDTH = 3


@pytest.fixture
def params(rng):
    return {name: rng.uniform(0.5, 2, WIDTH) for name in ("mean", "spread", "scale", "bias")}


def normalize_columns(h, mean, variance, params):
    return (h - mean) / np.sqrt(variance + 1e-5) * params["scale"] + params["bias"]


@jax.jit
def apply_in_training_mode(params, h, mask):
    """Return the output of `BatchNorm`, and `params` with the updated running statistics."""
    output, collections = BatchNorm().apply(
        {"params": params}, h, mask, train=True, mutable="intermediates"
    )
    return output, assign_running_statistics(
        params, get_running_statistics(collections["intermediates"])
    )


def test_inference_uses_running_statistics(params, rng):
    h = rng.normal(size=(ROW_COUNT, WIDTH))
    actual = BatchNorm().apply({"params": params}, h, np.ones(ROW_COUNT, bool), train=False)
    expected = normalize_columns(h, params["mean"], params["spread"] ** 2, params)
    assert_allclose(actual, expected, atol=1e-5)


# In float32, E[h²] − E[h]² has no correct digit at the larger offset.
@pytest.mark.parametrize(("offset", "atol"), [(0, 1e-5), (1e4, 1e-2)])
def test_training_matches_float64_statistics_of_unmasked_rows(params, rng, offset, atol):
    mask = np.arange(ROW_COUNT) < 5
    h = rng.normal(offset, 1, (ROW_COUNT, WIDTH)).astype(np.float32)
    h[~mask] = 1e6
    output, updated_params = apply_in_training_mode(params, h, mask)
    rows = h[mask].astype(np.float64)
    mean = rows.mean(0)
    variance = rows.var(0)
    assert_allclose(output[:5], normalize_columns(rows, mean, variance, params), atol=atol)
    assert_allclose(updated_params["mean"], 0.9 * params["mean"] + 0.1 * mean, rtol=1e-5)
    expected_variance = 0.9 * params["spread"] ** 2 + 0.1 * variance
    assert_allclose(updated_params["spread"] ** 2, expected_variance, rtol=1e-5)


@pytest.mark.parametrize("unmasked_count", [0, 1])
def test_fewer_than_two_rows_use_running_statistics_and_give_finite_gradients(
    params, rng, unmasked_count
):
    h = rng.normal(size=(ROW_COUNT, WIDTH))
    mask = np.arange(ROW_COUNT) < unmasked_count
    output, updated_params = apply_in_training_mode(params, h, mask)
    expected = normalize_columns(h, params["mean"], params["spread"] ** 2, params)
    assert_allclose(output, expected, atol=1e-5)
    for name, value in params.items():
        assert_allclose(updated_params[name], value, rtol=1e-6)

    def compute_loss(params, h):
        output, _ = apply_in_training_mode(params, h, mask)
        return output.sum()

    gradients = jax.jit(jax.grad(compute_loss, argnums=(0, 1)))(params, h)
    assert all(np.isfinite(gradient).all() for gradient in jax.tree.leaves(gradients))


def test_running_statistics_are_averaged_over_devices():
    params = {"norm": {"mean": np.zeros(2), "scale": np.ones(2)}}
    updated_params = assign_running_statistics(
        params, {("norm", "mean"): np.array([[1.0, 2.0], [3.0, 6.0]])}
    )
    assert_array_equal(updated_params["norm"]["mean"], [2, 4])
    assert_array_equal(updated_params["norm"]["scale"], [1, 1])


def test_fit_excludes_padding_from_running_statistics(rng):
    sizes = [3, 9] * 20
    graphs = [mg.from_edges([], [], nodes=rng.normal(5, 2, size=(size, 1))) for size in sizes]
    split = random_split(40, 0.8, 0.1)
    data = Dataset("edgeless", jraph.batch_np(graphs), np.arange(40) % 2, (split,), "graph")
    history = []
    fit(
        nn.PublishedGIN(hidden=1, layers=1),
        data,
        settings=Settings(40, 40, learning_rate=0.0, batch_size=40),
        on_epoch=lambda _, params: history.append(params),
    )
    params = history[-1]
    h = apply_linear(mg.graphs.take_graphs(data.graph, split.train).nodes, params["linear_0_0"])
    norm = params["norm_0_0"]
    assert_allclose([norm["mean"], norm["spread"]], [h.mean(0), h.std(0)], rtol=0.05)


@pytest.mark.parametrize("edge_index", [([0, 1], [1, 2]), ([0, 1, 2], [1, 2, 0])])
@pytest.mark.slow
def test_sin_does_not_update_ring_statistics_for_at_most_one_triangle(edge_index, rng):
    graph = mg.to_undirected(mg.from_edges(*edge_index, nodes=rng.normal(size=(3, 2))))
    model = nn.SIN(hidden=4, layers=6, dropout=0.0)
    structure = model.prepare(graph)
    variables = sample_variables(model, graph, structure, rng)

    @jax.jit
    def apply_with_intermediates(variables):
        return model.apply(variables, graph, structure, train=True, mutable="intermediates")

    output, collections = apply_with_intermediates(variables)
    assert np.isfinite(output.nodes).all()
    updated_std = get_running_statistics(collections["intermediates"])["norm_0_2_both_0", "spread"]
    assert_allclose(updated_std, abs(variables["params"]["norm_0_2_both_0"]["spread"]), rtol=1e-5)
