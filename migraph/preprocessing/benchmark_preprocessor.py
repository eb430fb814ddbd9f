"""Repeat the scaling that a run applied to a benchmark set."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jraph import GraphsTuple

from migraph.datasets import DataError, Dataset, Split
from migraph.datasets.dataset import encode_one_hot
from migraph.datasets.scaling import StandardScaler
from migraph.graphs import count_nodes, to_undirected
from migraph.graphs.structural_encoding import STRUCTURAL_FEATURE_COUNT, add_structural_encoding
from migraph.preprocessing.base import LinkGraph, OutputRows, SingleGraphPreprocessor
from migraph.preprocessing.hashing import hash_matrix_rows
from migraph.preprocessing.target_encoder import TargetEncoder
from migraph.utils.serialization import register_stored_class


class BenchmarkSource(NamedTuple):
    """A graph as `datasets.load` returns it.

    Attributes:
        labels: unscaled, or None if none were passed. An empty array means that all are unknown.
        dataset_name: None for a bare GraphsTuple, to which the training split does not apply.
    """

    graph: GraphsTuple
    labels: np.ndarray | None
    dataset_name: str | None


@register_stored_class(
    "Recipe",
    normalizes_rows="rows",
    feature_means="centres",
    feature_scales="spreads",
    label_input_count="label_inputs",
    adds_structure="structure",
)
@dataclass(frozen=True)
class BenchmarkPreprocessor(SingleGraphPreprocessor[BenchmarkSource]):
    """Takes a `Dataset` or a GraphsTuple. Nodes and graphs are identified by their indices.

    Attributes:
        normalizes_rows: whether each node's features are divided by their sum.
        feature_means, feature_scales: of the columns, or empty if they are not standardised.
        vocabulary: the codes that the first columns one-hot encode; see `Dataset`.
        label_input_count: the number of label columns that the network reads.
        adds_structure: whether each node gets the random-walk structural encoding.
        feature_count: the width of the transformed features.
        is_graph_level: whether the labels belong to graphs rather than to nodes.
    """

    targets: TargetEncoder | None
    directed: bool
    normalizes_rows: bool
    feature_means: tuple[float, ...]
    feature_scales: tuple[float, ...]
    vocabulary: tuple[tuple[int, ...], ...]
    label_input_count: int
    adds_structure: bool
    feature_count: int
    is_graph_level: bool

    @classmethod
    def fit(
        cls, data: Dataset, split: Split, directed: bool, scaling: str, adds_structure: bool
    ) -> Self:
        """Fit to `split` of `data`, whose columns and labels are not yet standardised."""
        feature_scaler, label_scaler = (
            data.fit_scalers(split) if scaling == "columns" else (None, None)
        )
        feature_means, feature_scales = _to_tuples(feature_scaler)
        names = tuple(map(str, range(data.num_outputs)))
        targets = TargetEncoder(data.task, names, names, *_to_tuples(label_scaler), data.metric)
        return cls(
            targets=None if data.level == "pair" else targets,
            directed=directed and data.level != "pair",
            normalizes_rows=scaling == "rows",
            feature_means=feature_means,
            feature_scales=feature_scales,
            vocabulary=data.vocabulary,
            label_input_count=data.label_inputs,
            adds_structure=adds_structure,
            feature_count=data.graph.nodes.shape[1],
            is_graph_level=data.level == "graph",
        )

    @property
    def is_plain(self) -> bool:
        return not self.adds_structure

    @property
    def label_feature_count(self) -> int:
        return self.label_input_count

    def read_source(self, graph: Any, nodes: Any, label: Any) -> BenchmarkSource:
        if isinstance(graph, BenchmarkSource):
            return graph
        if isinstance(graph, Dataset):
            return BenchmarkSource(graph.graph, graph.labels, graph.name)
        if not isinstance(graph, GraphsTuple):
            raise ValueError(
                "A model that was trained on a benchmark set takes a Dataset or a GraphsTuple; "
                f"`graph` has type {type(graph).__name__}."
            )
        return BenchmarkSource(graph, None if label is None else np.asarray(label), None)

    def transform(self, source: BenchmarkSource) -> GraphsTuple:
        graph = source.graph._replace(nodes=self._expand_codes(source.graph.nodes))
        if not self.directed:
            graph = to_undirected(graph)
        if self.adds_structure:
            graph = add_structural_encoding(graph)
        if self.feature_scales:
            scaler = StandardScaler(np.array(self.feature_means), np.array(self.feature_scales))
            graph = graph._replace(nodes=scaler.transform(graph.nodes).astype(np.float32))
        return Dataset.normalize_feature_rows(graph) if self.normalizes_rows else graph

    def encode_labels(self, source: BenchmarkSource) -> np.ndarray:
        assert self.targets is not None
        labels = source.labels
        if labels is None:
            raise DataError(
                "This call reads known labels. Pass a Dataset, or a GraphsTuple with `label`. To "
                "predict on a graph without labels, pass label=[]."
            )
        if not len(labels):
            return np.full(self._count_items(source), -1)
        if self.targets.task == "classification":
            return labels
        return self.targets.scale_labels(labels.reshape(len(labels), -1))

    def get_source_name(self, source: BenchmarkSource) -> str:
        return source.dataset_name or "the graph"

    def get_output_rows(self, source: BenchmarkSource) -> OutputRows:
        item_count = self._count_items(source)
        return OutputRows(np.arange(item_count), None, pd.RangeIndex(item_count))

    def find_subsets(
        self, source: BenchmarkSource, split: Split | None, item_keys: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        if source.dataset_name is None or split is None:
            return {"all": np.arange(self._count_items(source))}
        return split._asdict()

    def find_held_out_nodes(
        self, source: BenchmarkSource, split: Split | None, is_scoring: bool
    ) -> np.ndarray:
        if source.dataset_name is None or split is None:
            return np.arange(0)
        return np.setdiff1d(np.arange(self._count_items(source)), split.train)

    def hash_features(self, source: BenchmarkSource) -> np.ndarray:
        return hash_matrix_rows(np.asarray(source.graph.nodes))

    def read_pairs(self, pairs: Any, source: BenchmarkSource) -> np.ndarray:
        indices = np.asarray(pairs)
        node_count = self._count_items(source)
        is_index_matrix = indices.shape[1:] == (2,) and indices.dtype.kind in "iu"
        if not is_index_matrix or ((indices < 0) | (indices >= node_count)).any():
            raise DataError(
                f"`pairs` must have two columns of node indices from 0 to {node_count - 1}."
            )
        return indices

    def get_link_graph(self, source: BenchmarkSource) -> LinkGraph:
        node_count = self._count_items(source)
        node_hashes = np.arange(node_count, dtype=np.uint64)
        return LinkGraph(source.graph, node_hashes, np.zeros(node_count, bool))

    def _count_items(self, source: BenchmarkSource) -> int:
        return len(source.graph.n_node) if self.is_graph_level else count_nodes(source.graph)

    def _expand_codes(self, x: Any) -> Any:
        """Return the features `x`, one-hot encoding their first columns if those hold codes."""
        width = self.feature_count - (STRUCTURAL_FEATURE_COUNT if self.adds_structure else 0)
        code_count = len(self.vocabulary)
        width_with_codes = width - sum(map(len, self.vocabulary)) + code_count
        if x.shape[1] == width_with_codes != width:
            x = np.hstack([encode_one_hot(x[:, :code_count], self.vocabulary), x[:, code_count:]])
        if x.shape[1] != width:
            raise DataError(
                f"The model takes {width} features, but the graph has {x.shape[1]}. Load the data "
                "set with the `attributes` and `edge_features` of the run's config."
            )
        return x


def _to_tuples(scaler: StandardScaler | None) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the means and the scales of `scaler`, which are empty for None."""
    if scaler is None:
        return (), ()
    return tuple(scaler.means.tolist()), tuple(scaler.scales.tolist())
