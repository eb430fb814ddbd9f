import numpy as np
import pytest

import migraph as mg
from migraph.io.graph_reader import read_attributed_graph

torch = pytest.importorskip("torch", reason="needs the peers extra")
pyg = pytest.importorskip("torch_geometric")


def make_path_graph(**overrides):
    attributes = {"x": torch.eye(4), "edge_index": torch.tensor([[0, 1, 2], [1, 2, 3]])}
    return pyg.data.Data(**attributes | overrides)


@pytest.mark.parametrize("name", ["edge_weight", "weight", "Weight", "edge_attr"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_from_pyg_reads_each_weight_attribute(name, dtype):
    data = make_path_graph(
        x=torch.eye(4, dtype=dtype), **{name: torch.tensor([1.0, 2, 4], dtype=dtype)}
    )
    assert mg.from_pyg(data).edges.tolist() == [1, 2, 4]


def test_from_pyg_groups_appended_self_loops_by_graph():
    batch = pyg.transforms.AddSelfLoops()(
        pyg.data.Batch.from_data_list([make_path_graph(), make_path_graph()])
    )
    for data in batch, pyg.data.Data(x=batch.x, edge_index=batch.edge_index, batch=batch.batch):
        second_graph = mg.graphs.take_graphs(mg.from_pyg(data), np.array([1]))
        assert (mg.graphs.to_scipy(second_graph).toarray() == np.eye(4) + np.eye(4, k=1)).all()


def test_masks_accept_indices_and_invalid_attributes_raise():
    data = make_path_graph(train_mask=torch.tensor([0, 3]), test_mask=torch.tensor([0, 1, 0, 0]))
    assert read_attributed_graph(data).nodes.frame.split.tolist() == ["train", "test", "", "train"]
    for overrides, message in [
        ({"train_mask": torch.tensor([9])}, "train_mask is neither"),
        ({"train_mask": torch.tensor([1]), "val_mask": torch.tensor([1])}, "shares nodes"),
        ({"edge_index": data.edge_index.T}, r"shape \(2, edges\)"),
        ({"batch": torch.tensor([1, 1, 0, 0])}, "ascending"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_attributed_graph(make_path_graph(**overrides))
