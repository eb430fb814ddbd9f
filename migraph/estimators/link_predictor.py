"""Score and rank candidate links in one graph."""

from typing import Any

import numpy as np
import pandas as pd

from migraph.datasets.dataset import Dataset
from migraph.ensemble.link_heuristics import PairFeatures, PairQuery
from migraph.estimators.link_ranking import rank_new_links
from migraph.estimators.link_scorer import PairScorer
from migraph.estimators.predictor import Predictor
from migraph.explain.explainers import explain_link
from migraph.explain.explanation import Explanation
from migraph.preprocessing.base import SingleGraphPreprocessor
from migraph.preprocessing.node_preprocessor import NodePreprocessor
from migraph.training import LinkTask
from migraph.training.inference import NodeInference


class LinkPredictor(Predictor):
    """The network gives a vector per node, and scores a pair by their inner product."""

    level = "pair"
    _task_description = "links"
    _explain_arguments = {"link": "link=(source, target)"}

    def predict_links(
        self, graph: Any, nodes: Any = None, pairs: Any = None, top: int = 10
    ) -> pd.DataFrame:
        preprocessor = self._get_preprocessor()
        source = self._read_with_warnings(graph, nodes, None)
        scorer = self._create_scorer(source)
        if pairs is None:
            links = preprocessor.get_link_graph(source)
            pair_rows = rank_new_links(scorer, links, preprocessor.find_node_types(source), top)
        else:
            pair_rows = preprocessor.read_pairs(pairs, source)
        probabilities = LinkTask("multilabel").decode_outputs(scorer.score_pairs(pair_rows))
        rows = preprocessor.get_output_rows(source)
        ids = (rows.index_labels if rows.ids is None else rows.ids).array
        frame = pd.DataFrame({"source": ids[pair_rows[:, 0]], "target": ids[pair_rows[:, 1]]})
        return frame.infer_objects().assign(probability=probabilities[:, 0])

    def _compute_outputs(self, source: Any, is_scoring: bool = False) -> np.ndarray:
        """Return the node vectors. The stages apply to pairs, in `PairScorer`."""
        graph = self._get_preprocessor().transform(source)
        return NodeInference(self.model, self.variables, graph, self.mesh)(graph)

    def _compute_embeddings(self, source: Any) -> np.ndarray:
        return self._compute_outputs(source)

    def _explain_source(self, source: Any, arguments: dict[str, Any]) -> Explanation:
        if "link" not in arguments:
            raise self._make_explain_error("requires `link`")
        preprocessor = self._get_preprocessor()
        assert isinstance(preprocessor, NodePreprocessor)

        def score_pairs(source: Any, pair_rows: np.ndarray) -> np.ndarray:
            return self._create_scorer(source).score_pairs(pair_rows)

        return explain_link(self, preprocessor, source, arguments["link"], score_pairs)

    def _predict_held_out_items(
        self, data: Dataset, source: Any, items: np.ndarray
    ) -> tuple[np.ndarray, PairQuery]:
        assert data.pairs is not None
        preprocessor = self._get_preprocessor()
        encoded_order = np.argsort(preprocessor.get_output_rows(source).item_indices)
        node_hashes = preprocessor.get_link_graph(source).node_hashes[encoded_order]
        # Unlike `source`, `data.graph` lacks the held-out edges.
        vectors = NodeInference(self.model, self.variables, data.graph, self.mesh)(data.graph)
        query = PairQuery(PairFeatures(data.graph, node_hashes), data.pairs[items])
        return LinkTask.compute_pair_logits(vectors, data.pairs[items]), query

    def _get_preprocessor(self) -> SingleGraphPreprocessor:
        preprocessor = super()._get_preprocessor()
        assert isinstance(preprocessor, SingleGraphPreprocessor)
        return preprocessor

    def _create_scorer(self, source: Any) -> PairScorer:
        preprocessor = self._get_preprocessor()
        vectors = self._compute_outputs(source)[preprocessor.get_output_rows(source).item_indices]
        links = preprocessor.get_link_graph(source)
        return PairScorer(self.stages, vectors, PairFeatures(links.graph, links.node_hashes))
