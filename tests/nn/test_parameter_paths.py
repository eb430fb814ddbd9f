"""Parameter paths are stored in model files and seed the initializers, so they must not change."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import migraph as mg
from migraph import nn

EXPECTED_SHAPES_PATH = Path(__file__).with_name("parameter_shapes.json")

EQUILIBRIUM = nn.Equilibrium(nn.Injection(2))
MODELS = {
    "APPNP": nn.APPNP(),
    "CIN": nn.CIN(layers=1),
    "DCNN": nn.DCNN(),
    "DGCNN": nn.DGCNN(layers=1),
    "EGNN": nn.EGNN(layers=2, control="shared", batch_norm=True),
    "EIGNN": nn.EIGNN(),
    "FDGNN": nn.FDGNN(layers=1),
    "GCN": nn.GCN(layers=4, control="bias"),
    "GCNII": nn.GCNII(layers=2, control="component"),
    "GDC": nn.GDC(keep=2),
    "GeomGCN": nn.GeomGCN(),
    "GIN": nn.GIN(layers=1, readout="sum"),
    "GIND": nn.GIND(control="bias"),
    "GSN": nn.GSN(layers=1),
    "IGNN": nn.IGNN(),
    "MIGNN": nn.MIGNN(control="shared"),
    "MIGNN_Deep": nn.MIGNN_Deep(ramps=(0,), learned_weights=True),
    "MIGNN_Gated": nn.MIGNN_Gated(direction="both", layer_norm=True, learned_weights=True),
    "MIGNN_Mon": nn.MIGNN_Mon(),
    "MIGNN_NKDP": nn.MIGNN_NKDP(),
    "MIGNN_Residual": nn.MIGNN_Residual(layers=1),
    "MIGNN_Residual-edge_features": nn.MIGNN_Residual(layers=1, edge_features=True),
    "MLP": nn.MLP(),
    "PublishedEIGNN": nn.PublishedEIGNN(),
    "PublishedGIN": nn.PublishedGIN(layers=1, readout="sum"),
    "PublishedGIND": nn.PublishedGIND(),
    "SIN": nn.SIN(layers=1),
    "Stack": nn.Stack(blocks=(nn.Gated((EQUILIBRIUM, nn.Dense(3))),)),
}
# `Adaptive` only selects another model, and the others are base classes.
ABSTRACT_MODELS = {nn.GraphModel, nn.DeepModel, nn.ImplicitModel, nn.Adaptive}


def compute_parameter_shapes(model):
    """Return the shape of each parameter by path, without compiling the model."""
    graph = mg.to_undirected(mg.from_edges([0, 1, 2, 2], [1, 2, 0, 3], nodes=np.ones((4, 3))))
    graph = graph._replace(edges={"features": np.ones((len(graph.senders), 2))})
    model = model.clone(out_features=2, hidden=5)
    structure = model.prepare(graph)
    variables = jax.eval_shape(lambda: model.init(jax.random.key(0), graph, structure))
    params = flatten_dict(variables["params"], sep="/")
    return {path: list(param.shape) for path, param in params.items()}


@pytest.mark.parametrize("name", MODELS)
def test_parameter_paths_and_shapes_match_stored_models(name):
    expected_shapes = json.loads(EXPECTED_SHAPES_PATH.read_text())
    assert compute_parameter_shapes(MODELS[name]) == expected_shapes[name]


def test_every_exported_model_class_is_covered():
    exports = [getattr(nn, name) for name in nn.__all__]
    model_classes = {
        export
        for export in exports
        if isinstance(export, type) and issubclass(export, nn.GraphModel)
    }
    assert model_classes - ABSTRACT_MODELS == {type(model) for model in MODELS.values()}
