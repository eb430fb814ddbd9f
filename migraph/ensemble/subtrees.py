"""A linear model on Weisfeiler–Lehman subtree features, to combine with a graph-level network.

It represents exact substructures, which a narrow network only approximates. Its features are those
of the optimal assignment kernel of Kriege, Giscard and Wilson (2016): "contains this subtree at
least k times".
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np
import scipy.optimize
import scipy.sparse
from jraph import GraphsTuple

from migraph.datasets import Dataset
from migraph.ensemble.stage import FitContext, Predictions, Stage
from migraph.graphs import take_graphs
from migraph.graphs.accessors import get_edge_features
from migraph.graphs.colour_refinement import hash_uint64, refine_colours
from migraph.training.tasks import Task
from migraph.utils.arrays import compute_group_means
from migraph.utils.serialization import register_stored_class

REFINEMENT_ROUNDS = 3
L2_PENALTIES = 1.0, 0.3, 0.1, 0.03, 0.01
MAX_WEIGHT_COUNT = 2 * 10**6


class _Occurrences(NamedTuple):
    """The subtrees of a batch, with one entry per node and refinement round.

    Attributes:
        codes: identify the colour together with its occurrence count within the graph.
    """

    nodes: np.ndarray
    colours: np.ndarray
    codes: np.ndarray


@register_stored_class("Subtrees", node_thresholds="node_cuts", edge_thresholds="edge_cuts")
@dataclass(frozen=True, eq=False)
class SubtreeModel(Stage[GraphsTuple]):
    """Adds the outputs of a linear model on subtree features as a base prediction.

    Attributes:
        node_thresholds, edge_thresholds: the midpoint of each two-valued feature. Other features
            have an infinite threshold, and do not affect the colours.
        codes: sorted, one for each subtree and occurrence count.
        weights: a row for each code, followed by the bias.
    """

    name = "subtrees"

    node_thresholds: np.ndarray
    edge_thresholds: np.ndarray
    codes: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls.from_dataset(context.data)

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        """Fit on the training graphs, with the L2 penalty that minimises the validation loss."""
        task = Task.of(data)
        split = data.splits[0]
        train_graphs = take_graphs(data.graph, split.train)
        node_thresholds = _compute_thresholds(train_graphs.nodes)
        edge_thresholds = _compute_thresholds(_get_edge_matrix(train_graphs))
        occurrences = _find_occurrences(train_graphs, node_thresholds, edge_thresholds)
        codes, counts = np.unique(occurrences.codes, return_counts=True)
        most_frequent = np.argsort(-counts, kind="stable")[: MAX_WEIGHT_COUNT // data.num_outputs]
        codes = codes[np.sort(most_frequent[counts[most_frequent] > 1])]
        weights = np.zeros((len(codes) + 1, data.num_outputs))
        model = cls(node_thresholds, edge_thresholds, codes, weights)

        train_features = model.compute_features(train_graphs)
        val_features = model.compute_features(take_graphs(data.graph, split.val))
        best_loss = np.inf
        for penalty in L2_PENALTIES:
            weights = _fit_weights(task, train_features, data.labels[split.train], penalty, weights)
            loss, _ = _compute_loss_and_gradient(
                task, val_features @ weights, data.labels[split.val]
            )
            if loss >= best_loss:
                break
            model = replace(model, weights=weights.astype(np.float32))
            best_loss = loss
        return model

    def predict(self, predictions: Predictions, graphs: GraphsTuple) -> Predictions:
        return predictions.add_base_predictions([self.compute_features(graphs) @ self.weights])

    def compute_features(self, graphs: GraphsTuple) -> scipy.sparse.csr_array:
        """Return the normalized subtree indicators of each of `graphs`, and a bias column."""
        graph_count = len(graphs.n_node)
        occurrences = _find_occurrences(graphs, self.node_thresholds, self.edge_thresholds)
        rows = _get_graph_indices(graphs)[occurrences.nodes]
        indicators = self._build_indicators(graphs, occurrences, rows)
        indicators.resize(graph_count, len(self.codes))
        return scipy.sparse.hstack([indicators, np.ones((graph_count, 1), np.float32)], "csr")

    def compute_node_contributions(self, graphs: GraphsTuple) -> np.ndarray:
        """Return each node's term in its graph's outputs, averaged among nodes of one colour."""
        occurrences = _find_occurrences(graphs, self.node_thresholds, self.edge_thresholds)
        rows = np.arange(len(occurrences.codes))
        contributions = self._build_indicators(graphs, occurrences, rows) @ self.weights[:-1]
        graph_indices = _get_graph_indices(graphs)[occurrences.nodes].astype(np.uint64)
        keys = np.c_[graph_indices, occurrences.colours]
        groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        contributions = compute_group_means(contributions, groups, int(groups.max()) + 1)[groups]
        node_means = compute_group_means(contributions, occurrences.nodes, len(graphs.nodes))
        return (REFINEMENT_ROUNDS + 1) * node_means

    def _build_indicators(
        self, graphs: GraphsTuple, occurrences: _Occurrences, rows: np.ndarray
    ) -> scipy.sparse.csr_array:
        """Return a column per code, with each occurrence's normalised value in its row."""
        is_in_vocabulary = np.isin(occurrences.codes, self.codes)
        graph_indices = _get_graph_indices(graphs)[occurrences.nodes[is_in_vocabulary]]
        values = np.float32(((REFINEMENT_ROUNDS + 1) * graphs.n_node[graph_indices]) ** -0.5)
        columns = np.searchsorted(self.codes, occurrences.codes[is_in_vocabulary])
        shape = rows.max(initial=0) + 1, len(self.codes)
        return scipy.sparse.csr_array((values, (rows[is_in_vocabulary], columns)), shape)


def _get_graph_indices(graphs: GraphsTuple) -> np.ndarray:
    return np.repeat(np.arange(len(graphs.n_node)), graphs.n_node)


def _get_edge_matrix(graphs: GraphsTuple) -> np.ndarray:
    matrix = get_edge_features(graphs)
    return np.zeros((len(graphs.senders), 0)) if matrix is None else matrix


def _compute_thresholds(features: np.ndarray) -> np.ndarray:
    if not len(features):
        return np.full(features.shape[1], np.inf)
    minima, maxima = features.min(0), features.max(0)
    is_two_valued = ((features == minima) | (features == maxima)).all(0)
    return np.where(is_two_valued, (minima + maxima) / 2, np.inf)


def _compute_initial_colours(features: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    colours = np.zeros(len(features), np.uint64)
    for column, column_hash in enumerate(hash_uint64(np.arange(len(thresholds)))):
        colours[features[:, column] > thresholds[column]] += column_hash
    return colours


def _find_occurrences(
    graphs: GraphsTuple, node_thresholds: np.ndarray, edge_thresholds: np.ndarray
) -> _Occurrences:
    node_colours = _compute_initial_colours(graphs.nodes, node_thresholds)
    edge_colours = _compute_initial_colours(_get_edge_matrix(graphs), edge_thresholds)
    graph_indices = _get_graph_indices(graphs)
    is_new_graph = graph_indices[1:] != graph_indices[:-1]
    rounds = []
    for colours in refine_colours(graphs, node_colours, edge_colours, REFINEMENT_ROUNDS):
        nodes = np.lexsort((colours, graph_indices))
        colours = colours[nodes]
        is_group_start = np.r_[True, (colours[1:] != colours[:-1]) | is_new_graph]
        group_starts = np.flatnonzero(is_group_start)[is_group_start.cumsum() - 1]
        ranks = np.arange(len(nodes)) - group_starts
        rounds.append(_Occurrences(nodes, colours, colours + ranks.astype(np.uint64)))
    return _Occurrences(*(np.concatenate(arrays) for arrays in zip(*rounds, strict=True)))


def _fit_weights(
    task: Task,
    features: scipy.sparse.csr_array,
    labels: np.ndarray,
    penalty: float,
    initial_weights: np.ndarray,
) -> np.ndarray:
    shape = initial_weights.shape

    def compute_objective(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat_weights.reshape(shape).astype(np.float32)
        loss, output_gradient = _compute_loss_and_gradient(task, features @ weights, labels)
        weight_decay = penalty * weights / shape[1]
        gradient = features.T @ np.asarray(output_gradient) + 2 * weight_decay
        return float(loss) + float((weight_decay * weights).sum()), gradient.ravel().astype(float)

    result = scipy.optimize.minimize(
        compute_objective,
        initial_weights.ravel(),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": 100, "maxcor": 5, "ftol": 1e-5},
    )
    return result.x.reshape(shape)


@partial(jax.jit, static_argnums=0)
@partial(jax.value_and_grad, argnums=1)
def _compute_loss_and_gradient(task: Task, outputs: jax.Array, labels: jax.Array) -> jax.Array:
    return task.compute_losses(outputs, labels).sum()
