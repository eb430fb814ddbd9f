"""Read the weight column of an edge list, and check that an input graph has weights."""

from collections.abc import Iterable

import numpy as np

from migraph.datasets.dataset import DataError
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_formats import GraphSource, read_graph_file
from migraph.io.numeric_columns import read_numbers
from migraph.io.options import Options
from migraph.io.table import Table

# An unnamed third column may be a time if it is within these years, or has a larger median.
MIN_YEAR = 1800
MAX_YEAR = 2100
TIMESTAMP_THRESHOLD = 1e7


def read_weights(edges: Table, options: Options) -> tuple[str, np.ndarray] | tuple[None, None]:
    """Return the name and the values of the weight column, if `edges` has one."""
    column = (
        edges.require_column(options.weight)
        if options.weight
        else edges.find_column("weight", "weights")
    )
    is_positional = not (edges.has_header or options.source or options.weight)
    if is_positional:
        column = column or edges.find_column("3")
    if not column:
        return None, None
    weights = read_numbers(edges, column, options.decimal, required=True)
    assert weights is not None
    edges.raise_for_rows(
        ~(weights >= 0), column, "is not a valid edge weight, which must be at least 0."
    )
    is_in_year_range = weights.min() >= MIN_YEAR and weights.max() <= MAX_YEAR
    if is_positional and (is_in_year_range or np.median(weights) > TIMESTAMP_THRESHOLD):
        raise DataError(
            f"{edges.name}: column 3 may contain weights or timestamps. Pass weight=3 to use it as "
            "weights, or source=1, target=2 to ignore it."
        )
    return column, weights


def require_weights(
    graph: AttributedGraph, sources: Iterable[GraphSource], options: Options
) -> None:
    """Raise a `DataError` unless all `sources`, which were read as `graph`, have edge weights."""
    weight_name = options.weight or "weight"
    if not all(_has_weights(source, weight_name, graph) for source in sources):
        raise DataError(
            "The model was trained with edge weights, but the input graph has none. Pass them as "
            f"the edge column or attribute {weight_name!r}. An adjacency matrix whose entries are "
            "all 1 is unweighted."
        )


def _has_weights(source: GraphSource, weight_name: str, graph: AttributedGraph) -> bool:
    """Return whether `source` has weights. Weights that are all 1 count if they are explicit."""
    source = source if graph.is_weighted else read_graph_file(source)
    if hasattr(source, "adjacency"):
        defaults = source.graph.get("edge_default", {})
        attributes = {str(key).lower() for *_, data in source.edges(data=True) for key in data}
        attributes |= {str(key).lower() for key in defaults}
        return weight_name.lower() in attributes or not source.number_of_edges()
    if hasattr(source, "edge_index"):
        keys = {key.lower() for key in source.keys()}  # noqa: SIM118
        return bool(keys & {"edge_weight", "weight"}) or np.ndim(source.edge_attr) == 1
    return graph.is_weighted or not len(graph.graph.senders)
