import jax
import jraph
import pytest
from numpy.testing import assert_allclose

from migraph import nn
from migraph.sharding import device_mesh
from migraph.solvers import Picard, SolveError
from migraph.training import inference
from tests.helpers import reference

IMPLICIT_MODEL = nn.MIGNN(2, hidden=4, readout="sum", solver=Picard())


def create_graphs_and_variables(model, graph_count, rng):
    sizes = rng.integers(6, 10, graph_count)
    graphs = [reference.make_random_graph(rng, size=size, pairs=size, features=3) for size in sizes]
    variables = jax.jit(model.init)(jax.random.key(0), graphs[0], model.prepare(graphs[0]))
    return jraph.batch_np(graphs), {"params": variables["params"]}


@pytest.mark.parametrize(
    ("model", "graph_count"),
    [(nn.GCN(2, hidden=4, readout="mean"), 3), (IMPLICIT_MODEL, 400)],
    ids=["idle devices", "several groups"],
)
def test_sharded_graph_outputs_match_single_device(model, graph_count, rng):
    graphs, variables = create_graphs_and_variables(model, graph_count, rng)
    expected = inference.compute_graph_outputs(model, variables, graphs)
    actual = inference.compute_graph_outputs(model, variables, graphs, device_mesh(3))
    assert actual.shape == (graph_count, 2)
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_sharded_inference_raises_on_failed_solve(rng):
    graphs, variables = create_graphs_and_variables(IMPLICIT_MODEL, 3, rng)
    with pytest.raises(SolveError, match="layer_0"):
        inference.compute_graph_outputs(
            IMPLICIT_MODEL.clone(max_steps=1), variables, graphs, device_mesh(2)
        )
