"""Build, check, convert, batch and pad `jraph.GraphsTuple`s."""

from migraph.graphs.accessors import Edges, count_nodes, graph_partition, weighted_edges
from migraph.graphs.batching import Capacity, padded_batches, take_graphs
from migraph.graphs.build import from_edges, to_undirected
from migraph.graphs.convert import from_networkx, from_pyg, from_scipy, to_scipy
from migraph.graphs.distance import longest_distance
from migraph.graphs.validation import check_graph

__all__ = [
    "Capacity",
    "Edges",
    "check_graph",
    "count_nodes",
    "from_edges",
    "from_networkx",
    "from_pyg",
    "from_scipy",
    "graph_partition",
    "longest_distance",
    "padded_batches",
    "take_graphs",
    "to_scipy",
    "to_undirected",
    "weighted_edges",
]
