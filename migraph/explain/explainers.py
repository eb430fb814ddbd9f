"""Explain the prediction for a node, a link or a graph.

Each explainer differentiates the network together with its stages, and then measures the top edges
by removing them. Its `predict` argument computes the predictor's final outputs.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.special
from jraph import GraphsTuple

from migraph.datasets.dataset import append_label_features
from migraph.ensemble.label_propagation import LabelPropagation
from migraph.ensemble.out_of_fold import Fold
from migraph.ensemble.stage import Stage
from migraph.ensemble.subtrees import SubtreeModel
from migraph.explain.attribution import compute_attribution
from migraph.explain.attribution_targets import (
    AttributionTarget,
    LinkScore,
    NodeScore,
    compute_graph_score,
)
from migraph.explain.edge_removal import measure_top_edges, remove_graph_edge, remove_network_edge
from migraph.explain.explanation import KNOWN_LABELS, Explanation
from migraph.graphs import take_graphs
from migraph.graphs.structural_encoding import STRUCTURAL_FEATURE_COUNT
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_collection import GraphCollection
from migraph.io.ids import find_rows
from migraph.io.table import Table
from migraph.io.text_columns import TEXT_DTYPE
from migraph.nn import GraphModel
from migraph.preprocessing.graph_preprocessor import GraphPreprocessor
from migraph.preprocessing.link_features import compute_random_signs
from migraph.preprocessing.node_preprocessor import NodePreprocessor
from migraph.preprocessing.target_encoder import TargetEncoder
from migraph.sparse import SparseMatrix
from migraph.utils.pytree import PyTree

STRUCTURE_FEATURE = "(structure)"
SUBTREE_FEATURE = "(subtrees)"


class Pipeline(Protocol):
    """The attributes of a predictor that the explainers read."""

    @property
    def model(self) -> GraphModel: ...
    @property
    def variables(self) -> PyTree: ...
    @property
    def named_stages(self) -> Mapping[str, Stage]: ...
    @property
    def blend(self) -> tuple[float, ...]: ...
    @property
    def decoder(self) -> TargetEncoder: ...


def explain_node(
    pipeline: Pipeline,
    preprocessor: NodePreprocessor,
    network: AttributedGraph,
    node: object,
    target_name: object,
    folds: list[Fold] | None,
    predict: Callable[[AttributedGraph], np.ndarray],
) -> Explanation:
    """Explain the node with the id `node`. `folds` is None if the predictor reads no labels."""
    node_id = Table("node", pd.DataFrame({"id": [node]})).get_text("id")[0]
    (row,) = find_rows(pd.Series([node_id], dtype=TEXT_DTYPE), network.ids)
    if row < 0:
        raise ValueError(f"{network.nodes.name} has no node {node_id!r}.")
    index = network.inverse_order[row]
    directed = preprocessor.options.directed
    outputs = predict(network)[index]
    target, description = AttributionTarget.from_outputs(pipeline.decoder, outputs, target_name)

    graph = preprocessor.transform(network)
    names, edge_names = _list_feature_names(preprocessor, graph.nodes.shape[1])
    baseline = _compute_baseline(graph.nodes)
    score = NodeScore()
    label_matrix = None
    if folds is not None:
        labels = preprocessor.encode_labels(network)
        observed = next(fold.observed for fold in folds if index in fold.rows)
        graph = append_label_features(graph, labels, observed, preprocessor.label_feature_count)
        names += [KNOWN_LABELS] * preprocessor.label_feature_count
        baseline = np.pad(baseline, (0, preprocessor.label_feature_count))
        stage = pipeline.named_stages.get(LabelPropagation.name)
        if isinstance(stage, LabelPropagation) and stage.find_covered_nodes(graph, observed)[index]:
            score = NodeScore(stage, pipeline.blend)
            label_matrix = stage.build_label_matrix(labels, observed)
    attribution = compute_attribution(
        pipeline.model,
        pipeline.variables,
        graph,
        directed,
        score,
        baseline=baseline,
        labels=label_matrix,
        mean_label=0.0 if label_matrix is None else pipeline.decoder.mean,
        score_args=(target, np.array([index])),
    )

    def score_without_edge(edge: np.ndarray) -> float:
        return target.compute_score(predict(remove_network_edge(network, edge, directed))[index])

    attribution = measure_top_edges(attribution, target.compute_score(outputs), score_without_edge)
    subject = f"Node {node_id}: {description}"
    return Explanation.from_attribution(
        subject, attribution, _get_node_ids(network), names, edge_names, [index]
    )


def explain_link(
    pipeline: Pipeline,
    preprocessor: NodePreprocessor,
    network: AttributedGraph,
    link: Any,
    predict: Callable[[AttributedGraph, np.ndarray], np.ndarray],
) -> Explanation:
    """Explain the link between the pair of ids `link`. `predict` takes pairs of table rows."""
    if isinstance(link, str) or np.shape(link) != (2,):
        raise ValueError(f"link is {link!r}; it must be a pair of ids.")
    rows = preprocessor.read_pairs(pd.DataFrame([link], columns=["source", "target"]), network)
    pair = network.inverse_order[rows[0]]
    graph = preprocessor.transform(network)
    attribution = compute_attribution(
        pipeline.model,
        pipeline.variables,
        graph,
        False,
        LinkScore(pipeline.blend),
        baseline=_compute_baseline(graph.nodes),
        score_args=(pair, compute_random_signs(network.id_hashes[network.sort_order])),
    )

    def score_without_edge(edge: np.ndarray) -> float:
        return predict(remove_network_edge(network, edge, False), rows).item()

    logit = predict(network, rows).item()
    attribution = measure_top_edges(attribution, logit, score_without_edge)
    probability = scipy.special.expit(logit)
    subject = f"The link from {link[0]} to {link[1]} has probability {probability:.3f}"
    names, edge_names = _list_feature_names(preprocessor, graph.nodes.shape[1])
    return Explanation.from_attribution(
        subject, attribution, _get_node_ids(network), names, edge_names, pair
    )


def explain_graph(
    pipeline: Pipeline,
    preprocessor: GraphPreprocessor,
    collection: GraphCollection,
    row: int | None,
    target_name: object,
    predict: Callable[[GraphsTuple], np.ndarray],
) -> Explanation:
    """Explain the graph in `row` of `collection`, which may be None if there is only one."""
    row_count = len(collection.table.frame)
    if row is None and row_count == 1:
        row = 0
    if row is None or row not in collection.row_indices:
        raise ValueError(
            f"row is {row}; it must be the index of a readable graph, from 0 to {row_count - 1}."
        )
    index = int(np.searchsorted(collection.row_indices, row))
    directed = preprocessor.options.directed
    graph = take_graphs(preprocessor.transform(collection), np.array([index]))
    outputs = predict(graph)[0]
    target, description = AttributionTarget.from_outputs(pipeline.decoder, outputs, target_name)
    network_weight, subtree_weight = pipeline.blend or (1.0, 0.0)
    attribution = compute_attribution(
        pipeline.model,
        pipeline.variables,
        graph,
        directed,
        compute_graph_score,
        baseline=np.array(preprocessor.feature_means),
        score_args=AttributionTarget(*(np.float32(network_weight) * weights for weights in target)),
    )

    def score_without_edge(edge: np.ndarray) -> float:
        return target.compute_score(predict(remove_graph_edge(graph, edge, directed))[0])

    attribution = measure_top_edges(attribution, target.compute_score(outputs), score_without_edge)
    names, edge_names = preprocessor.list_feature_names()
    names += [STRUCTURE_FEATURE] * STRUCTURAL_FEATURE_COUNT
    if isinstance(subtrees := pipeline.named_stages.get(SubtreeModel.name), SubtreeModel):
        column = subtree_weight * subtrees.compute_node_contributions(graph) @ target.gradient
        features = scipy.sparse.hstack([attribution.features, column[:, None]])
        attribution = attribution._replace(features=features)
        names.append(SUBTREE_FEATURE)
    subject = f"Graph {collection.table.get_text(collection.id_column).iloc[row]}: {description}"
    node_ids = collection.get_node_ids(index)
    explanation = Explanation.from_attribution(
        subject, attribution, node_ids, names, edge_names, ()
    )
    if not preprocessor.options.smiles:
        return explanation
    from migraph.io.molecules import get_atom_symbols

    atoms = np.array(get_atom_symbols(collection.get_smiles(preprocessor.options).iloc[index]))
    return replace(explanation, nodes=explanation.nodes.assign(atom=atoms[explanation.nodes.node]))


def _get_node_ids(network: AttributedGraph) -> pd.Series:
    ids = (
        network.nodes.frame[network.id_column]
        if network.is_target_node is None
        else pd.Series(network.ids)
    )
    return ids.iloc[network.sort_order].rename(network.id_column)


def _list_feature_names(preprocessor: NodePreprocessor, width: int) -> tuple[list[str], list[str]]:
    """Return the names of the `width` node features, and of the edge features."""
    names = (
        preprocessor.features.get_feature_names() if preprocessor.features.is_informative else []
    )
    edge_names = (
        preprocessor.edge_features.get_feature_names() if preprocessor.edge_features else []
    )
    if edge_names:  # A node has its degree and its mean edge features, for each direction.
        names += [STRUCTURE_FEATURE, *edge_names] * (2 if preprocessor.options.directed else 1)
    return names + [STRUCTURE_FEATURE] * (width - len(names)), edge_names


def _compute_baseline(x: np.ndarray | SparseMatrix) -> np.ndarray:
    return x.mean(0) if isinstance(x, np.ndarray) else np.zeros(x.shape[1])
