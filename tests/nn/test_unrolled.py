"""Compare the published variants of EIGNN and GIND with dense float64 NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from migraph import nn
from tests.helpers import reference
from tests.helpers.models import apply_linear, apply_model, init_perturbed_variables


@pytest.mark.parametrize("graph_type", ["undirected", "directed"])
def test_published_eignn_matches_linear_head_on_equilibrium(rng, graph_type):
    graph = reference.make_random_graph(rng, graph_type, features=3)
    model = nn.PublishedEIGNN(2)
    variables = init_perturbed_variables(model, graph, rng)
    F = variables["params"]["F"]
    B = variables["params"]["B"]
    W = 0.8 * F.T @ F / np.linalg.norm(F.T @ F)
    Z = reference.solve_equilibrium(
        reference.build_normalized_adjacency(graph), W, graph.nodes, "identity"
    )
    assert_allclose(apply_model(model, variables, graph).nodes, Z @ B, atol=2e-3)


def test_published_gind_matches_damped_reference_iteration(rng):
    graph = reference.make_random_graph(rng, features=5)
    model = nn.PublishedGIND(hidden=3, alpha=0.05, steps=5, traced=2, smoothing=0.4, pace=0.5)
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    eye = np.eye(8)
    s = (2 * reference.build_adjacency(graph, True).sum(1))[:, None] ** -0.5
    D = np.sqrt(graph.edges)[:, None] * (eye[graph.receivers] - eye[graph.senders]) * s.T
    h = apply_linear(graph.nodes, params["input"])
    K = params["K"] + params["K_change"] / 2
    z = np.zeros_like(h)
    for _ in range(5):
        z -= 0.4 * 2 * D.T @ D @ z / 8
        flux = np.tanh(D @ (z + h / s) @ K)
        z += 0.05 * (-D.T @ (flux / flux.std() * (1 + params["gain_change"] / 2)) @ K.T - z)
    assert_allclose(apply_model(model, variables, graph).nodes, h + s * z, atol=1e-4)


def test_published_gind_gradient_reaches_weight_offset_only(rng):
    graph = reference.make_random_graph(rng, features=5)
    model = nn.PublishedGIND(hidden=3, steps=4)

    def compute_loss(variables):
        return (apply_model(model, variables, graph).nodes ** 2).sum()

    variables = init_perturbed_variables(model, graph, rng)
    gradients = jax.jit(jax.grad(compute_loss))(variables)["params"]
    assert not gradients["K"].any()
    assert gradients["K_change"].any()
