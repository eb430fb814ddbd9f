"""Quantities are not parsed as classes, and node labels are not parsed as graph labels."""

import numpy as np
import pandas as pd
import pytest

from migraph.datasets import DataError
from migraph.estimators.training import read_training_data
from migraph.io.options import Options
from migraph.io.table import Table
from migraph.preprocessing.target_encoder import TargetEncoder


def read_targets(labels, **options):
    table = Table("t", pd.DataFrame({"y": labels}))
    options = Options(label="y", **options)
    encoder = TargetEncoder.from_table(table, options)
    return encoder, encoder.encode_labels(table, options)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    "label", [">10", "< 0.1", "≥1e4", "~5", "0.5 nM", "3µM", "5%", "2 ± 1", "1.5;2.5", "inactive"]
)
def test_non_numeric_label_among_numbers_raises_with_valid_hints(label, count):
    labels = ["1.1", "2.0", "0.12"] + [label] * count
    with pytest.raises(DataError, match="task='classification'") as error:
        read_targets(labels)
    assert f"missing={[label]}" in str(error.value)
    encoder, values = read_targets(labels, missing=[label])
    assert encoder.task == "regression"
    assert np.isnan(values).sum() == count
    encoder, _ = read_targets(labels, task="classification")
    assert len(encoder.names) == 4
    with pytest.raises(DataError, match="list it in `missing`"):
        read_targets(labels, task="regression")


@pytest.mark.parametrize(
    "template", ["{} nM", "{}.5nM", "{},5 mg/L", ">{}", "${}00k", "pH {}.4", "{} °C"]
)
def test_labels_with_units_or_bounds_raise(template):
    with pytest.raises(DataError, match="is not a plain number"):
        read_targets([template.format(index + 1) for index in range(8)] * 3)


@pytest.mark.parametrize(
    "classes",
    [
        ["class 1", "class 2"],
        ["0_negative", "1_positive"],
        ["18-25", "26-35"],
        ["3D printing", "art", "law"],
        ["01", "02"],
        ["2020-01-01", "2021-01-01"],
    ],
)
def test_names_with_digits_are_parsed_as_classes(classes):
    encoder, _ = read_targets(classes * 3)
    assert encoder.names == tuple(classes)


def test_integer_lists_are_inferred_as_multilabel():
    encoder, _ = read_targets(["1|2", "2", "3; 1"] * 3)
    assert (encoder.task, encoder.names) == ("multilabel", ("1", "2", "3"))


@pytest.mark.parametrize("node_counts", [[3, 4, 5] * 4, [4] * 12], ids=["ragged", "equal"])
def test_node_labels_in_pyg_graph_list_raise(node_counts):
    torch = pytest.importorskip("torch")
    pyg = pytest.importorskip("torch_geometric")

    def make_graphs(make_labels):
        edges = torch.tensor([[0, 1], [1, 2]])
        return [pyg.data.Data(torch.randn(n, 2), edges, y=make_labels(n)) for n in node_counts]

    def count_labels(source, label=None):
        data, *_ = read_training_data(source, None, label, None, Options(), 0)
        return len(data.labels)

    for make_labels in lambda n: torch.arange(n) % 2, lambda n: torch.rand(n, 3):
        graphs = make_graphs(make_labels)
        with pytest.raises(DataError, match="one row for each node"):
            count_labels(graphs)
        assert count_labels(pyg.data.Batch.from_data_list(graphs)) == sum(node_counts)
        assert count_labels(graphs, np.arange(12) / 7) == 12
    assert count_labels(make_graphs(lambda n: torch.rand(1, 4))) == 12
    with pytest.raises(DataError, match="must all have one size"):
        count_labels([*make_graphs(lambda n: torch.rand(1)), *make_graphs(lambda n: torch.rand(2))])


def test_pyg_test_mask_defines_test_subset_without_train_mask():
    torch = pytest.importorskip("torch")
    pyg = pytest.importorskip("torch_geometric")
    nodes = torch.arange(40)
    edges = torch.stack([nodes, nodes.roll(1)])
    graph = pyg.data.Data(torch.randn(40, 2), edges, y=nodes % 2, test_mask=nodes < 6)
    data, _, _, network = read_training_data(graph, None, None, None, Options(), 0)
    assert sorted(network.sort_order[data.splits[0].test]) == [*range(6)]
    assert sum(map(len, data.splits[0])) == 40
