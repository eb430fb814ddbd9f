"""Link prediction, from an edge list to the top-ranked predicted links."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import migraph as mg
from migraph.training import Settings
from tests.helpers.communities import make_communities

pytestmark = pytest.mark.slow


def test_edge_list_model_predicts_new_links_within_communities(monkeypatch):
    edges, nodes = make_communities()
    model = mg.train(edges, task="link", verbose=False)
    assert model.scores["test"] > 0.65
    suggestions = model.predict_links(edges, top=3)
    suggested_pairs = set(map(frozenset, suggestions.to_numpy()[:, :2]))
    assert suggested_pairs.isdisjoint(map(frozenset, edges.to_numpy()))
    topics = nodes.set_index("id").topic
    is_same_topic = topics[suggestions.source].to_numpy() == topics[suggestions.target].to_numpy()
    assert is_same_topic.mean() > 0.9
    assert_frame_equal(model.predict_links(edges, pairs=suggestions), suggestions)

    monkeypatch.setattr("migraph.estimators.link_ranking.MAX_EXHAUSTIVE_NODES", 0)
    candidates = model.predict_links(edges, top=3)
    assert_frame_equal(model.predict_links(edges, pairs=candidates), candidates)
    assert len(candidates.merge(suggestions)) > 0.95 * len(suggestions)


def test_pairs_do_not_need_the_training_column_names():
    edges = make_communities()[0].set_axis(["payer", "payee"], axis=1)
    options = {"settings": Settings(epochs=1), "verbose": False}
    model = mg.train(edges, task="link", source="payer", target="payee", **options)
    suggestions = model.predict_links(edges, top=1)
    for pairs in suggestions, suggestions.to_numpy()[:, :2].tolist():
        assert_frame_equal(model.predict_links(edges, pairs=pairs), suggestions)


def test_top_links_are_robust_to_a_noise_column_and_to_id_order(rng):
    edges, nodes = make_communities()
    nodes = nodes[["id"]].assign(noise=rng.normal(size=150))
    model = mg.train(edges, nodes, task="link", verbose=False)
    assert model.scores["test"] > 0.72

    def predict_top_pairs(edges, nodes):
        return set(map(tuple, model.predict_links(edges, nodes, top=3).to_numpy()[:, :2]))

    extended_edges = pd.concat([edges, pd.DataFrame({"source": ["a1"], "target": "a2"})])
    extended_nodes = pd.concat([nodes, pd.DataFrame({"id": ["a1", "a2"]})])
    extended_pairs = predict_top_pairs(extended_edges, extended_nodes)
    assert len(predict_top_pairs(edges, nodes) & extended_pairs) > 435


@pytest.mark.parametrize("shared_ids", [False, True])
def test_bipartite_top_links_join_different_node_types(shared_ids, rng):
    users = rng.integers(40, size=300)
    films = 10 * (users % 3) + rng.integers(10, size=300) + (0 if shared_ids else 100)
    edges = pd.DataFrame({"userId": users, "movieId": films})
    model = mg.train(edges, task="link", bipartite=shared_ids or None, verbose=False)
    suggestions = model.predict_links(edges, top=1)
    assert_frame_equal(model.predict_links(edges, pairs=suggestions), suggestions)
    source, target = suggestions[["source", "target"]].to_numpy(int).T
    assert shared_ids or ((source < 100) != (target < 100)).all()
    assert (target % 100 // 10 == source % 3)[source < 100].mean() > 0.8
