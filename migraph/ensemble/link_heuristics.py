"""Score node pairs from the graph's structure alone."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from migraph.ensemble.inner_products import compute_inner_products
from migraph.ensemble.label_propagation import propagate_states
from migraph.ensemble.path_counts import PathCounter
from migraph.ensemble.stage import FitContext, Predictions, Stage
from migraph.graphs import weighted_edges
from migraph.preprocessing.link_features import build_binary_adjacency, compute_random_signs
from migraph.sparse import SparseMatrix
from migraph.utils.arrays import compute_inverse_sqrt, get_array_module, matmul
from migraph.utils.serialization import register_stored_class

EMBEDDING_STEP_COUNTS = 8, 32, 256


class PairFeatures:
    """Computes path counts, degrees and embedding similarities for the node pairs of one graph.

    Paths have two or three hops, and are discounted for each hub that they pass, as in the
    Adamic–Adar index. Longer paths are captured by the similarity of random-projection embeddings.
    All matrices are built on first use.
    """

    def __init__(self, graph: GraphsTuple, node_hashes: np.ndarray) -> None:
        self._graph = graph
        self._node_hashes = node_hashes

    def compute_for_pairs(self, pairs: np.ndarray) -> list[np.ndarray]:
        """Return each feature as a column with one row per pair."""
        two_hop, three_hop = self._path_counter.count_paths(pairs)
        similarities = [compute_inner_products(x, pairs) for x in self.embeddings]
        source_degrees, target_degrees = self._log_degrees[pairs.T]
        features = _list_features(two_hop, three_hop, source_degrees, target_degrees, similarities)
        return [feature[:, None] for feature in features]

    def compute_for_sources(self, sources: slice) -> list[np.ndarray]:
        """Return each feature as a matrix with a row per source and a column per node."""
        two_hop = (self._discounted_adjacency[sources] @ self.adjacency).toarray()
        three_hop = np.asarray(self._device_discounted_adjacency @ two_hop.T).T
        similarities = [x[sources] @ x.T for x in self.embeddings]
        source_degrees = self._log_degrees[sources, None]
        return _list_features(two_hop, three_hop, source_degrees, self._log_degrees, similarities)

    def permute_nodes(self, order: np.ndarray) -> "PairFeatures":
        """Return the features of the graph whose node i is node `order[i]` of this one."""
        indices = np.argsort(order)
        senders, receivers = indices[self._graph.senders], indices[self._graph.receivers]
        graph = self._graph._replace(nodes=None, senders=senders, receivers=receivers)
        return PairFeatures(graph, self._node_hashes[order])

    @cached_property
    def adjacency(self) -> scipy.sparse.csr_array:
        return build_binary_adjacency(self._graph)

    @cached_property
    def _path_counter(self) -> PathCounter:
        return PathCounter(self.adjacency)

    @cached_property
    def _log_degrees(self) -> np.ndarray:
        return np.log1p(self.adjacency.sum(1)).astype(np.float32)

    @cached_property
    def _discounted_adjacency(self) -> scipy.sparse.csr_array:
        discounts = scipy.sparse.diags_array(np.maximum(self.adjacency.sum(1), 1) ** -0.5)
        return scipy.sparse.csr_array(self.adjacency @ discounts, dtype=np.float32)

    @cached_property
    def _device_discounted_adjacency(self) -> SparseMatrix:
        return jax.device_put(SparseMatrix.from_scipy(self._discounted_adjacency))

    @cached_property
    def embeddings(self) -> list[np.ndarray]:
        """Unit-norm rows of random signs, after `EMBEDDING_STEP_COUNTS` steps of a lazy walk."""
        self_loops = scipy.sparse.diags_array(np.maximum(self.adjacency.sum(1), 1))
        weights = self.adjacency + self_loops
        transition = SparseMatrix.from_scipy(scipy.sparse.diags_array(1 / weights.sum(1)) @ weights)
        x = compute_random_signs(self._node_hashes)
        embeddings = []
        for step_count in np.diff(EMBEDDING_STEP_COUNTS, prepend=0).tolist():
            x = np.asarray(propagate_states(transition, x, step_count)[0])
            embeddings.append(x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30))
        return embeddings


class PairQuery(NamedTuple):
    """Node pairs to score.

    Attributes:
        pairs: two node indices per row, or a slice of sources that are paired with every node.
    """

    features: PairFeatures
    pairs: np.ndarray | slice


@register_stored_class("LinkHeuristics")
@dataclass(frozen=True)
class LinkHeuristics(Stage[PairQuery]):
    """Adds the `PairFeatures` as base predictions. It has no fitted state."""

    name = "link_heuristics"

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls()

    def predict(self, predictions: Predictions, query: PairQuery) -> Predictions:
        if isinstance(query.pairs, slice):
            return predictions.add_base_predictions(query.features.compute_for_sources(query.pairs))
        return predictions.add_base_predictions(query.features.compute_for_pairs(query.pairs))


def compute_differentiable_features(
    graph: GraphsTuple, pair: jax.Array, random_signs: jax.Array
) -> list[jax.Array]:
    """Return the `PairFeatures` of one `pair`, as differentiable functions of the edge weights."""
    senders, receivers, weights, node_count = weighted_edges(graph)
    # The features ignore weights, so each entry is 1, and only its gradient depends on the weight.
    constant_weights = jax.lax.stop_gradient(jnp.where(weights > 0, weights, 1))
    entries = weights / constant_weights * (senders != receivers)
    adjacency = SparseMatrix.from_entries(entries, receivers, senders, (node_count, node_count))
    distributions = jax.nn.one_hot(pair, node_count).T
    degrees = adjacency @ jnp.ones((node_count, 1))
    neighbours = adjacency @ distributions
    nonzero_degrees = jnp.where(degrees > 0, degrees, 1)
    discounted_neighbours = neighbours * nonzero_degrees**-0.5
    two_hop = jnp.vdot(discounted_neighbours[:, 0], neighbours[:, 1])
    three_hop = jnp.vdot(discounted_neighbours[:, 0], adjacency @ discounted_neighbours[:, 1])

    def apply_lazy_step(_: int, x: jax.Array) -> jax.Array:
        x = x / (degrees + nonzero_degrees)
        return adjacency @ x + nonzero_degrees * x

    similarities = []
    for step_count in np.diff(EMBEDDING_STEP_COUNTS, prepend=0).tolist():
        distributions = jax.lax.fori_loop(0, step_count, apply_lazy_step, distributions)
        embeddings = matmul(distributions.T, random_signs)
        similarities.append(
            embeddings.prod(0).sum() * compute_inverse_sqrt((embeddings**2).sum(1).prod())
        )
    source_degree, target_degree = jnp.log1p(degrees[pair, 0])
    return _list_features(two_hop, three_hop, source_degree, target_degree, similarities)


def _list_features[A: (np.ndarray, jax.Array)](
    two_hop: A, three_hop: A, source_log_degrees: A, target_log_degrees: A, similarities: list[A]
) -> list[A]:
    """Return the features in the order of the stored stacking weights."""
    xp: ModuleType = get_array_module(two_hop)
    return [
        xp.log1p(10 * two_hop),
        xp.log1p(10 * three_hop),
        (three_hop > 0).astype(np.float32),
        source_log_degrees + target_log_degrees,
        xp.abs(source_log_degrees - target_log_degrees),
        xp.ones_like(two_hop),
        *(xp.asarray(3 * similarity**3) for similarity in similarities),
    ]
