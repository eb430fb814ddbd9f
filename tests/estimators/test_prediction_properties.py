"""Seeded properties of trained models: which labels they read, and their invariances."""

from dataclasses import replace
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rdkit import Chem
from sklearn import metrics

import migraph as mg
from migraph.cli import predict, run
from migraph.datasets import DataError
from migraph.io.text_columns import TEXT_DTYPE
from migraph.training import GraphTask, LinkTask, NodeTask

pytestmark = pytest.mark.slow

NODE_COUNT = 90
# The solver's tolerance bounds the invariances, so it is far below the tests' tolerance.
TOLERANCE = {"tol": 1e-6}
NODE_TASKS = {
    "classes": ["class"],
    "multilabel": ["tag_a", "tag_b"],
    "regression": ["amount"],
    "featureless": ["class"],
    "plain": ["class"],
}
node_tasks = pytest.mark.parametrize("task", NODE_TASKS)
graph_tasks = pytest.mark.parametrize("task", ["molecules", "graphs"])


def parametrize_seeds(test):
    return settings(max_examples=3)(given(seed=st.integers(1, 1000))(test))


def make_tables(task, seed=0):
    """Return the weighted edges and the nodes of a graph of three communities."""
    rng = np.random.default_rng(seed)
    classes = np.arange(NODE_COUNT) % 3
    probabilities = np.where(classes[:, None] == classes, 0.2, 0.015)
    pairs = np.argwhere(np.triu(rng.random(probabilities.shape) < probabilities, 1))
    edges = pd.DataFrame(pairs, columns=["source", "target"])
    nodes = pd.DataFrame({"id": range(NODE_COUNT), "x": classes + 2 * rng.normal(size=NODE_COUNT)})
    nodes["class"] = classes
    nodes["amount"] = classes + rng.normal(size=NODE_COUNT) / 4
    nodes["tag_a"], nodes["tag_b"] = 1 * (classes > 0), 1 * (classes < 2)
    features = [] if task in ("featureless", "plain") else ["x"]
    columns = ["id", *features, *NODE_TASKS.get(task, [])]
    return edges.assign(weight=rng.integers(1, 5, len(edges))), nodes[columns]


@cache
def train_on_one_graph(task):
    if task == "links":
        model = LinkTask.model.clone(hidden=4, **TOLERANCE)
        options = {"task": "link", "settings": replace(LinkTask.settings, epochs=3)}
    else:
        model = (
            mg.nn.GCN(hidden=8)
            if task == "plain"
            else mg.nn.Adaptive(hidden=8, layers=1, **TOLERANCE)
        )
        options = {"label": NODE_TASKS[task], "settings": replace(NodeTask.settings, epochs=3)}
    return mg.train(*make_tables(task), model=model, verbose=False, **options)


def predict_values(model, *arguments):
    return model.predict(*arguments).select_dtypes(float).to_numpy()


def change_labels(nodes, task, rows):
    changed = nodes.copy()
    for column in NODE_TASKS[task]:
        changed.loc[rows, column] = (nodes.loc[rows, column] + 1) % (2 if "tag" in column else 3)
    return changed


def mask_labels(nodes, task, mask):
    return nodes.assign(**{column: nodes[column].mask(mask) for column in NODE_TASKS[task]})


def get_subset_rows(model, nodes, subset):
    return nodes.id.astype(str).argsort().to_numpy()[getattr(model.split, subset)]


def to_networkx(edges, nodes):
    graph = nx.Graph()
    graph.add_nodes_from(nodes.set_index("id").to_dict("index").items())
    graph.add_edges_from(
        nx.from_pandas_edgelist(edges, edge_attr=[*edges][2:] or None).edges.data()
    )
    return graph


@node_tasks
@parametrize_seeds
def test_prediction_reads_neighbours_labels_but_not_its_own(task, seed):
    model = train_on_one_graph(task)
    edges, nodes = make_tables(task)
    rng = np.random.default_rng(seed)
    expected = predict_values(model, edges, nodes)
    for row in rng.choice(NODE_COUNT, 3):
        actual = predict_values(model, edges, change_labels(nodes, task, [row]))
        assert_array_equal(actual[row], expected[row])

    # The table does not mark the subsets of a random split, so the labels of all three are read.
    for subset in "train", "val", "test":
        source, target, _ = (
            edges[edges.source.isin(get_subset_rows(model, nodes, subset))]
            .sample(random_state=rng)
            .iloc[0]
        )
        table = mask_labels(nodes, task, nodes.id == target)
        before = predict_values(model, edges, table)[target]
        after = predict_values(model, edges, change_labels(table, task, [source]))[target]
        assert (before != after).any()


@node_tasks
@parametrize_seeds
def test_prediction_ignores_labels_marked_as_held_out_in_any_subgraph(task, seed):
    model = train_on_one_graph(task)
    edges, nodes = make_tables(task)
    rng = np.random.default_rng(seed)
    nodes = nodes.assign(Split=rng.choice(["train", "Valid", "test", ""], NODE_COUNT))[:60]
    edges = edges[edges.target < 60]
    masked = mask_labels(nodes, task, nodes.Split.isin(["Valid", "test"])).drop(columns="Split")
    assert_array_equal(predict_values(model, edges, nodes), predict_values(model, edges, masked))


@node_tasks
@parametrize_seeds
def test_evaluate_reproduces_reported_scores_without_reading_held_out_labels(task, seed):
    model = train_on_one_graph(task)
    edges, nodes = make_tables(task)
    shuffled_edges = edges.sample(frac=1, random_state=seed)
    for subset, other_subset in ("val", "test"), ("test", "val"):
        changed = change_labels(nodes, task, get_subset_rows(model, nodes, other_subset))
        scores = model.evaluate(shuffled_edges, changed.sample(frac=1, random_state=seed))
        assert scores[subset] == pytest.approx(model.scores[subset], abs=1e-4)


@node_tasks
@parametrize_seeds
def test_evaluate_scores_only_labelled_rows_of_marked_subsets(task, seed):
    model = train_on_one_graph(task)
    edges, nodes = make_tables(task, seed)
    is_test = nodes.id % 2 == 0
    is_blank = np.random.default_rng(seed).random(NODE_COUNT) < 0.3
    table = mask_labels(nodes, task, is_blank).assign(split=np.where(is_test, "test", "train"))
    outputs = predict_values(model, edges, mask_labels(table, task, is_test))[is_test & ~is_blank]
    labels = nodes[NODE_TASKS[task]][is_test & ~is_blank]
    if task == "regression":
        expected = metrics.root_mean_squared_error(labels, outputs)
    elif task == "multilabel":
        expected = metrics.roc_auc_score(labels, outputs)
    else:
        expected = metrics.accuracy_score(labels, outputs.argmax(1))
    scores = model.evaluate(edges, table)
    assert scores.keys() == {"train", "test", "all"}
    assert scores["test"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("task", [*NODE_TASKS, "links"])
@pytest.mark.parametrize("change", ["row order", "networkx", "both directions", "added component"])
@parametrize_seeds
def test_prediction_is_invariant_to_graph_representation(task, change, seed):
    model = train_on_one_graph(task)
    edges, nodes = make_tables(task)
    pairs = edges[["source", "target"]][:20] // 2 + [0, 45]

    def predict_in_id_order(*graph):
        if task == "links":
            return model.predict_links(*graph, pairs=pairs).probability
        return model.predict(*graph).sort_values("id").select_dtypes(float)[:NODE_COUNT]

    if change == "row order":
        graph = edges.sample(frac=1, random_state=seed), nodes.sample(frac=1, random_state=seed)
    elif change == "networkx":
        graph = (to_networkx(edges, nodes.sample(frac=1, random_state=seed)),)
    elif change == "both directions":
        reverse = edges.rename(columns={"source": "target", "target": "source"})
        graph = pd.concat([edges, reverse]), nodes
    else:
        other_edges, other_nodes = make_tables(task, seed)
        other_edges = other_edges * [1, 1, 10 ** (seed % 10)] + [1000, 1000, 0]
        other_nodes = other_nodes.assign(id=other_nodes.id + 1000)
        graph = pd.concat([other_edges, edges]), pd.concat([other_nodes, nodes])
    assert_allclose(predict_in_id_order(*graph), predict_in_id_order(edges, nodes), atol=1e-3)


@node_tasks
def test_labelled_component_does_not_change_an_unlabelled_one(task):
    model = train_on_one_graph(task)
    edges, nodes = make_tables(task)
    extended_edges = pd.concat([edges, edges + np.array([1000, 1000, 0])])
    extended_nodes = pd.concat(
        [nodes.drop(columns=NODE_TASKS[task]), nodes.assign(id=nodes.id + 1000)]
    )
    actual = predict_values(model, extended_edges, extended_nodes)[:NODE_COUNT]
    assert_allclose(actual, predict_values(model, edges, nodes, []), atol=1e-3)


@node_tasks
@parametrize_seeds
def test_prediction_is_invariant_to_renaming_ids(task, seed):
    model = train_on_one_graph(task)
    rng = np.random.default_rng(seed)
    permutation = rng.permutation(NODE_COUNT)
    for edges, nodes in make_tables(task), make_tables(task, seed):  # The second reuses the ids.
        expected = predict_values(model, edges, nodes)
        for ids in permutation, np.char.add("node ", permutation.astype(str)):
            renamed = edges.assign(source=ids[edges.source], target=ids[edges.target])
            actual = predict_values(model, renamed, nodes.assign(id=ids))
            assert_allclose(actual, expected, atol=1e-3)


@node_tasks
@parametrize_seeds
def test_prediction_is_invariant_to_label_representation(task, seed):
    model = train_on_one_graph(task)
    edges, nodes = make_tables(task)
    nodes = mask_labels(nodes, task, np.random.default_rng(seed).random(NODE_COUNT) < 0.5)
    expected = predict_values(model, edges, nodes)
    columns = NODE_TASKS[task]
    labels, features = nodes[columns], nodes.drop(columns=columns)
    forms = [labels.to_numpy(), labels[::-1], nodes.set_index("id")[columns][::-1]]
    forms += [] if task == "regression" else [labels.fillna(-1).astype(int).to_numpy()]
    for label in forms:
        assert_array_equal(predict_values(model, edges, features, label), expected)
    renamed = labels.add_prefix("new ")
    assert_array_equal(predict_values(model, edges, features.join(renamed), [*renamed]), expected)


@pytest.mark.parametrize("task", [*NODE_TASKS, "links"])
def test_saved_model_raises_on_missing_labels_and_weights(task, tmp_path):
    train_on_one_graph(task).save(tmp_path)
    model = mg.load_model(tmp_path)
    edges, nodes = make_tables(task)
    assert model.preprocessor == train_on_one_graph(task).preprocessor
    predict_any = model.predict_links if task == "links" else model.predict
    unweighted = edges.drop(columns="weight")
    graph = to_networkx(unweighted, nodes)
    for arguments in (unweighted, nodes), (graph,), (nx.to_scipy_sparse_array(graph), nodes):
        with pytest.raises(DataError, match="trained with edge weights"):
            predict_any(*arguments)
    if task != "links":
        with pytest.raises(DataError, match=r"no label column .* label=\[\]"):
            model.predict(edges, nodes.drop(columns=NODE_TASKS[task]))


@pytest.mark.parametrize("dtype", [np.int64, np.int32, str])
def test_ids_keep_their_type(dtype):
    edges = make_tables("links")[0].astype({"source": dtype, "target": dtype})
    ids = {*edges.source, *edges.target}
    expected_dtype = (
        TEXT_DTYPE if dtype is str else dtype
    )  # pandas 2 holds text as objects by default
    model = train_on_one_graph("featureless")
    for returned in model.predict(edges, label=[]).id, model.embed(edges).index:
        assert ({*returned}, returned.dtype) == (ids, expected_dtype)
    nodes = make_tables("links")[1].astype({"id": dtype})
    links = train_on_one_graph("links").predict_links(edges, nodes, pairs=edges[:5])
    expected = edges[["source", "target"]][:5].astype(expected_dtype)
    pd.testing.assert_frame_equal(links[["source", "target"]], expected)


def test_predict_command_raises_on_missing_labels(tmp_path):
    model = train_on_one_graph("classes")
    edges, nodes = make_tables("classes")
    model.save(tmp_path)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.rename(columns={"class": "club"}).to_csv(tmp_path / "nodes.csv", index=False)
    paths = tmp_path, *(tmp_path / f"{name}.csv" for name in ("edges", "nodes", "out"))
    with pytest.raises(DataError, match="--no-labels"):
        predict.main(*paths)
    for options, label in ({"label": ("club",)}, "class"), ({"labels": False}, []):
        predict.main(*paths, overwrite=True, **options)
        actual = pd.read_csv(paths[-1]).select_dtypes(float)
        assert_allclose(actual, predict_values(model, edges, nodes, label), atol=1e-5)


def test_benchmark_model_reads_passed_labels_except_the_predicted_nodes(tmp_path):
    command = "--config chains_gcn --data.length 5 --data.label_inputs True --model.hidden 4"
    run.main(f"{command} --training.epochs 2 --seeds 1 --out {tmp_path}".split())
    model = mg.load_model(tmp_path)
    data = mg.datasets.chains(5)
    assert model.evaluate(data)["test"] == pytest.approx(model.scores["test"])
    with pytest.raises(DataError, match="reads known labels"):
        model.predict(data.graph)
    labels = np.where(np.arange(len(data.labels)) == 2, 1 - data.labels, data.labels)
    before, after = (predict_values(model, data.graph, None, y) for y in (data.labels, labels))
    assert_array_equal(after[2], before[2])
    assert (after != before).any()
    assert (predict_values(model, data.graph, None, []) != before).any()


def make_collection(task):
    """Return an object array of SMILES or networkx graphs, and random labels."""
    rng = np.random.default_rng(0)
    items = np.empty(100, object)
    for index in range(100):
        if task == "molecules":
            items[index] = "C" + "".join(rng.choice(["C", "C(O)", "C(N)", "CS", "C(F)"], 3))
        else:
            items[index] = nx.gnm_random_graph(5, 5, seed=index % 70)
            nx.set_edge_attributes(items[index], 1 + index % 70 % 3, "weight")
    return items, rng.permutation(np.arange(100) % 2)


@cache
def train_on_collection(task):
    items, labels = make_collection(task)
    options = {"model": GraphTask.model.clone(hidden=4, layers=1, **TOLERANCE), "plain": False}
    options |= {"smiles": "smiles"} if task == "molecules" else {}
    training_settings = replace(GraphTask.settings, epochs=2)
    return mg.train([*items], label=labels, settings=training_settings, verbose=False, **options)


@graph_tasks
@parametrize_seeds
def test_graph_evaluate_reproduces_reported_scores_in_any_order(task, seed, tmp_path):
    train_on_collection(task).save(tmp_path, overwrite=True)
    model = mg.load_model(tmp_path)
    items, labels = make_collection(task)
    order = np.random.default_rng(seed).permutation(len(items))
    shuffled = [*items[order]]
    if task == "molecules":
        molecules = map(Chem.MolFromSmiles, shuffled)
        shuffled = [Chem.MolToRandomSmilesVect(m, 1, randomSeed=seed)[0] for m in molecules]
    scores = model.evaluate(shuffled, label=labels[order])
    assert scores.keys() == {"train", "val", "test"}
    assert {subset: scores[subset] for subset in model.scores} == pytest.approx(model.scores)


@graph_tasks
@parametrize_seeds
def test_graph_evaluate_skips_blank_labels(task, seed):
    model = train_on_collection(task)
    items, labels = make_collection(task)
    blank, labelled = np.array_split(np.random.default_rng(seed).permutation(model.split.test), 2)
    masked = np.where(np.isin(range(len(labels)), blank), np.nan, labels)
    expected = metrics.accuracy_score(
        labels[labelled], model.predict([*items]).prediction[labelled]
    )
    assert model.evaluate([*items], label=masked)["test"] == pytest.approx(expected)


def test_molecule_evaluate_separates_split_subsets_in_a_partial_table():
    model = train_on_collection("molecules")
    items, labels = make_collection("molecules")
    rows = np.r_[model.split.test, model.split.train[:30]]
    scores = model.evaluate([*items[rows]], label=labels[rows])
    assert scores.keys() == {"train", "test", "all"}
    assert scores["test"] == pytest.approx(model.scores["test"])


@graph_tasks
@parametrize_seeds
def test_graph_prediction_is_invariant_to_order_and_other_graphs(task, seed):
    model = train_on_collection(task)
    items, _ = make_collection(task)
    expected = predict_values(model, [*items])
    rows = np.random.default_rng(seed).permutation(len(items))[:40]
    assert_allclose(predict_values(model, [*items[rows]]), expected[rows], atol=1e-3)
    assert_allclose(predict_values(model, [items[0]]), expected[:1], atol=1e-3)


def test_graph_model_raises_on_missing_weights():
    model = train_on_collection("graphs")
    items, _ = make_collection("graphs")
    for graphs in [nx.path_graph(3)], [items[1], nx.path_graph(3)], [mg.from_edges([0], [1])]:
        with pytest.raises(DataError, match="trained with edge weights"):
            model.predict(graphs)
