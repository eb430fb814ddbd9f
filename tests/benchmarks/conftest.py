import pytest

from benchmarks.common import cases
from migraph.sparse import SparseMatrix


@pytest.fixture
def tiny_graph(monkeypatch):
    graph = cases.generate_graph(60, 150)
    features = cases.make_node_matrices(graph, 12)[0]
    graph = graph._replace(nodes=SparseMatrix.from_scipy(features * (features > 1)))
    monkeypatch.setattr(cases, "load_graph", lambda name: graph)
    return graph
