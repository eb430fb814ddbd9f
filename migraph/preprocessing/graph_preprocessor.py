"""Encode a collection of graphs for graph-level prediction, in training and at prediction."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jraph import GraphsTuple

from migraph.datasets.dataset import DataError, Dataset, Split
from migraph.graphs import to_undirected
from migraph.graphs.accessors import compute_node_graph_indices
from migraph.graphs.structural_encoding import add_structural_encoding
from migraph.io.edge_weights import require_weights
from migraph.io.graph_collection import GraphCollection, read_collection
from migraph.io.graph_reader import is_table
from migraph.io.label_arrays import (
    align_labels,
    is_indexed,
    mask_sentinel_labels,
    select_columns,
    set_columns,
    to_label_frame,
)
from migraph.io.options import Options
from migraph.io.table import FeatureColumns, Table
from migraph.preprocessing.base import OutputRows, Preprocessor, format_split_summary
from migraph.preprocessing.column_encoder import (
    ColumnEncoder,
    check_option_columns,
    describe_leaking_columns,
    to_dense_array,
)
from migraph.preprocessing.graph_hashing import hash_graphs, hash_molecules, match_keys
from migraph.preprocessing.graph_splits import split_graphs
from migraph.preprocessing.hashing import hash_matrix_rows
from migraph.preprocessing.prediction_labels import mask_sentinels
from migraph.preprocessing.splits import check_training_classes
from migraph.preprocessing.target_encoder import TargetEncoder
from migraph.utils.serialization import register_stored_class
from migraph.utils.storage import FORMAT_VERSION

if TYPE_CHECKING:
    from migraph.io.stereochemistry import StereoConvention

MAX_CATEGORIES = 128  # Per column.
MAX_UNREADABLE_FRACTION = 0.2


@register_stored_class(
    "Encoding",
    node_encoder="nodes",
    edge_encoder="edges",
    feature_means="usual",
    mean_weight="usual_weight",
)
@dataclass(frozen=True)
class GraphPreprocessor(Preprocessor[GraphCollection]):
    """Encodes a user's graphs or molecules as one batch.

    Attributes:
        fingerprint: of the training graphs.
        node_encoder, edge_encoder: None for molecules, whose features are fixed.
        feature_means: the mean of each node feature, which is the baseline of an explanation.
        mean_weight: the mean training edge weight, which is scaled to 1. None if unweighted.
        stereo_convention: how the features of a molecule encode its stereochemistry.
    """

    options: Options
    targets: TargetEncoder
    fingerprint: str
    node_encoder: ColumnEncoder | None = None
    edge_encoder: ColumnEncoder | None = None
    feature_means: tuple[float, ...] = ()
    mean_weight: float | None = None
    stereo_convention: "StereoConvention" = "cip"

    @property
    def is_plain(self) -> bool:
        return bool(self.options.plain)

    def read_source(self, graph: Any, nodes: Any, label: Any) -> GraphCollection:
        """Read many graphs. With edge and node tables, `label` may be the table of graphs."""
        if isinstance(graph, GraphCollection):
            return graph
        is_graph_table = nodes is not None and not isinstance(label, np.ndarray | list | pd.Series)
        collection = read_collection(graph, nodes, label if is_graph_table else None, self.options)
        if self.mean_weight and collection.union_graph is not None:
            require_weights(collection.union_graph, _list_sources(graph), self.options)
        if is_graph_table or label is None:
            return collection
        table = collection.table
        if (names := _get_label_names(label, table)) is None:
            labels = mask_sentinels(_align_to_graphs(label, collection), self.targets)
        else:
            labels = select_columns(table, _expand_vector_columns(table, names))
        return replace(collection, table=set_columns(table, self.targets.columns, labels))

    def transform(self, collection: GraphCollection) -> GraphsTuple:
        graph = collection.graph
        if self.options.smiles and self.stereo_convention != "cip":
            from migraph.io.molecules import from_smiles

            graph, _ = from_smiles(collection.get_smiles(self.options), self.stereo_convention)
        if self.node_encoder is not None and self.edge_encoder is not None:
            node_columns, edge_columns = collection.get_feature_columns()
            node_matrix = self._encode_columns(self.node_encoder, node_columns)
            edge_matrix = self._encode_columns(self.edge_encoder, edge_columns)
            edges = {"weight": self._scale_weights(collection)}
            if edge_matrix.shape[1]:
                edges["features"] = edge_matrix
            graph = graph._replace(nodes=node_matrix, edges=edges)
            graph = _sort_edges_by_sender(graph) if self.options.directed else to_undirected(graph)
        return add_structural_encoding(graph)

    def encode_labels(self, collection: GraphCollection) -> np.ndarray:
        return self.targets.encode_labels(collection.table, self.options)[collection.row_indices]

    def get_source_name(self, collection: GraphCollection) -> str:
        return collection.table.name

    def get_output_rows(self, collection: GraphCollection) -> OutputRows:
        ids = collection.table.frame[collection.id_column]
        graph_indices = np.full(len(ids), -1)
        graph_indices[collection.row_indices] = np.arange(len(collection.row_indices))
        return OutputRows(graph_indices, ids, pd.Index(ids))

    def find_subsets(
        self, collection: GraphCollection, split: Split | None, item_keys: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        assert split is not None
        subsets = {"all": np.arange(len(collection.row_indices))}
        if item_keys is not None:
            training_indices = match_keys(self.compute_item_keys(collection), item_keys)
            matched_subsets = {
                name: np.flatnonzero(np.isin(training_indices, indices))
                for name, indices in split._asdict().items()
            }
            if len(training_indices) == len(item_keys) and (training_indices >= 0).all():
                return matched_subsets
            subsets = matched_subsets | subsets
        # The fingerprint also matches after features are edited, and format 2 has no keys.
        is_training_order = _compute_fingerprint(collection) == self.fingerprint
        return split._asdict() if is_training_order else subsets

    def compute_item_keys(self, collection: GraphCollection) -> np.ndarray:
        """Return two hashes for each graph: of its content, and of its labels."""
        if self.node_encoder is None or self.edge_encoder is None:
            content_hashes = hash_molecules(collection.get_smiles(self.options))
        else:
            node_columns, edge_columns = collection.get_feature_columns()
            content_hashes = hash_graphs(
                collection,
                self.node_encoder.hash_rows(node_columns, self.options.decimal),
                self.edge_encoder.hash_rows(edge_columns, self.options.decimal)
                + hash_matrix_rows(self._scale_weights(collection)[:, None]),
            )
        labels = self.encode_labels(collection)
        return np.column_stack([content_hashes, hash_matrix_rows(labels.reshape(len(labels), -1))])

    def list_warnings(self, collection: GraphCollection) -> list[str]:
        return collection.format_invalid_rows()

    def prepare_for_inference(self) -> Self:
        # Under the "input" convention, features depend on how a SMILES is written.
        is_input_dependent = self.stereo_convention == "input"
        return replace(self, stereo_convention="canonical") if is_input_dependent else self

    def list_feature_names(self) -> tuple[list[str], list[str]]:
        """Return the names of the node features, without structural ones, and of edge features."""
        if self.node_encoder is not None and self.edge_encoder is not None:
            return self.node_encoder.get_feature_names(), self.edge_encoder.get_feature_names()
        from migraph.io.molecules import ATOM_FEATURE_NAMES, BOND_CATEGORIES

        bond_names = [f"bond {name}" for name, values in BOND_CATEGORIES.items() for _ in values]
        return list(ATOM_FEATURE_NAMES), bond_names

    def _encode_columns(self, encoder: ColumnEncoder, columns: FeatureColumns) -> np.ndarray:
        blocks = encoder.transform_columns(columns, self.options.decimal, strict=False)
        empty_block = np.zeros((columns.matrix.shape[0], 0))
        return np.hstack([empty_block, *map(to_dense_array, blocks)], dtype=np.float32)

    def _scale_weights(self, collection: GraphCollection) -> np.ndarray:
        """Divide the edge weights by their training mean, so no graph affects another's weights."""
        assert collection.union_graph is not None
        weights = collection.graph.edges
        if self.mean_weight is None:
            return np.ones_like(weights)
        return weights * (collection.union_graph.weight_scale / self.mean_weight)


def fit_graph_preprocessor(
    collection: GraphCollection,
    options: Options,
    seed: int = 0,
    format_version: int = FORMAT_VERSION,
) -> tuple[Dataset, GraphPreprocessor, list[str]]:
    """Fit a preprocessor to `collection`. Return the encoded data, the preprocessor and a summary.

    An earlier `format_version` rebuilds the data of a run in that format, so that it can resume.
    """
    table = collection.table
    if len(collection.row_indices) < (1 - MAX_UNREADABLE_FRACTION) * len(table.frame):
        raise DataError(
            f"{collection.format_invalid_rows()[0]}. "
            f"At most {MAX_UNREADABLE_FRACTION:.0%} of the rows may be unreadable."
        )
    if options.task == "link":
        raise ValueError(
            f"task='link' requires one graph; got {len(collection.row_indices):,} graphs."
        )
    options = replace(options, label=_expand_vector_columns(table, options.label))
    targets = TargetEncoder.from_table(table, options)
    labels = targets.encode_labels(table, options)[collection.row_indices]
    split, protocol = split_graphs(collection, options, labels, seed, format_version)
    check_training_classes(table.name, labels, split, protocol)
    targets = targets.fit_statistics(labels[split.train], options)

    preprocessor = GraphPreprocessor(options, targets, _compute_fingerprint(collection))
    messages = collection.summarize_input()
    if format_version < 3:
        preprocessor = replace(preprocessor, stereo_convention="input")
    if collection.union_graph is None:
        check_option_columns(options, table)
    else:
        preprocessor, column_messages = _fit_encoders(preprocessor, collection, labels, split.train)
        messages += column_messages
    graph = preprocessor.transform(collection)
    preprocessor = replace(preprocessor, feature_means=tuple(graph.nodes.mean(0, float).tolist()))
    data = Dataset(
        table.name,
        graph,
        targets.scale_labels(labels),
        (split,),
        level="graph",
        task=targets.task,
        metric=targets.metric,
        protocol=protocol,
        units=targets.scaler.scales,
    )
    data.check_split(split)
    return (
        data,
        preprocessor,
        [*messages, f"task: {targets.describe_task()}", format_split_summary(data)],
    )


def attach_labels(
    collection: GraphCollection, label: Any, options: Options
) -> tuple[GraphCollection, Options]:
    """Return `collection` with `label` in its table, and `options` that name those columns.

    An array becomes new columns. The default for `label` is PyTorch Geometric's `y`.
    """
    if (names := _get_label_names(label, collection.table)) is not None:
        return collection, replace(options, label=names)
    labels = mask_sentinel_labels(_align_to_graphs(label, collection), options)
    names = tuple(f"y_{index}" for index in range(labels.shape[1]))
    table = set_columns(collection.table, names, labels)
    return replace(collection, table=table), replace(options, label=names)


def _fit_encoders(
    preprocessor: GraphPreprocessor,
    collection: GraphCollection,
    labels: np.ndarray,
    train_graphs: np.ndarray,
) -> tuple[GraphPreprocessor, list[str]]:
    """Return `preprocessor` fitted to the nodes and edges of `train_graphs`, and a summary."""
    graph = collection.graph
    network = collection.union_graph
    options = preprocessor.options
    assert network is not None
    check_option_columns(options, network.nodes, network.edges, collection.table)
    messages: list[str] = []

    def fit_encoder(
        description: str, columns: FeatureColumns, graph_indices: np.ndarray
    ) -> ColumnEncoder:
        train_rows = np.flatnonzero(np.isin(graph_indices, train_graphs))
        row_labels = [(train_rows, labels[graph_indices[train_rows]])]
        encoder, _, leaked_columns = ColumnEncoder.fit(
            columns, train_rows, row_labels, options, MAX_CATEGORIES
        )
        messages.extend(describe_leaking_columns(description, leaked_columns))
        messages.extend(f"{description}: {message}" for message in encoder.describe_columns())
        return encoder

    node_columns, edge_columns = collection.get_feature_columns()
    node_graph_indices = np.asarray(compute_node_graph_indices(graph))
    edge_graph_indices = node_graph_indices[graph.senders]
    preprocessor = replace(
        preprocessor,
        node_encoder=fit_encoder("features", node_columns, node_graph_indices),
        edge_encoder=fit_encoder("edge columns", edge_columns, edge_graph_indices),
    )
    train_weights = graph.edges[np.isin(edge_graph_indices, train_graphs)]
    if network.is_weighted and train_weights.any():
        mean_weight = network.weight_scale * float(train_weights.mean(dtype=float))
        preprocessor = replace(preprocessor, mean_weight=mean_weight)
    return preprocessor, messages


def _get_label_names(label: Any, table: Table) -> tuple[str, ...] | None:
    """Return the column names in a `label` argument, or None if it is an array of labels."""
    if label is None:
        return ("y",)
    if isinstance(label, str):
        return (label,)
    is_text = isinstance(label, list | tuple) and all(isinstance(item, str) for item in label)
    return tuple(label) if is_text and len(label) < len(table.frame) else None


def _align_to_graphs(label: Any, collection: GraphCollection) -> pd.DataFrame:
    table = collection.table
    labels = to_label_frame(label, len(table.frame), "graph")
    if collection.has_graph_ids and is_indexed(label):
        return align_labels(
            labels, pd.Index(table.get_text(collection.id_column)), collection.index, "graph"
        )
    return labels


def _compute_fingerprint(collection: GraphCollection) -> str:
    graph = collection.graph
    digest = hashlib.sha256("\0".join(collection.table.get_text(collection.id_column)).encode())
    for array in graph.n_node, graph.senders, graph.receivers:
        digest.update(np.ascontiguousarray(array, np.int32).data)
    return digest.hexdigest()


def _list_sources(source: Any) -> list[Any]:
    """Return the graphs of a list or data set. A table, a batch or a graph is one source."""
    is_graph = any(hasattr(source, name) for name in ("n_node", "adjacency", "keys"))
    return [source] if is_table(source) or is_graph else list(source)


def _expand_vector_columns(table: Table, names: tuple[str, ...]) -> tuple[str, ...]:
    """Replace each of `names` that was a vector attribute by the columns of its entries."""
    expanded_names: list[str] = []
    for name in names:
        entry_columns = [
            column
            for column in table.frame
            if "_" in column and column.removeprefix(f"{name}_").isdecimal()
        ]
        expanded_names += entry_columns if entry_columns and not table.find_column(name) else [name]
    return tuple(expanded_names)


def _sort_edges_by_sender(graph: GraphsTuple) -> GraphsTuple:
    """Make the edges of each graph in the batch contiguous."""
    order = np.argsort(graph.senders, kind="stable")
    edges = {name: values[order] for name, values in graph.edges.items()}
    return graph._replace(
        senders=graph.senders[order], receivers=graph.receivers[order], edges=edges
    )
