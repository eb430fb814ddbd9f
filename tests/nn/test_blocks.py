import jax
import numpy as np
import pytest
from flax import linen
from numpy.testing import assert_allclose

import migraph as mg
from migraph import nn
from tests.helpers import reference
from tests.helpers.communities import make_communities
from tests.helpers.models import (
    KEY,
    apply_model,
    init_perturbed_variables,
    solve_cayley_equilibrium,
)

SHORT_RANGE = nn.Equilibrium(nn.Injection(3, "none"), nn.ImplicitLayer(nn.Cayley(2.0), tol=1e-6))
REVERSED = SHORT_RANGE.clone(
    injection=nn.Injection(2, "none"),
    layer=nn.ImplicitLayer(nn.Cayley(9.0), solver=mg.solvers.Picard(), tol=1e-6),
    operator=nn.Reversed(nn.Adjacency(self_loops=False)),
)


@pytest.mark.slow
def test_stack_keeps_settings_and_parameters_separate_per_block(rng):
    graph = reference.make_random_graph(rng, "directed", features=5)
    model = nn.Stack(blocks=(SHORT_RANGE, REVERSED, SHORT_RANGE))
    variables = init_perturbed_variables(model, graph, rng)
    params = variables["params"]
    G = reference.build_normalized_adjacency(graph)
    reversed_G = reference.build_normalized_adjacency(graph, False).T
    h = graph.nodes
    for index, (reach, matrix) in enumerate([(2, G), (9, reversed_G), (2, G)]):
        B = h @ params[f"injection_{index}"]["kernel"]
        h = solve_cayley_equilibrium(params, index, reach, matrix, B)
    assert_allclose(apply_model(model, variables, graph).nodes, h, atol=1e-4)
    assert len(model.prepare(graph).views) == 2


def test_block_runs_as_submodule_of_flax_module(rng):
    class UserModel(linen.Module):
        @linen.compact
        def __call__(self, x, structure):
            return nn.Equilibrium(SHORT_RANGE.injection, SHORT_RANGE.layer, name="block")(
                x, structure
            )

    graph = reference.make_random_graph(rng, features=5)
    z, variables = jax.jit(UserModel().init_with_output)(
        KEY, graph.nodes, SHORT_RANGE.prepare(graph)
    )
    params = variables["params"]["block"]
    G = reference.build_normalized_adjacency(graph)
    B = graph.nodes @ np.asarray(params["injection_0"]["kernel"])
    assert_allclose(z, solve_cayley_equilibrium(params, 0, 2, G, B), atol=1e-4)
    with pytest.raises(ValueError, match="does not contain the view"):
        UserModel().init(KEY, graph.nodes, REVERSED.prepare(graph))


@pytest.mark.slow
def test_trained_stack_predicts_identically_after_save_and_load(tmp_path):
    model = nn.Stack(blocks=(nn.Gated((SHORT_RANGE, REVERSED, nn.Dense(2))),))
    settings = mg.training.Settings(epochs=2)
    predictor = mg.train(
        *make_communities(), "topic", model=model, settings=settings, verbose=False
    )
    predictor.save(tmp_path)
    expected = predictor.predict(*make_communities())
    assert mg.load_model(tmp_path).predict(*make_communities()).equals(expected)
