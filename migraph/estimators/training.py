"""Train a predictor, from a user's files or from prepared data."""

import logging
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import optax
from jax.sharding import Mesh

from migraph import nn
from migraph.estimators import defaults
from migraph.estimators.factory import create_predictor
from migraph.estimators.predictor import Predictor
from migraph.estimators.report import EvaluationReport, build_report, format_class_metrics
from migraph.io.graph_collection import is_graph_collection, read_collection
from migraph.io.label_arrays import read_labelled_graph
from migraph.io.link_labels import drop_non_links
from migraph.io.molecule_files import apply_default_smiles_column
from migraph.io.options import Options
from migraph.preprocessing.base import TrainingData
from migraph.preprocessing.graph_preprocessor import attach_labels, fit_graph_preprocessor
from migraph.preprocessing.node_preprocessor import fit_node_preprocessor
from migraph.sharding import device_mesh
from migraph.training import Fit, GraphTask, LinkTask, NodeTask, Settings, Task, TrainingError, fit
from migraph.utils.memory import translate_allocation_errors
from migraph.utils.messages import log_message
from migraph.utils.storage import FORMAT_VERSION

logger = logging.getLogger(__name__)


@translate_allocation_errors()
def train(
    graph: Any,
    nodes: Any = None,
    label: Any = None,
    *,
    graphs: Any = None,
    model: nn.GraphModel | None = None,
    settings: Settings | None = None,
    optimizer: optax.GradientTransformation | None = None,
    seed: int = 0,
    devices: Mesh | int | None = None,
    verbose: bool = True,
    **options: Any,
) -> Predictor:
    """Train a model on your own graph.

    Args:
        graph: an edge list, as a path or DataFrame; or a file in a graph format; or a networkx
            graph, SciPy adjacency, PyTorch Geometric `Data` or GraphsTuple. For many small
            graphs, a list, batch or data set of those, or with `smiles` a table of molecules.
        nodes: a node table, as a path or DataFrame, or a list of them to join by id.
            With an adjacency, it may be a feature matrix.
        label: the name of a node column or attribute, or a list of names. Or a NumPy array or
            Series with a label for each node, in which NaN and None mean unknown, as does −1 if 0
            is a class. The default is PyTorch Geometric's `y`. For links, an edge column that is 1
            for a link.
        graphs: the table with one row per graph, if the edge and node tables have a graph id.
        model: the network. The default is the `model` of `training.NodeTask`, `LinkTask` or
            `GraphTask`. An instance of the same class overrides only the fields that it was passed.
        settings: overrides, by the fields that it was passed, the task's default `settings`.
        optimizer: an optax optimizer that replaces the one that `settings` defines; see `fit`.
        seed: for the split, the initial weights and dropout.
        devices: a mesh or a device count to shard training and prediction over.
        verbose: print how the data was read, and the scores with those of simple baselines. The
            messages are also logged to the logger "migraph" at level INFO.
        options: any other field of `migraph.io.options.Options`, such as `task="link"`.

    >>> model = train("edges.csv", "nodes.csv", label="club")  # doctest: +SKIP
    >>> predictions = model.predict("edges.csv", "nodes.csv")  # doctest: +SKIP
    """
    input_options = apply_default_smiles_column(graph, Options(**options))
    task = _infer_task(graph, label, graphs, input_options)
    model = defaults.resolve_model(task, model)
    input_options = defaults.resolve_options(task, model, input_options)
    settings = defaults.resolve_settings(task, settings, input_options)
    training_data = read_training_data(graph, nodes, label, graphs, input_options, seed)
    log_message(logger, "\n".join(training_data.messages), verbose)

    mesh = None if devices is None else device_mesh(devices)
    result = train_predictor(
        training_data, model, settings, mesh, seed=seed, devices=mesh, optimizer=optimizer
    )
    if result.error is not None:
        raise result.error
    scores = result.predictor.scores
    summary = f"validation {scores['val']:.4g}, test {scores['test']:.4g}"
    log_message(logger, f"{training_data.data.metric}: {summary}", verbose)
    if verbose:  # The report trains a baseline model.
        for name, score in result.report.baseline_scores.items():
            log_message(logger, f"  against {score:.4g} for {name}", verbose)
        if result.report.class_metrics:
            log_message(logger, format_class_metrics(result.report.class_metrics), verbose)
    return result.predictor


def read_training_data(
    graph: Any,
    nodes: Any,
    label: Any,
    graphs: Any,
    options: Options,
    seed: int,
    format_version: int = FORMAT_VERSION,
) -> TrainingData:
    """Read the arguments of `train`, and fit a preprocessor under the rules of `format_version`."""
    options = apply_default_smiles_column(graph, options)
    task = _infer_task(graph, label, graphs, options)
    if task is GraphTask:
        collection = read_collection(graph, nodes, graphs, options)
        collection, options = attach_labels(collection, label, options)
        return TrainingData(
            *fit_graph_preprocessor(collection, options, seed, format_version), collection
        )
    network, options = read_labelled_graph(graph, nodes, label, options)
    if task is LinkTask and format_version >= 3:
        network = drop_non_links(network, options)
    return TrainingData(*fit_node_preprocessor(network, options, seed, format_version), network)


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train_predictor`. `predictor` and `report` are computed on first access.

    Attributes:
        fit: the trained network, or None if training failed in its first epoch.
        error: the reason why training stopped early, in which case `fit` is the best before it.
        seconds: the duration of the network's training.
        mesh: the devices that `predictor` uses.
    """

    training_data: TrainingData
    fit: Fit | None
    error: TrainingError | None
    seconds: float
    mesh: Mesh | None

    @property
    def predictor(self) -> Predictor:
        predictor, _ = self._predictor_and_test_outputs
        return predictor

    @cached_property
    def report(self) -> EvaluationReport:
        """The baselines and class metrics. It exists for a user's data, not for a benchmark set."""
        predictor, test_outputs = self._predictor_and_test_outputs
        assert test_outputs is not None
        return build_report(predictor, self.training_data.data, test_outputs)

    @cached_property
    def _predictor_and_test_outputs(self) -> tuple[Predictor, np.ndarray | None]:
        data, preprocessor, _, source = self.training_data
        assert self.fit is not None and preprocessor is not None
        predictor = create_predictor(self.fit, self.training_data, self.mesh)
        stage_classes = defaults.select_stages(data.level, preprocessor)
        if source is None and not stage_classes:
            return predictor, None
        return predictor.fit_stages(stage_classes, data, source)


def train_predictor(
    training_data: TrainingData,
    model: nn.GraphModel,
    settings: Settings,
    inference_mesh: Mesh | None,
    **fit_options: Any,
) -> TrainingResult:
    """Train `model` and its stages on prepared data. Both `train` and the runner call this.

    Args:
        training_data: with a fitted preprocessor and one split.
        model, settings: used as they are, without further defaults.
        inference_mesh: the devices that the stages are fitted on and the predictor uses.
        fit_options: keyword arguments of `fit`.
    """
    start_time = time.perf_counter()
    network_fit: Fit | None
    failure = None
    try:
        network_fit = fit(model, training_data.data, settings=settings, **fit_options)
    except TrainingError as error:
        network_fit = error.fit
        failure = error
    seconds = time.perf_counter() - start_time
    return TrainingResult(training_data, network_fit, failure, seconds, inference_mesh)


def _infer_task(graph: Any, label: Any, graphs: Any, options: Options) -> type[Task]:
    if graphs is not None or is_graph_collection(graph, label, options):
        return GraphTask
    return LinkTask if options.task == "link" else NodeTask
