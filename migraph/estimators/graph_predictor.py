"""Predict a label for each of many graphs."""

from typing import Any

import numpy as np
from jraph import GraphsTuple

from migraph.datasets import Dataset
from migraph.ensemble.stage import apply_stages
from migraph.estimators.predictor import Predictor
from migraph.explain.explainers import explain_graph
from migraph.explain.explanation import Explanation
from migraph.graphs import take_graphs
from migraph.preprocessing.graph_preprocessor import GraphPreprocessor
from migraph.training.inference import compute_graph_outputs


class GraphPredictor(Predictor):
    """The network has a readout, and a query of its stages is a batch of encoded graphs."""

    level = "graph"
    _task_description = "graph labels"
    _explain_arguments = {"row": "row=index", "target": "optionally target=name"}

    def _compute_outputs(self, source: Any, is_scoring: bool = False) -> np.ndarray:
        return self._predict_batch(self._get_preprocessor().transform(source))

    def _compute_embeddings(self, source: Any) -> np.ndarray:
        graphs = self._get_preprocessor().transform(source)
        backbone = self.model.clone(out_features=None)
        return compute_graph_outputs(backbone, self.variables, graphs, self.mesh)

    def _explain_source(self, source: Any, arguments: dict[str, Any]) -> Explanation:
        preprocessor = self._get_preprocessor()
        assert isinstance(preprocessor, GraphPreprocessor)
        row, target = arguments.get("row"), arguments.get("target")
        return explain_graph(self, preprocessor, source, row, target, self._predict_batch)

    def _predict_held_out_items(
        self, data: Dataset, source: Any, items: np.ndarray
    ) -> tuple[np.ndarray, GraphsTuple]:
        graphs = take_graphs(data.graph, items)
        return compute_graph_outputs(self.model, self.variables, graphs, self.mesh), graphs

    def _predict_batch(self, graphs: GraphsTuple) -> np.ndarray:
        network_outputs = compute_graph_outputs(self.model, self.variables, graphs, self.mesh)
        return apply_stages(self.stages, network_outputs, graphs)
