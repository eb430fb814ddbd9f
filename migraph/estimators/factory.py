"""Create the predictor of a task from a fit or from a file."""

from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from migraph.datasets.dataset import Level
from migraph.estimators import defaults  # noqa: F401  Registers the stage classes for loading.
from migraph.estimators.graph_predictor import GraphPredictor
from migraph.estimators.link_predictor import LinkPredictor
from migraph.estimators.node_predictor import NodePredictor
from migraph.estimators.persistence import read_model
from migraph.estimators.predictor import Predictor
from migraph.graphs.accessors import get_edge_features
from migraph.preprocessing.base import TrainingData
from migraph.training import Fit

PREDICTOR_CLASSES: dict[Level, type[Predictor]] = {
    "node": NodePredictor,
    "pair": LinkPredictor,
    "graph": GraphPredictor,
}


def create_predictor(fit: Fit, training_data: TrainingData, mesh: Mesh | None = None) -> Predictor:
    """Return a predictor without stages for the network that `fit` trained on `training_data`."""
    data, preprocessor, _, source = training_data
    item_keys = None
    if preprocessor is not None:
        item_keys = preprocessor.compute_item_keys(source)
        preprocessor = preprocessor.prepare_for_inference()
    edge_matrix = get_edge_features(data.graph)
    return PREDICTOR_CLASSES[data.level](
        model=fit.model,
        variables=fit.variables,
        input_width=data.graph.nodes.shape[1] + data.label_inputs,
        edge_input_width=0 if np.ndim(edge_matrix) < 2 else np.shape(edge_matrix)[1],
        scores={"val": fit.best.val_score, "test": fit.best.test_score},
        preprocessor=preprocessor,
        split=None if data.level == "pair" else data.splits[0],
        item_keys=item_keys,
        mesh=mesh,
    )


def load_model(path: str | Path) -> Predictor:
    """Load a model that `Predictor.save` or a run wrote. No code from the file is executed.

    Args:
        path: a run's output directory, or a model's npz file.

    >>> predictions = load_model("clubs").predict("edges.csv", "nodes.csv")  # doctest: +SKIP
    """
    state, level = read_model(path)
    return PREDICTOR_CLASSES[level](**vars(state))
