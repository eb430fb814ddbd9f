"""Compare the real datasets with their published statistics."""

import hashlib

import numpy as np
import pytest

from migraph.datasets import download, load
from migraph.sparse import SparseMatrix

# Graphs, nodes, undirected edges without self loops, features, classes and splits.
EXPECTED_COUNTS = {
    "cora": (1, 2708, 5278, 1433, 7, 1),
    "citeseer": (1, 3327, 4552, 3703, 6, 1),
    "pubmed": (1, 19717, 44324, 500, 3, 1),
    "cornell": (1, 183, 277, 1703, 5, 10),
    "texas": (1, 183, 279, 1703, 5, 10),
    "wisconsin": (1, 251, 450, 1703, 5, 10),
    "chameleon": (1, 2277, 31371, 2325, 5, 10),
    "mutag": (188, 3371, 3721, 7, 2, 10),
    "ptc_mr": (344, 4915, 5054, 18, 2, 10),
    "cox2": (467, 19252, 20289, 8 + 3, 2, 10),
    "proteins": (1113, 43471, 81044, 3 + 1, 2, 10),
    "nci1": (4110, 122747, 132753, 37, 2, 10),
    "physics": (1, 34493, 247962, 8415, 5, 10),
    "photo": (1, 7650, 119081, 745, 8, 10),
    "minesweeper": (1, 10000, 39402, 7, 2, 10),
    "chameleon_filtered": (1, 890, 8854, 2325, 5, 10),
    "ogbn-arxiv": (1, 169343, 1157799, 0, 40, 1),
    "ogbg-molbace": (1513, 51577, 55768, 0, 2, 1),
}


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_dataset_matches_published_counts(real_data, name):
    data = load(name, real_data, features=not name.startswith("ogb"))
    graph = data.to_undirected().graph
    edge_count = (graph.senders < graph.receivers).sum()
    graph_counts = len(graph.n_node), graph.n_node.sum(), edge_count, graph.nodes.shape[1]
    assert (*graph_counts, data.num_outputs, len(data.splits)) == EXPECTED_COUNTS[name]


@pytest.mark.parametrize(
    ("name", "options", "sizes", "metric"),
    [
        ("cora", {}, [140, 500, 1000], "accuracy"),
        ("cora", {"split": "geom-gcn"}, [1192, 796, 497], "accuracy"),
        ("pubmed", {}, [60, 500, 1000], "accuracy"),
        ("physics", {}, [100, 150, 34243], "accuracy"),
        ("minesweeper", {}, [5000, 2500, 2500], "roc_auc"),
        ("ogbn-arxiv", {"features": False}, [90941, 29799, 48603], "accuracy"),
        ("ogbg-molbace", {}, [1210, 151, 152], "roc_auc"),
    ],
)
def test_split_sizes_and_metric_match_published_protocol(real_data, name, options, sizes, metric):
    data = load(name, real_data, **options)
    assert ([len(subset) for subset in data.splits[0]], data.metric) == (sizes, metric)


def test_physics_features_are_sparse_and_binary(real_data):
    features = load("physics", real_data).graph.nodes
    assert isinstance(features, SparseMatrix)
    assert np.unique(features.by_row.values).tolist() == [1]


def test_recorded_checksums_match_real_files(real_data):
    for name, digests in download.read_checksums().items():
        for filename, digest in digests.items():
            content = (real_data / name / "raw" / filename).read_bytes()
            assert hashlib.sha256(content).hexdigest() == digest
