"""Splits of user data have no leakage between subsets, and the metric is defined on each."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

import migraph as mg
from migraph.datasets import DataError, Split
from migraph.estimators.training import read_training_data
from migraph.io.options import Options

RINGS = [f"C1{'C' * size}{atom}1" for size in range(1, 6) for atom in "CNOS"]
RING_MOLECULES = pd.DataFrame({"smiles": [side + ring for ring in RINGS for side in ("C", "CC")]})
PATH_EDGES = pd.DataFrame({"source": range(59), "target": range(1, 60)})


def build_dataset(source, nodes=None, label=None, seed=0, **options):
    data, *_ = read_training_data(source, nodes, label, None, Options(**options), seed)
    return data


def split_molecules(table, seed=0, **options):
    return build_dataset(table, label="y", seed=seed, smiles="smiles", **options)


def make_replicates():
    """Return 30 alcohols as three equivalent SMILES each, and each row's molecule index."""
    templates = "C{}O", "OC{}", "[OH]C{}"
    smiles = [template.format("C" * length) for template in templates for length in range(30)]
    return pd.DataFrame({"smiles": smiles, "y": np.arange(90) % 30 % 2}), np.arange(90) % 30


@pytest.mark.parametrize("seed", range(2))
def test_replicates_are_assigned_to_one_subset(seed):
    table, molecules = make_replicates()
    split = split_molecules(table, seed).splits[0]
    assert [len(rows) for rows in split] == [72, 9, 9]
    assert [len({*molecules[rows]}) for rows in split] == [24, 3, 3]


def test_split_column_keeps_its_test_rows_and_drops_their_replicates():
    table, molecules = make_replicates()
    data = split_molecules(table.assign(split=np.where(table.index < 6, "test", "train")))
    train, val, test = data.splits[0]
    assert_array_equal(test, range(6))
    assert sum(len({*molecules[rows]}) for rows in (train, val, test)) == 30
    assert "without 12 replicates" in data.protocol


def test_scaffold_column_defines_split_only_if_it_has_subset_names():
    table = RING_MOLECULES.assign(y=np.arange(40) / 7)
    expected = split_molecules(table, split="scaffold").splits[0]
    for scaffolds in np.repeat(RINGS, 2), np.arange(40) // 2, "":
        actual = split_molecules(table.assign(scaffold=scaffolds), split="scaffold").splits[0]
        np.testing.assert_equal(actual, expected)
    subsets = np.resize(["train", "train", "val", "test"], 40)
    actual = split_molecules(table.assign(scaffold=subsets), split="scaffold").splits[0]
    assert_array_equal(actual.test, np.flatnonzero(subsets == "test"))


def test_scaffold_split_raises_on_empty_or_single_class_subset():
    acyclic, _ = make_replicates()
    with pytest.raises(DataError, match=r"train subset of the split by scaffold has no.*random"):
        split_molecules(acyclic, split="scaffold")
    with pytest.raises(DataError, match=r"roc_auc .* val subset .*by scaffold.* set metric"):
        split_molecules(RING_MOLECULES.assign(y=np.arange(40) > 30), split="scaffold")


@pytest.mark.parametrize(
    ("positive_rows", "message"),
    [
        ([0, 1, 50], "roc_auc is undefined on the val subset"),
        ([0, 1, 40], "roc_auc is undefined on the test subset"),
        ([40, 50], "train subset .* have the same class"),
    ],
)
def test_split_column_with_single_class_subset_raises(positive_rows, message):
    nodes = pd.DataFrame({"id": range(60), "y": np.isin(range(60), positive_rows)})
    nodes["split"] = np.repeat(["train", "val", "test"], [40, 10, 10])
    with pytest.raises(DataError, match=message):
        build_dataset(PATH_EDGES, nodes, "y")


@pytest.mark.parametrize("label", ["y", ["y", "copy"]], ids=["classes", "multilabel"])
@pytest.mark.parametrize("seed", range(3))
def test_random_split_includes_rare_class_in_each_subset(label, seed):
    nodes = pd.DataFrame({"id": range(60), "y": (np.arange(60) < 3).astype(int)})
    data = build_dataset(PATH_EDGES, nodes.assign(copy=nodes.y), label, seed)
    assert all(data.labels[rows].any() for rows in data.splits[0])


def test_fit_raises_on_empty_or_single_class_validation_subset():
    data = replace(mg.datasets.chains(5), metric="roc_auc")
    zeros, ones = (np.flatnonzero(data.labels == label) for label in (0, 1))
    train = np.r_[zeros[:9], ones[:9]]
    test = np.r_[zeros[20:], ones[20:]]
    for val, message in (
        (zeros[9:20], "undefined on the val subset"),
        (zeros[:0], "val subset .* empty"),
    ):
        with pytest.raises(DataError, match=message):
            mg.training.fit(mg.nn.MLP(), data, Split(train, val, test))


def make_random_edges(bipartite, node_count):
    edge_count = 2 * node_count if bipartite else node_count
    pairs = np.random.default_rng(0).integers(node_count, size=(edge_count, 2))
    return pd.DataFrame(pairs[pairs[:, 0] != pairs[:, 1]], columns=["source", "target"])


@pytest.mark.parametrize("input_format", ["edge list", "networkx", "bipartite"])
def test_training_degrees_do_not_predict_held_out_links_of_a_random_graph(input_format):
    edges = make_random_edges(input_format == "bipartite", 10_000)
    graph = nx.from_pandas_edgelist(edges) if input_format == "networkx" else edges
    data = build_dataset(graph, task="link", bipartite=input_format == "bipartite")
    split = data.splits[0]
    held_out = np.concatenate([split.val, split.test])
    pairs, labels = data.pairs[held_out], data.labels[held_out, 0]
    degrees = np.bincount(data.graph.senders, minlength=data.graph.n_node[0])[pairs]
    assert roc_auc_score(labels, degrees.min(1)) == pytest.approx(0.5, abs=0.04)
    assert all(data.labels[rows].mean() == 0.5 for rows in data.splits[0])
    non_links = pairs[labels == 0]
    links = data.pairs[data.labels[:, 0] == 1]
    assert len(np.unique(np.r_[non_links, links], axis=0)) == len(non_links) + len(links)
    assert data.kinds is None or (data.kinds[pairs].sum(1) == 1).all()


def test_link_split_raises_if_all_edges_are_isolated():
    edges = pd.DataFrame({"source": range(0, 80, 2), "target": range(1, 80, 2)})
    with pytest.raises(DataError, match="between nodes that have a training edge"):
        build_dataset(edges, task="link")


@pytest.mark.slow
def test_link_model_scores_at_chance_level_on_sparse_random_graph():
    model = mg.train(make_random_edges(False, 3000), task="link", verbose=False)
    assert model.scores["test"] == pytest.approx(0.5, abs=0.08)
