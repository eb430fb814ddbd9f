"""A baseline: the Weisfeiler–Lehman subtree kernel with a support vector machine."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jraph import GraphsTuple

from migraph.datasets import Dataset, Split
from migraph.graphs.colour_refinement import refine_colours
from migraph.training.metrics import LOWER_IS_BETTER
from migraph.training.tasks import Task
from migraph.utils.serialization import register_stored_class

MAX_GRAPHS = 20_000
SVM_COSTS = (0.1, 1.0, 10.0, 100.0, 1000.0)


class KernelResult(NamedTuple):
    """The scores for one number of refinement `rounds` and one SVM penalty `cost` (C)."""

    rounds: int
    cost: float
    val_score: float
    test_score: float


@register_stored_class("WeisfeilerLehman")
@dataclass(frozen=True)
class WeisfeilerLehman:
    """The subtree kernel of Shervashidze et al. 2011. It requires the `kernel` extra.

    Attributes:
        rounds: the maximum number of colour refinement rounds. The actual number and the SVM's C
            are selected on the validation subset.
    """

    rounds: int = 5

    def fit(self, data: Dataset, split: Split) -> KernelResult:
        """Run a grid search, and return the result with the best validation score."""
        if data.level != "graph":
            raise ValueError(
                f"WeisfeilerLehman requires level='graph', but {data.name} has "
                f"level={data.level!r}."
            )
        if len(data.labels) > MAX_GRAPHS or self.rounds < 1:
            raise ValueError(
                f"WeisfeilerLehman requires rounds >= 1 and at most {MAX_GRAPHS:,} graphs; got "
                f"rounds={self.rounds} and {len(data.labels):,} graphs. GIN has no such limit."
            )
        data.check_split(split)
        task = Task.of(data)
        inner_products = np.zeros(1)
        squared_norms = np.zeros(1)
        results = []
        for rounds, counts in enumerate(count_subtrees(data.graph, self.rounds)):
            inner_products = inner_products + (counts @ counts[split.train].T).toarray()
            squared_norms = squared_norms + counts.power(2).sum(1)
            if rounds == 0:
                continue
            norms = np.sqrt(np.maximum(squared_norms, 1))
            kernel = inner_products / np.outer(norms, norms[split.train])
            for cost in SVM_COSTS:
                outputs = _predict_with_svm(data, kernel, split.train, cost)
                val_score = task.score(data, split.val, outputs[split.val])
                test_score = task.score(data, split.test, outputs[split.test])
                results.append(KernelResult(rounds, cost, val_score, test_score))
        select_best = min if data.metric in LOWER_IS_BETTER else max
        return select_best(results, key=lambda result: result.val_score)


def count_subtrees(graphs: GraphsTuple, rounds: int) -> list[scipy.sparse.csr_array]:
    """Return a graph-by-colour count matrix for the initial colouring and for each round.

    Each distinct row of node features is one initial colour. Edge weights are ignored.
    """
    graph_count = len(graphs.n_node)
    graph_indices = np.repeat(np.arange(graph_count), graphs.n_node)
    _, initial_colours = np.unique(graphs.nodes, axis=0, return_inverse=True)
    counts = []
    for hashes in refine_colours(graphs, initial_colours, 0, rounds):
        _, colours = np.unique(hashes, return_inverse=True)
        entries = np.ones(len(graph_indices)), (graph_indices, colours)
        counts.append(scipy.sparse.csr_array(entries, shape=(graph_count, colours.max() + 1)))
    return counts


def _predict_with_svm(
    data: Dataset, kernel: np.ndarray, train_indices: np.ndarray, cost: float
) -> np.ndarray:
    """Fit one SVM per target, and return outputs for all graphs in the shape of a network's."""
    try:
        from sklearn.svm import SVC, SVR
    except ModuleNotFoundError as error:
        raise ValueError(
            'WeisfeilerLehman requires scikit-learn: pip install -e ".[kernel]"'
        ) from error

    def predict_target(labels: np.ndarray) -> np.ndarray:
        is_labelled = ~np.isnan(labels[train_indices])
        rows = train_indices[is_labelled]
        similarities = kernel[:, is_labelled]
        if data.task == "regression":
            regressor = SVR(kernel="precomputed", C=cost).fit(similarities[rows], labels[rows])
            return regressor.predict(similarities)
        if len(np.unique(labels[rows])) < 2:
            return np.full(len(labels), 1.0 if labels[rows].any() else -1.0)
        classifier = SVC(kernel="precomputed", C=cost).fit(similarities[rows], labels[rows])
        return classifier.decision_function(similarities)

    if data.task != "classification":
        return np.stack([predict_target(labels) for labels in data.labels.T], 1)
    if data.num_outputs == 2:
        return np.outer(predict_target(data.labels), [-1, 1])
    return np.stack([predict_target(data.labels == label) for label in range(data.num_outputs)], 1)
