"""Encode one attributed graph for node or link prediction, in training and at prediction."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from jraph import GraphsTuple

from migraph.datasets.dataset import DataError, Dataset, Split, has_label, to_feature_matrix
from migraph.datasets.links import (
    add_positional_features,
    hold_out_links,
    restrict_to_training_nodes,
)
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.edge_list import read_edges
from migraph.io.edge_weights import require_weights
from migraph.io.graph_reader import is_table, read_attributed_graph
from migraph.io.ids import find_endpoint_indices
from migraph.io.label_arrays import drop_columns, get_column_names, get_label_argument, set_columns
from migraph.io.link_labels import drop_non_links, find_node_labels
from migraph.io.options import Options
from migraph.io.table import FeatureColumns, format_names
from migraph.preprocessing.base import (
    LinkGraph,
    OutputRows,
    SingleGraphPreprocessor,
    format_split_summary,
)
from migraph.preprocessing.column_encoder import (
    ColumnEncoder,
    check_option_columns,
    describe_leaking_columns,
    to_dense_array,
)
from migraph.preprocessing.edge_coalescing import (
    aggregate_incident_edges,
    build_coalesced_graph,
    coalesce_weights,
)
from migraph.preprocessing.feature_selection import downweight_noise_columns
from migraph.preprocessing.link_features import compute_random_signs, find_bipartition
from migraph.preprocessing.prediction_labels import read_prediction_labels
from migraph.preprocessing.splits import (
    TEST,
    UNASSIGNED,
    VAL,
    check_training_classes,
    parse_split_column,
    sample_stratified_rows,
    sample_with_two_classes,
    split_rows,
    to_split,
)
from migraph.preprocessing.target_encoder import TargetEncoder, to_label_matrix, validate_metric
from migraph.sparse import SparseMatrix
from migraph.utils.memory import check_available_memory
from migraph.utils.serialization import register_stored_class
from migraph.utils.storage import FORMAT_VERSION

BYTES_PER_OUTPUT = 60  # Covers its gradient, its probability and its label feature.
HOLDOUT_FRACTION = 0.2
MAX_LABEL_FEATURES = 32
# With fewer training labels, masking some of them costs more accuracy than reading the rest gains.
MIN_LABELLED_FRACTION = 0.2
MAX_EDGE_CATEGORIES = 16  # Per column.
EDGE_SAMPLE_SIZE = 10**5  # The edge encoder is fitted on at most this many edges.
MAX_DENSE_WIDTH = 256
# Scales the features that would otherwise dominate a bag of words or an embedding of norm 1.
SECONDARY_FEATURE_SCALE = 0.3

type FeatureBlock = np.ndarray | scipy.sparse.sparray


@register_stored_class("Preprocessing", mean_log_degree="usual_degree")
@dataclass(frozen=True)
class NodePreprocessor(SingleGraphPreprocessor[AttributedGraph]):
    """Encodes a user's graph. The encoded nodes are sorted by id, as in `network.sort_order`.

    Attributes:
        features: the encoder of the node columns.
        weighted: whether the training edges had weights.
        fingerprint: of the training graph.
        edge_features: the encoder of the edge columns, or None if the model reads none.
        mean_log_degree: the mean of log(1 + degree) in the training graph.
        label_inputs: whether the network reads known labels in addition to the features.
        mean_weight: the mean training edge weight, which is scaled to 1. Formats 1 and 2 did not
            store it, so their models use the mean of each input graph.
        has_array_labels: whether the training labels were an array rather than a column.
        format_version: the storage format whose rules the model was trained under.
    """

    options: Options
    features: ColumnEncoder
    targets: TargetEncoder | None
    weighted: bool
    fingerprint: str
    edge_features: ColumnEncoder | None = None
    mean_log_degree: float = 0.0
    label_inputs: bool = False
    mean_weight: float | None = None
    has_array_labels: bool = False
    format_version: int = FORMAT_VERSION

    @property
    def is_plain(self) -> bool:
        return bool(self.options.plain)

    @property
    def reads_labels(self) -> bool:
        """Whether known labels are inputs. A plain model reads them only if it has no features."""
        is_featureless = self.targets is not None and not self.features.is_informative
        return bool(self.label_inputs) or (self.is_plain and is_featureless)

    @property
    def label_feature_count(self) -> int:
        return len(self.targets.names) if self.targets and self.reads_labels else 0

    def read_source(self, graph: Any, nodes: Any, label: Any) -> AttributedGraph:
        if isinstance(graph, AttributedGraph):
            return graph
        options = self._select_read_options(graph, nodes)
        label = get_label_argument(graph, label)
        network = read_attributed_graph(
            graph, nodes, replace(options, label=get_column_names(label) or ())
        )
        if self.weighted:
            require_weights(network, [graph], options)
        if self.targets is None:
            network = drop_non_links(network, self.options)
        elif label is not None:
            labels = read_prediction_labels(label, self.targets, network, graph, nodes)
            network = replace(
                network, nodes=set_columns(network.nodes, self.targets.columns, labels)
            )
        elif self.has_array_labels:
            network = replace(network, nodes=drop_columns(network.nodes, self.targets.columns))
        if network.is_weighted and not self.weighted:
            return replace(
                network, log_messages=(*network.log_messages, "the model does not use weights")
            )
        return network

    def transform(self, network: AttributedGraph) -> GraphsTuple:
        blocks = self.features.transform_columns(_get_node_columns(network), self.options.decimal)
        return self._add_node_features(self._transform_edges(network), network, blocks)

    def encode_labels(self, network: AttributedGraph) -> np.ndarray:
        assert self.targets is not None
        table = network.nodes
        if not any(map(table.find_column, self.targets.columns)):
            cause = (
                "the model was trained on an array of labels, and none was passed"
                if self.has_array_labels
                else f"there is no label column {format_names(self.targets.columns)}"
            )
            raise DataError(
                f"{table.name}: {cause}. The observed labels are required, so pass them as "
                "`label`. To predict on a graph that has none, pass label=[] or --no-labels."
            )
        return self.targets.encode_labels(table, self.options)[network.sort_order]

    def get_source_name(self, network: AttributedGraph) -> str:
        return network.nodes.name

    def get_output_rows(self, network: AttributedGraph) -> OutputRows:
        ids = network.nodes.frame[network.id_column]
        index_labels = pd.Index(ids) if network.is_target_node is None else network.ids
        return OutputRows(network.inverse_order, ids, index_labels)

    def find_subsets(
        self, network: AttributedGraph, split: Split | None, item_keys: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        if split is not None and network.compute_fingerprint() == self.fingerprint:
            return split._asdict()
        marked_split = to_split(self.read_split_column(network))
        return marked_split._asdict() | {"all": np.arange(len(network.sort_order))}

    def find_held_out_nodes(
        self, network: AttributedGraph, split: Split | None, is_scoring: bool
    ) -> np.ndarray:
        if is_scoring and split is not None and network.compute_fingerprint() == self.fingerprint:
            return np.setdiff1d(np.arange(len(network.sort_order)), split.train)
        return np.flatnonzero(np.isin(self.read_split_column(network), (VAL, TEST)))

    def read_split_column(self, network: AttributedGraph) -> np.ndarray:
        """Return the code of the subset to which the node table assigns each encoded node."""
        column = network.nodes.find_column(self.options.split or "split", "split")
        if column is None:
            return np.full(len(network.sort_order), UNASSIGNED)
        return parse_split_column(network.nodes, column)[network.sort_order]

    def hash_features(self, network: AttributedGraph) -> np.ndarray:
        hashes = self.features.hash_rows(_get_node_columns(network), self.options.decimal)
        return hashes[network.sort_order]

    def read_pairs(self, pairs: Any, network: AttributedGraph) -> np.ndarray:
        if isinstance(pairs, list | np.ndarray):
            pairs = pd.DataFrame(pairs)
        is_frame = isinstance(pairs, pd.DataFrame)
        options = Options() if is_frame and self.options.source not in pairs else self.options
        if network.is_target_node is None:
            table, columns = read_edges(pairs, options, lambda: network.ids)
        else:
            table, columns = read_edges(pairs, options)
            prefixes = dict(zip(columns, ("source:", "target:"), strict=True))
            typed_ids = {name: prefix + table.get_text(name) for name, prefix in prefixes.items()}
            table = replace(table, frame=pd.DataFrame(typed_ids))
        if is_frame:
            table = replace(table, name="the pairs")
        hint = " Without a node table, the graph contains only nodes that have an edge."
        return np.stack(find_endpoint_indices(table, columns, network.ids, hint), 1)

    def get_link_graph(self, network: AttributedGraph) -> LinkGraph:
        # If two node types share ids, only the output column identifies a node's type.
        is_target_only = network.is_target_node
        if is_target_only is None:
            is_target_only = np.zeros(len(network.sort_order), bool)
        return LinkGraph(network.graph, network.id_hashes, is_target_only)

    def find_node_types(self, network: AttributedGraph) -> np.ndarray | None:
        if network.is_target_node is not None or self.options.bipartite is False:
            return network.is_target_node
        return find_bipartition(network.graph)

    def _select_read_options(self, graph: Any, nodes: Any) -> Options:
        """Return the training options, without the column names that `graph` cannot have."""
        options = replace(self.options, label=())
        is_networkx = hasattr(graph, "adjacency")
        if not is_table(graph):
            weight = options.weight if is_networkx else None
            options = replace(options, source=None, target=None, weight=weight)
        if nodes is None and is_networkx:
            has_id_attribute = any(options.id in data for _, data in graph.nodes(data=True))
            options = options if has_id_attribute else replace(options, id=None)
        return options

    def _transform_edges(self, network: AttributedGraph) -> GraphsTuple:
        edge_matrix = None
        if self.edge_features is not None:
            blocks = self.edge_features.transform_columns(
                _get_edge_columns(network), self.options.decimal
            )
            edge_matrix = np.hstack([to_dense_array(block) for block in blocks], dtype=np.float32)
        adjacency = coalesce_weights(network, self.options.directed, self.mean_weight is not None)
        mean_weight = None
        if self.mean_weight is not None:
            mean_weight = self.mean_weight / network.weight_scale
        elif self.weighted:
            mean_weight = _compute_mean_entry(adjacency)
        return build_coalesced_graph(
            network, adjacency, self.options.directed, mean_weight, edge_matrix
        )

    def _add_node_features(
        self, graph: GraphsTuple, network: AttributedGraph, blocks: list[FeatureBlock]
    ) -> GraphsTuple:
        """Return `graph` with the encoded node columns in `blocks`, and any structural features."""
        if self.is_plain and not self.features.is_informative:
            return self._add_fallback_features(graph, network)
        blocks = (
            [block[network.sort_order] for block in blocks] if self.features.is_informative else []
        )
        sparse_width = sum(block.shape[1] for block in blocks if scipy.sparse.issparse(block))
        if not self.is_plain and self.targets is None:
            positions = _add_position_features(graph, network).nodes
            blocks = [*(SECONDARY_FEATURE_SCALE * block for block in blocks), positions]
        elif not self.is_plain:
            blocks.append(
                aggregate_incident_edges(graph, self.mean_log_degree, self.options.directed)
            )
            if sparse_width > MAX_DENSE_WIDTH:
                blocks = [
                    block if scipy.sparse.issparse(block) else SECONDARY_FEATURE_SCALE * block
                    for block in blocks
                ]
        is_wide = sum(block.shape[1] for block in blocks) > MAX_DENSE_WIDTH
        if sparse_width and is_wide:
            x = scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], "csr")
        else:
            x = np.hstack([to_dense_array(block) for block in blocks])
        must_be_dense = self.label_inputs or not (self.is_plain or is_wide)
        return graph._replace(
            nodes=to_dense_array(x).astype(np.float32) if must_be_dense else to_feature_matrix(x)
        )

    def _add_fallback_features(self, graph: GraphsTuple, network: AttributedGraph) -> GraphsTuple:
        """Return `graph` with the inputs of a plain model that has no informative column."""
        if self.targets is None and self.format_version < 3:
            return add_positional_features(graph)
        if self.targets is None:
            return _add_position_features(graph, network)
        degrees = [
            np.bincount(endpoints, minlength=len(network.sort_order))
            for endpoints in (graph.senders, graph.receivers)
        ]
        return graph._replace(nodes=(np.log1p(degrees).T / 4).astype(np.float32))


def fit_node_preprocessor(
    network: AttributedGraph, options: Options, seed: int = 0, format_version: int = FORMAT_VERSION
) -> tuple[Dataset, NodePreprocessor, list[str]]:
    """Fit a preprocessor to `network`. Return the encoded data, the preprocessor and a summary.

    An earlier `format_version` rebuilds the data of a run in that format, so that it can resume.
    """
    table = network.nodes
    split_column = (
        table.require_column(options.split) if options.split else table.find_column("split")
    )
    check_option_columns(options, table, network.edges)
    label_columns = find_node_labels(network, options) if options.task == "link" else options.label
    reserved_names = {network.id_column, split_column, *map(table.require_column, label_columns)}
    columns = _get_node_columns(network, reserved_names)
    options = replace(options, id=network.id_column)
    if options.task == "link":
        return _fit_link_task_preprocessor(network, columns, options, seed, format_version)
    return _fit_node_task_preprocessor(
        network, columns, split_column, options, seed, format_version
    )


def _fit_link_task_preprocessor(
    network: AttributedGraph,
    columns: FeatureColumns,
    options: Options,
    seed: int,
    format_version: int,
) -> tuple[Dataset, NodePreprocessor, list[str]]:
    features, blocks, leaked_columns = ColumnEncoder.fit(columns, network.sort_order, [], options)
    preprocessor = _create_preprocessor(network, options, features, None, format_version)
    node_types = None if options.plain else preprocessor.find_node_types(network)
    if node_types is not None:
        node_types = node_types[network.sort_order]
    graph = preprocessor._transform_edges(network)
    data = hold_out_links(graph, network.nodes.name, seed=seed, kinds=node_types)
    if format_version >= 3:
        data = restrict_to_training_nodes(data, seed)
    if options.metric not in (None, "auto"):
        data = replace(data, metric=validate_metric(options.metric, "multilabel"))
    # Position features must not be smoothed along the held-out edges.
    data = replace(data, graph=preprocessor._add_node_features(data.graph, network, blocks))
    data.check_split(data.splits[0])
    task = "link prediction" if node_types is None else "link prediction, between two kinds of node"
    leak_messages = describe_leaking_columns("features", leaked_columns)
    return data, preprocessor, _summarize_input(network, preprocessor, data, leak_messages, task)


def _fit_node_task_preprocessor(
    network: AttributedGraph,
    columns: FeatureColumns,
    split_column: str | None,
    options: Options,
    seed: int,
    format_version: int,
) -> tuple[Dataset, NodePreprocessor, list[str]]:
    targets, labels, split, protocol = _fit_targets(
        network, split_column, options, seed, format_version
    )
    train_rows = network.sort_order[split.train]
    # Unlabelled nodes pass their features to their neighbours, so their values are encoded too.
    features, blocks, leaked_columns = ColumnEncoder.fit(
        columns,
        train_rows,
        [(train_rows, labels[split.train])],
        options,
        unlabelled_rows=network.sort_order[~has_label(labels)],
    )
    leak_messages = describe_leaking_columns("features", leaked_columns)
    preprocessor = _create_preprocessor(network, options, features, targets, format_version)
    if not options.plain:
        edge_features, edge_messages = _fit_edge_encoder(network, labels, split.train, options)
        leak_messages += edge_messages
        preprocessor = replace(preprocessor, edge_features=edge_features)

    graph = preprocessor._transform_edges(network)
    if not options.plain:
        log_degrees = aggregate_incident_edges(graph, 0, False)[:, 0]
        preprocessor = replace(preprocessor, mean_log_degree=float(log_degrees.mean()))
    if features.quantile_transforms:
        quantile_columns = [index for index, *_ in features.quantile_transforms]
        x = to_dense_array(blocks[0][:, quantile_columns])[network.sort_order]
        train_labels = to_label_matrix(labels[split.train], len(targets.names))
        features = downweight_noise_columns(features, x, graph, split.train, train_labels)
        preprocessor = replace(preprocessor, features=features)
        blocks = features.transform_columns(columns, options.decimal)
    graph = preprocessor._add_node_features(graph, network, blocks)

    label_inputs = (
        not options.plain
        and not isinstance(graph.nodes, SparseMatrix)
        and len(targets.names) <= MAX_LABEL_FEATURES
        and len(split.train) >= MIN_LABELLED_FRACTION * len(labels)
    )
    preprocessor = replace(preprocessor, label_inputs=label_inputs)
    data = Dataset(
        network.nodes.name,
        graph,
        labels,
        (split,),
        task=targets.task,
        metric=targets.metric,
        protocol=protocol,
        units=targets.scaler.scales,
        label_inputs=preprocessor.label_feature_count,
    )
    data.check_split(split)
    task = f"{targets.describe_task()}; {(~has_label(labels)).sum():,} nodes have no label"
    return data, preprocessor, _summarize_input(network, preprocessor, data, leak_messages, task)


def _fit_targets(
    network: AttributedGraph,
    split_column: str | None,
    options: Options,
    seed: int,
    format_version: int,
) -> tuple[TargetEncoder, np.ndarray, Split, str]:
    """Return the fitted target encoder, the encoded labels, the split and its protocol."""
    table = network.nodes
    targets = TargetEncoder.from_table(table, options)
    check_available_memory(
        BYTES_PER_OUTPUT * len(table.frame) * len(targets.names),
        f"Training on {len(table.frame):,} nodes with {len(targets.names):,} classes",
        "Merge or remove the rare classes.",
    )
    labels = targets.encode_labels(table, options)[network.sort_order]
    draw = sample_with_two_classes if format_version >= 3 else sample_stratified_rows
    split, protocol = split_rows(
        table, network.sort_order, split_column, labels, HOLDOUT_FRACTION, seed, sample_holdout=draw
    )
    check_training_classes(table.name, labels, split, protocol)
    targets = targets.fit_statistics(labels[split.train], options)
    return targets, targets.scale_labels(labels), split, protocol


def _create_preprocessor(
    network: AttributedGraph,
    options: Options,
    features: ColumnEncoder,
    targets: TargetEncoder | None,
    format_version: int,
) -> NodePreprocessor:
    mean_weight = None
    if network.is_weighted and format_version >= 3:
        adjacency = coalesce_weights(network, options.directed, per_component=True)
        mean_weight = _compute_mean_entry(adjacency) * network.weight_scale
    return NodePreprocessor(
        options,
        features,
        targets,
        network.is_weighted,
        network.compute_fingerprint(),
        mean_weight=mean_weight,
        has_array_labels=network.has_array_labels,
        format_version=max(format_version, 2),
    )


def _fit_edge_encoder(
    network: AttributedGraph, labels: np.ndarray, train_nodes: np.ndarray, options: Options
) -> tuple[ColumnEncoder | None, list[str]]:
    """Return the encoder of any informative edge columns, and messages on target leakage."""
    columns = _get_edge_columns(network)
    stride = 1 + len(columns.matrix) // EDGE_SAMPLE_SIZE
    sampled_edges = np.arange(0, len(network.graph.senders), stride)
    endpoint_labels = _iterate_endpoint_labels(network, sampled_edges, labels, train_nodes)
    encoder, _, leaked_columns = ColumnEncoder.fit(
        columns, sampled_edges, endpoint_labels, options, MAX_EDGE_CATEGORIES
    )
    return encoder if encoder.is_informative else None, describe_leaking_columns(
        "edge columns", leaked_columns
    )


def _iterate_endpoint_labels(
    network: AttributedGraph, edges: np.ndarray, labels: np.ndarray, train_nodes: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the `edges` with a source, then a target, in `train_nodes`, and that node's labels."""
    for endpoints in network.graph.senders, network.graph.receivers:
        nodes = network.inverse_order[endpoints[edges]]
        is_training_node = np.isin(nodes, train_nodes)
        yield edges[is_training_node], labels[nodes[is_training_node]]


def _summarize_input(
    network: AttributedGraph,
    preprocessor: NodePreprocessor,
    data: Dataset,
    leak_messages: list[str],
    task: str,
) -> list[str]:
    options = preprocessor.options
    direction = "kept as directed" if options.directed else "made undirected"
    duplicates = "repeats add up" if network.is_weighted else "repeats count once"
    node_summary, edge_summary = network.summarize_input()
    messages = [node_summary, f"{edge_summary}; {direction}; {duplicates}", *leak_messages]
    messages += [f"features: {message}" for message in preprocessor.features.describe_columns()]
    if not preprocessor.features.is_informative:
        messages.append("features: none, so the model has only the graph")
    label_columns = [network.edges.find_column(name) for name in options.label]
    edge_columns = [name for name in network.edges.frame if name not in label_columns]
    if preprocessor.edge_features is not None:
        messages += [
            f"edge columns: {message}" for message in preprocessor.edge_features.describe_columns()
        ]
    elif edge_columns:
        messages.append(f"edge columns: not used: {format_names(edge_columns)}")
    return [*messages, f"task: {task}", format_split_summary(data)]


def _add_position_features(graph: GraphsTuple, network: AttributedGraph) -> GraphsTuple:
    return add_positional_features(
        graph, compute_random_signs(network.id_hashes[network.sort_order])
    )


def _compute_mean_entry(adjacency: scipy.sparse.csr_array) -> float:
    return float(adjacency.data.mean()) if adjacency.data.any() else 1.0


def _get_node_columns(
    network: AttributedGraph, reserved_names: Container[str | None] = ()
) -> FeatureColumns:
    names = [name for name in network.nodes.frame if name not in reserved_names]
    return FeatureColumns(network.nodes, names, network.graph.nodes)


def _get_edge_columns(network: AttributedGraph) -> FeatureColumns:
    return FeatureColumns(network.edges, list(network.edges.frame), network.edge_matrix)
