"""The ranking of link candidates, against dense float64 logits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import migraph as mg
from migraph.ensemble.link_heuristics import LinkHeuristics, PairFeatures
from migraph.ensemble.stacking import Stacking
from migraph.estimators.link_candidates import select_largest
from migraph.estimators.link_ranking import rank_new_links
from migraph.estimators.link_scorer import PairScorer
from migraph.preprocessing.base import LinkGraph

STAGES = LinkHeuristics(), Stacking((1.0, 1.0, 1.0, *[0.0] * 7))


@pytest.fixture(autouse=True)
def force_candidate_ranking(monkeypatch):
    monkeypatch.setattr("migraph.estimators.link_ranking.MAX_EXHAUSTIVE_NODES", 0)
    monkeypatch.setattr("migraph.estimators.link_candidates.MAX_LEAF_SIZE", 64)
    monkeypatch.setattr("migraph.estimators.link_candidates.LANDMARK_COUNT", 32)


def build_problem(node_count, is_bipartite=False):
    """Return edges, vectors and types of communities of 32, with a hub and 4 isolated nodes."""
    rng = np.random.default_rng(0)
    nodes = np.arange(node_count)
    sources = nodes.repeat(3)
    targets = sources // 32 * 32 + rng.integers(32, size=len(sources))
    edges = np.r_[np.c_[sources, targets], np.c_[0 * nodes, nodes][3:]]
    edges = edges[(edges < node_count - 4).all(1)]
    vectors = rng.normal(size=(node_count // 32, 8))[nodes // 32]
    vectors = (0.5 * vectors + 0.1 * rng.normal(size=vectors.shape)).astype(np.float32)
    if not is_bipartite:
        return edges, vectors, None
    return edges[edges.sum(1) % 2 == 1], vectors, nodes % 2 == 1


def rank_links(edges, vectors, types, top, hashes=None):
    node_count = len(vectors)
    hashes = np.arange(node_count, dtype=np.uint64) if hashes is None else hashes
    graph = mg.from_edges(*edges.T, node_count)
    scorer = PairScorer(STAGES, vectors, PairFeatures(graph, hashes))
    return rank_new_links(scorer, LinkGraph(graph, hashes, np.zeros(node_count, bool)), types, top)


def compute_dense_logits(edges, vectors, types):
    """Return the logits of `STAGES`, with −inf for the pairs that must not be suggested."""
    A = np.zeros((len(vectors), len(vectors)))
    A[*edges.T] = A[*edges.T[::-1]] = 1
    np.fill_diagonal(A, 0)
    discounted = A / np.maximum(A.sum(0), 1) ** 0.5
    logits = vectors.astype(float) @ vectors.T
    logits += np.log1p(10 * discounted @ A) + np.log1p(10 * discounted @ discounted @ A)
    logits[A + np.eye(len(A)) > 0] = -np.inf
    if types is not None:
        logits[types[:, None] == types] = -np.inf
    return logits


@pytest.mark.parametrize("is_bipartite", [False, True])
@pytest.mark.parametrize(("node_count", "top"), [(512, 10), (128, 200)])
def test_candidates_contain_the_best_new_links(node_count, top, is_bipartite):
    problem = build_problem(node_count, is_bipartite)
    pairs = rank_links(*problem, top)
    logits = compute_dense_logits(*problem)
    expected_counts = np.minimum(np.isfinite(logits).sum(1), top)
    assert_array_equal(pairs[:, 0], np.arange(node_count).repeat(expected_counts))
    assert len(np.unique(pairs, axis=0)) == len(pairs)
    actual = logits[*pairs.T]
    assert np.isfinite(actual).all()
    assert (np.diff(actual)[np.diff(pairs[:, 0]) == 0] < 1e-4).all()
    thresholds = np.sort(logits, 1)[:, -top:][:, 0]
    assert (actual >= thresholds[pairs[:, 0]]).mean() > 0.9


def test_candidates_do_not_depend_on_row_order(rng):
    edges, vectors, _ = build_problem(512)
    vectors = vectors.round()  # Equal vectors cause ties.
    order = rng.permutation(512)
    permuted_edges = rng.permutation(np.argsort(order)[edges])
    actual = order[rank_links(permuted_edges, vectors[order], None, 3, order.astype(np.uint64))]
    actual = actual[np.argsort(actual[:, 0], kind="stable")]
    assert_array_equal(actual, rank_links(edges, vectors, None, 3))


def test_number_of_scored_pairs_is_linear_beside_a_hub(monkeypatch):
    pair_counts = []
    predict = Stacking.predict

    def count_pairs(self, predictions, query):
        pair_counts[-1] += predictions.outputs.size
        return predict(self, predictions, query)

    monkeypatch.setattr(Stacking, "predict", count_pairs)
    for node_count in 512, 2048:
        pair_counts.append(0)
        rank_links(*build_problem(node_count), 10)
    assert pair_counts[1] < 6 * pair_counts[0]


def test_largest_values_are_selected_per_row_in_stable_order():
    rows = np.array([0, 0, 0, 0, 2, 3, 3, 3])
    values = np.array([-2, -1, -np.inf, -1, 5, -3, np.inf, 0])
    assert select_largest(rows, values, 2).tolist() == [1, 3, 4, 6, 7]
