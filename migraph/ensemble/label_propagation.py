"""Propagate observed labels and network outputs along random walks of several lengths.

The functions accept traced arrays, so that an explanation can differentiate them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jraph import GraphsTuple

from migraph.ensemble.stage import FitContext, Predictions, Stage
from migraph.graphs import count_nodes, to_scipy, weighted_edges
from migraph.preprocessing.edge_coalescing import find_components
from migraph.preprocessing.node_preprocessor import NodePreprocessor
from migraph.preprocessing.target_encoder import to_label_matrix
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import get_array_module, is_traced
from migraph.utils.serialization import register_stored_class

OUTPUT_SMOOTHING_STEPS = 2, 6
LABEL_HOP_COUNTS = 1, 2, 4, 8, 16, 32, 64
MEAN_WALK_LENGTHS = np.array([2, 5, 20, 100], np.float32)
MIN_LABEL_MASS = 1e-20

type Array = np.ndarray | jax.Array


class NodeQuery(NamedTuple):
    """Nodes to predict, and the labels that their predictions may read.

    Attributes:
        rows: the indices of the nodes to predict.
        observed: the indices of the nodes whose `labels` may be read.
        labels: of all nodes, or None if neither the network nor any stage reads labels.
        network_outputs: for all nodes.
        get_transition_matrix: returns that of `graph`, which is built at most once.
    """

    graph: GraphsTuple
    rows: np.ndarray
    observed: np.ndarray
    labels: np.ndarray | None
    network_outputs: np.ndarray
    get_transition_matrix: Callable[[], SparseMatrix]


@register_stored_class("LabelPropagation")
@dataclass(frozen=True)
class LabelPropagation(Stage[NodeQuery]):
    """Adds the smoothed network outputs, the log prior and propagated labels as base predictions.

    Attributes:
        prior: the mean training label, which is zero for standardised regression targets.
        per_component: whether the predictions are valid only in connected components that have an
            observed label. In formats 1 and 2, one label makes them valid in the whole graph.
    """

    name = "label_propagation"
    reads_labels = True

    prior: tuple[float, ...]
    per_component: bool = True

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        preprocessor = context.preprocessor
        assert preprocessor.targets is not None
        is_legacy = isinstance(preprocessor, NodePreprocessor) and preprocessor.format_version < 3
        return cls(tuple(preprocessor.targets.mean.tolist()), per_component=not is_legacy)

    def predict(self, predictions: Predictions, query: NodeQuery) -> Predictions:
        assert query.labels is not None
        base_predictions: Iterator[Any] = self.generate_base_predictions(
            query.get_transition_matrix(),
            query.network_outputs,
            self.build_label_matrix(query.labels, query.observed),
            query.rows,
        )
        mask = self.find_covered_nodes(query.graph, query.observed)[query.rows]
        return predictions.add_base_predictions(base_predictions)._replace(mask=mask)

    def find_covered_nodes(self, graph: GraphsTuple, observed: np.ndarray) -> np.ndarray:
        """Return a mask of the nodes to stack, since the weights were fitted with labels nearby."""
        if not self.per_component:
            return np.full(count_nodes(graph), len(observed) > 0)
        components = find_components(to_scipy(graph))
        return np.isin(components, components[observed])

    def build_label_matrix(self, labels: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Return a row per node: its label and a 1 if it is `observed`, and zeros otherwise."""
        columns = to_label_matrix(labels[observed], len(self.prior))
        matrix = np.zeros((len(labels), len(self.prior) + 1), np.float32)
        matrix[observed, :-1] = np.where(np.isnan(columns), np.array(self.prior), columns)
        matrix[observed, -1] = 1
        return matrix

    def generate_base_predictions(
        self, transition: SparseMatrix, outputs: Array, label_matrix: Array, rows: Array
    ) -> Iterator[Array]:
        """Yield the base predictions for `rows`, given the network's `outputs` for all nodes."""
        prior = np.array(self.prior)
        for step_count in OUTPUT_SMOOTHING_STEPS:
            outputs, state_sum = propagate_states(transition, outputs, step_count)
            yield get_array_module(state_sum).asarray(state_sum)[rows] / step_count
        yield np.tile(np.log(prior + 1e-4) * prior.any(), (len(rows), 1)).astype(np.float32)
        yield from _propagate_labels(transition, label_matrix, prior.astype(np.float32), rows)


def build_transition_matrix(graph: GraphsTuple) -> SparseMatrix:
    """Return the matrix that averages over each node's neighbours, ignoring self loops."""
    edges = weighted_edges(graph)
    return edges._replace(
        weights=edges.weights * (edges.senders != edges.receivers)
    ).to_mean_aggregation_matrix()


def propagate_states(
    transition: SparseMatrix, x: Array, step_count: int
) -> tuple[jax.Array, jax.Array]:
    """Return `x` after `step_count` products with `transition`, and the sum of all iterates."""
    # Reverse-mode gradients need a static count. Otherwise one compiled program serves all counts.
    run_steps = _run_steps if is_traced(transition, x) else _run_steps_compiled
    return run_steps(transition, x, step_count)


def _run_steps(transition: SparseMatrix, x: Array, step_count: int) -> tuple[jax.Array, jax.Array]:
    def apply_step(_: int, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        state, state_sum = carry
        state = transition @ state
        return state, state_sum + state

    return jax.lax.fori_loop(0, step_count, apply_step, (x, 0 * x))


_run_steps_compiled = jax.jit(_run_steps)


def _propagate_labels(
    transition: SparseMatrix, x: Array, prior: np.ndarray, rows: Array
) -> Iterator[Array]:
    """Yield comparisons of `prior` with the mean label at the endpoints of walks from `rows`.

    The walks have one step, two steps, and geometric lengths with `MEAN_WALK_LENGTHS`. All results
    are zero for a node that no label reaches.
    """
    xp = get_array_module(transition, x)
    discounted_sums = np.zeros((len(MEAN_WALK_LENGTHS), 1, 1), np.float32)
    step_counts = np.diff(LABEL_HOP_COUNTS, prepend=0).tolist()
    for hop_count, step_count in zip(LABEL_HOP_COUNTS, step_counts, strict=True):
        x, state_sum = propagate_states(transition, x, step_count)
        label_sums = xp.asarray(state_sum)[rows]
        if hop_count <= 2:
            deviation = _compute_mean_label(label_sums, prior) - prior
            yield deviation
            yield deviation * xp.sqrt(label_sums[:, -1:] + MIN_LABEL_MASS)  # Confidence-weighted.
        # One discount for all steps between two hop counts avoids a sum per length and step.
        discounts = (1 - 1 / MEAN_WALK_LENGTHS) ** np.float32(hop_count - step_count / 2)
        discounted_sums = discounted_sums + label_sums * discounts[:, None, None]
    smoothing = 0.1 * prior + 0.01 / len(prior)
    for label_sums in discounted_sums:
        mean_label = _compute_mean_label(label_sums, prior)
        yield mean_label - prior
        if prior.any():
            yield xp.log((mean_label + smoothing) / (prior + smoothing)) / 3


def _compute_mean_label(label_sums: Array, prior: np.ndarray) -> Array:
    """Divide `label_sums` by its last column, the label mass. Rows without mass get `prior`."""
    xp = get_array_module(label_sums)
    has_mass = label_sums[:, -1:] > MIN_LABEL_MASS
    if is_traced(label_sums):  # The gradient of a quotient squares the divisor, which underflows.
        label_sums = label_sums / jax.lax.stop_gradient(xp.where(has_mass, label_sums[:, -1:], 1))
    return xp.where(has_mass, label_sums[:, :-1] / xp.where(has_mass, label_sums[:, -1:], 1), prior)
