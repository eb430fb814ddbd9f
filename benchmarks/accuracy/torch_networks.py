"""PyTorch Geometric's GCN and GraphSAGE, with residuals and norms, as accuracy baselines."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional
from torch_geometric.nn import GCNConv, SAGEConv

from benchmarks.accuracy.baselines import Baseline, get_adjacency, get_features
from migraph.datasets import Dataset

WIDTH, LAYERS, EPOCHS, CHECK_EVERY = 64, 3, 200, 5


def _to_tensor(x: Any) -> torch.Tensor:
    if not scipy.sparse.issparse(x):
        return torch.tensor(x, dtype=torch.float32)
    x = scipy.sparse.csr_array(x, dtype=np.float32)
    return torch.sparse_csr_tensor(x.indptr, x.indices, x.data, x.shape, check_invariants=False)


def _train_network(layer: Any, data: Dataset) -> Iterator[np.ndarray]:
    torch.manual_seed(0)
    x = _to_tensor(get_features(data))
    A = _to_tensor(get_adjacency(data))
    train = data.splits[0].train
    labels = torch.tensor(data.labels[train]).long()
    dropout_rate = 0.5 if x.is_sparse_csr else 0.2
    input_layer = torch.nn.Linear(x.shape[1], WIDTH)
    head = torch.nn.Linear(WIDTH, data.num_outputs)
    blocks = [(layer(WIDTH, WIDTH), torch.nn.LayerNorm(WIDTH)) for _ in range(LAYERS)]
    modules = torch.nn.ModuleList(
        [input_layer, head, *(part for block in blocks for part in block)]
    )
    optimizer = torch.optim.Adam(
        modules.parameters(), 0.01, weight_decay=5e-4 if x.is_sparse_csr else 0.0
    )

    def compute_outputs(training: bool) -> torch.Tensor:
        h = functional.dropout(x @ input_layer.weight.T + input_layer.bias, dropout_rate, training)
        for convolution, norm in blocks:
            h = h + functional.dropout(norm(convolution(h, A)).relu(), dropout_rate, training)
        return head(h)

    for epoch in range(1, EPOCHS + 1):
        optimizer.zero_grad()
        functional.cross_entropy(compute_outputs(True)[train], labels).backward()
        optimizer.step()
        if epoch % CHECK_EVERY == 0:
            with torch.no_grad():
                outputs_on_host = compute_outputs(False).numpy()
            yield outputs_on_host


NETWORKS: dict[str, Baseline] = {
    "GCN": partial(_train_network, partial(GCNConv, cached=True)),
    "GraphSAGE": partial(_train_network, SAGEConv),
}
