"""Predict a label for each node of one graph."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from jraph import GraphsTuple

from migraph.datasets.dataset import Dataset, append_label_features, has_label
from migraph.ensemble.label_propagation import NodeQuery, build_transition_matrix
from migraph.ensemble.out_of_fold import Fold, make_folds, predict_out_of_fold
from migraph.ensemble.stage import apply_stages
from migraph.estimators.predictor import Predictor
from migraph.explain.explainers import explain_node
from migraph.explain.explanation import Explanation
from migraph.graphs import count_nodes
from migraph.preprocessing.base import SingleGraphPreprocessor
from migraph.preprocessing.node_preprocessor import NodePreprocessor
from migraph.training.inference import NodeInference


class NodePredictor(Predictor):
    """If its network or a stage reads known labels, it predicts labelled nodes out of fold."""

    level = "node"
    _task_description = "node labels"
    _explain_arguments = {"node": "node=id", "target": "optionally target=name"}

    def _compute_outputs(self, source: Any, is_scoring: bool = False) -> np.ndarray:
        graph = self._get_preprocessor().transform(source)
        labels = self._encode_input_labels(source)
        make_query = self._bind_graph(graph, labels)

        def predict_fold(rows: np.ndarray, observed: np.ndarray) -> np.ndarray:
            query = make_query(rows, observed)
            return apply_stages(self.stages, query.network_outputs[rows], query)

        if labels is None:
            return predict_fold(np.arange(count_nodes(graph)), np.arange(0))
        return predict_out_of_fold(
            self._make_folds(source, graph, labels, is_scoring), predict_fold
        )

    def _compute_embeddings(self, source: Any) -> np.ndarray:
        preprocessor = self._get_preprocessor()
        graph = preprocessor.transform(source)
        run_network = NodeInference(self.model, self.variables, graph, self.mesh)
        width = preprocessor.label_feature_count
        if not width or self.blend:
            # An ensemble's network is also trained without labels, so it embeds without them.
            no_labels = np.zeros(count_nodes(graph), int)
            return run_network(append_label_features(graph, no_labels, np.arange(0), width), True)
        labels = preprocessor.encode_labels(source)

        def embed_fold(rows: np.ndarray, observed: np.ndarray) -> np.ndarray:
            return run_network(append_label_features(graph, labels, observed, width), True)[rows]

        return predict_out_of_fold(self._make_folds(source, graph, labels), embed_fold)

    def _explain_source(self, source: Any, arguments: dict[str, Any]) -> Explanation:
        if "node" not in arguments:
            raise self._make_explain_error("requires `node`")
        preprocessor = self._get_preprocessor()
        assert isinstance(preprocessor, NodePreprocessor)
        folds = None
        if (labels := self._encode_input_labels(source)) is not None:
            folds = self._make_folds(source, preprocessor.transform(source), labels)
        node, target = arguments["node"], arguments.get("target")
        return explain_node(self, preprocessor, source, node, target, folds, self._compute_outputs)

    def _predict_held_out_items(
        self, data: Dataset, source: Any, items: np.ndarray
    ) -> tuple[np.ndarray, NodeQuery]:
        query = self._bind_graph(data.graph, data.labels)(items, data.splits[0].train)
        return query.network_outputs[items], query

    def _get_preprocessor(self) -> SingleGraphPreprocessor:
        preprocessor = super()._get_preprocessor()
        assert isinstance(preprocessor, SingleGraphPreprocessor)
        return preprocessor

    def _encode_input_labels(self, source: Any) -> np.ndarray | None:
        """Return the labels of `source`, or None if neither the network nor a stage reads them."""
        preprocessor = self._get_preprocessor()
        if preprocessor.label_feature_count or any(stage.reads_labels for stage in self.stages):
            return preprocessor.encode_labels(source)
        return None

    def _make_folds(
        self, source: Any, graph: GraphsTuple, labels: np.ndarray, is_scoring: bool = False
    ) -> list[Fold]:
        preprocessor = self._get_preprocessor()
        is_observed = has_label(labels)
        is_observed[preprocessor.find_held_out_nodes(source, self.split, is_scoring)] = False
        return make_folds(graph, preprocessor.hash_features(source), np.flatnonzero(is_observed))

    def _bind_graph(
        self, graph: GraphsTuple, labels: np.ndarray | None
    ) -> Callable[[np.ndarray, np.ndarray], NodeQuery]:
        """Return a function that runs the network for one fold, reusing the graph's operators."""
        run_network = NodeInference(self.model, self.variables, graph, self.mesh)
        get_transition_matrix = cache(partial(build_transition_matrix, run_network.graph))
        width = self._get_preprocessor().label_feature_count

        def make_query(rows: np.ndarray, observed: np.ndarray) -> NodeQuery:
            inputs = (
                graph if labels is None else append_label_features(graph, labels, observed, width)
            )
            outputs = run_network(inputs)
            return NodeQuery(graph, rows, observed, labels, outputs, get_transition_matrix)

        return make_query
