"""Gradient × input attribution of one prediction, for all inputs in one backward pass."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from migraph import nn
from migraph.graphs import Edges, weighted_edges
from migraph.graphs.accessors import get_edge_features
from migraph.nn.edges import fold_learned_weights
from migraph.operators.adjacency import SparseOperator
from migraph.solvers import SolveError
from migraph.sparse import SparseMatrix
from migraph.training.inference import pad_edges_to_bucket
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree

# Maps (model output, input graph, observed labels, extra arguments) to a scalar.
type ScoreFunction = Callable[[GraphsTuple, GraphsTuple, AnyArray, PyTree], jax.Array]


class Attribution(NamedTuple):
    """The first-order decrease of the score when each input is removed or set to its baseline.

    Attributes:
        features: the attributions of node features, as a sparse nodes × columns matrix.
        edge_features: the attributions of the model's edge features, as a dense matrix.
        labels: the attribution of each node's observed label, relative to the mean label.
        endpoints: the two node indices of each distinct edge. An undirected edge is listed once.
        edges: the attribution of each of those edges.
        is_measured: a mask of the edges whose attribution was measured by edge removal.
    """

    features: scipy.sparse.csr_array
    edge_features: np.ndarray
    labels: np.ndarray
    endpoints: np.ndarray
    edges: np.ndarray
    is_measured: np.ndarray


class _DifferentiableInputs(NamedTuple):
    """The inputs that the score is differentiated with respect to.

    Attributes:
        node_values: the dense node features, or the stored values of sparse ones.
        weight_factors: a multiplier of each edge weight, applied before operator normalization.
        entry_factors: a multiplier of each edge's operator entry, applied after normalization.
    """

    node_values: AnyArray
    edge_features: PyTree
    labels: AnyArray
    weight_factors: AnyArray
    entry_factors: AnyArray


def compute_attribution(
    model: nn.GraphModel,
    variables: PyTree,
    graph: GraphsTuple,
    directed: bool,
    score: ScoreFunction,
    *,
    baseline: np.ndarray | float = 0.0,
    labels: np.ndarray | None = None,
    mean_label: np.ndarray | float = 0.0,
    score_args: PyTree = None,
) -> Attribution:
    """Return the gradient × input attribution of `score` to the inputs of `model`.

    Dense node features are compared with `baseline`, and sparse ones with 0. `score_args` is
    passed to `score`, which is a static argument and must compare by value to avoid recompilation.
    The last column of `labels` is the mask of observed labels.
    """
    edges = weighted_edges(graph)
    padded_graph = pad_edges_to_bucket(model, graph)
    x = graph.nodes
    labels = np.zeros((edges.num_nodes, 1), np.float32) if labels is None else labels
    unit_factors = np.ones(len(padded_graph.senders), np.float32)
    inputs = _DifferentiableInputs(
        node_values=x.by_row.values if isinstance(x, SparseMatrix) else x,
        edge_features=get_edge_features(padded_graph),
        labels=labels,
        weight_factors=unit_factors,
        entry_factors=unit_factors,
    )
    gradients = jax.device_get(
        _compute_gradients(model, score, inputs, variables, padded_graph, score_args)
    )
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients)):
        raise SolveError(
            "Cannot explain this prediction: its gradient is not finite, because a solve failed."
        )

    if isinstance(x, SparseMatrix):
        csr = jax.device_get(x.by_row)
        entries = gradients.node_values * csr.values, (csr.rows, csr.columns)
        feature_attributions = scipy.sparse.csr_array(entries, x.shape)
    else:
        deviations = np.asarray(x) - baseline
        feature_attributions = scipy.sparse.csr_array(gradients.node_values * deviations)
    label_deviations = labels[:, :-1] - mean_label * labels[:, -1:]
    endpoints, edge_attributions = _attribute_edges(edges, gradients, directed)
    return Attribution(
        feature_attributions,
        _attribute_edge_features(graph, gradients),
        (gradients.labels[:, :-1] * label_deviations).sum(1),
        endpoints,
        edge_attributions,
        is_measured=np.zeros(len(endpoints), bool),
    )


def _attribute_edge_features(graph: GraphsTuple, gradients: _DifferentiableInputs) -> np.ndarray:
    features = get_edge_features(graph)
    edge_count = len(graph.senders)
    if features is None or not edge_count:
        return np.zeros((edge_count, 0 if features is None else features.shape[1]))
    return gradients.edge_features[:edge_count] * (features - features.mean(0))


def _attribute_edges(
    edges: Edges, gradients: _DifferentiableInputs, directed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the endpoints of the distinct edges, and the summed attribution of each."""
    # Normalization cancels a fraction of a change in an edge's weight: all of it, if the nodes have
    # no other edge. Removing the edge has no such cancellation, so that fraction is added back.
    degrees = edges.in_degrees()[edges.receivers], edges.out_degrees()[edges.senders]
    cancelled_fractions = sum(edges.weights / np.maximum(2 * degree, 1e-30) for degree in degrees)
    edge_count = len(edges.senders)
    attributions = (
        gradients.weight_factors[:edge_count]
        + cancelled_fractions * gradients.entry_factors[:edge_count]
    )
    pairs = np.stack([edges.senders, edges.receivers], 1)
    endpoints, pair_indices = np.unique(
        pairs if directed else np.sort(pairs), axis=0, return_inverse=True
    )
    return endpoints, np.bincount(pair_indices.ravel(), attributions, len(endpoints))


@partial(jax.jit, static_argnames=("model", "score"))
def _compute_gradients(
    model: nn.GraphModel,
    score: ScoreFunction,
    inputs: _DifferentiableInputs,
    variables: PyTree,
    graph: GraphsTuple,
    score_args: PyTree,
) -> _DifferentiableInputs:
    def compute_score(inputs: _DifferentiableInputs) -> jax.Array:
        input_graph = _substitute_inputs(graph, inputs)
        fixed_model, weighted_graph = fold_learned_weights(model, variables, input_graph)
        structure = fixed_model.prepare(weighted_graph)
        operators = tuple(
            _scale_entries(item, inputs.entry_factors) for item in structure.view_values
        )
        output = fixed_model.apply(
            variables, weighted_graph, structure.replace(view_values=operators)
        )
        value = score(output, input_graph, inputs.labels, score_args)
        # Propagate NaN to the gradient, which could otherwise be 0 after a failed solve.
        return value * jnp.where(jnp.isnan(value), jnp.nan, 1)

    return jax.grad(compute_score)(inputs)


def _substitute_inputs(graph: GraphsTuple, inputs: _DifferentiableInputs) -> GraphsTuple:
    edges = {"weight": inputs.weight_factors * weighted_edges(graph).weights}
    if inputs.edge_features is not None:
        edges["features"] = inputs.edge_features
    nodes: AnyArray | SparseMatrix = inputs.node_values
    if isinstance(graph.nodes, SparseMatrix):
        nodes = graph.nodes.replace(by_row=graph.nodes.by_row._replace(values=inputs.node_values))
    return graph._replace(nodes=nodes, edges=edges)


def _scale_entries(operator: PyTree, factors: AnyArray) -> PyTree:
    """Multiply each edge's entry in a sparse `operator` by its factor. Skip other operators."""
    if not isinstance(operator, SparseOperator) or operator.pattern is None:
        return operator
    by_row, by_column = operator.matrix.by_row, operator.matrix.by_column
    factors = jnp.pad(factors, (0, len(by_row.values) - len(factors)), constant_values=1)
    row_factors, column_factors = operator.pattern.fill_values(factors)
    matrix = SparseMatrix(
        by_row._replace(values=by_row.values * row_factors.values),
        by_column._replace(values=by_column.values * column_factors.values),
    )
    return operator.replace(matrix=matrix)
