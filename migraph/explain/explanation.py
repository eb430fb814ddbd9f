"""The attributions of a prediction, as tables keyed by the user's node ids and column names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from migraph.explain.attribution import Attribution

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KNOWN_LABELS = "(known labels)"


@dataclass(frozen=True, repr=False)
class Explanation:
    """Node, edge and feature attributions, each sorted by descending `importance`.

    `influence` is the gradient × input attribution: the approximate decrease of the explained score
    if that input were removed. `importance` is the sum of a row's absolute attributions.

    Attributes:
        subject: a description of the explained prediction.
        nodes: the id of each node, the `importance` and `influence` of its features and label, and
            its distance in `hops` from the explained node or link.
        edges: `source`, `target`, `importance`, `influence`, and whether that was `measured` by
            removing the edge.
        features: `feature`, `importance` and `influence`, summed over all nodes and edges.
    """

    subject: str
    nodes: pd.DataFrame
    edges: pd.DataFrame
    features: pd.DataFrame

    @classmethod
    def from_attribution(
        cls,
        subject: str,
        attribution: Attribution,
        node_ids: pd.Series,
        node_feature_names: Sequence[str],
        edge_feature_names: Sequence[str],
        root_nodes: np.ndarray | Sequence[int],
    ) -> Self:
        """Build the tables from `attribution`, summing the feature columns that have one name.

        Hops are counted from `root_nodes`, which is empty for a graph-level prediction.
        """
        column_names = pd.Series([*edge_feature_names, *node_feature_names, KNOWN_LABELS])
        name_codes, feature_names = pd.factorize(column_names)
        coordinates = np.arange(len(name_codes)), name_codes
        column_to_name = scipy.sparse.csr_array((np.ones(len(name_codes)), coordinates))
        edge_width = len(edge_feature_names)
        by_node = scipy.sparse.hstack([attribution.features, attribution.labels[:, None]], "csr")
        by_node = by_node @ column_to_name[edge_width:]
        by_edge = scipy.sparse.csr_array(attribution.edge_features) @ column_to_name[:edge_width]

        nodes = _sum_attributions(by_node, axis=1)
        if len(root_nodes):
            nodes["hops"] = _count_hops(attribution.endpoints, len(node_ids), root_nodes)
        nodes.insert(0, node_ids.name, node_ids.array, allow_duplicates=True)

        senders, receivers = attribution.endpoints.T
        edges = pd.DataFrame(
            {
                "source": node_ids.array[senders],
                "target": node_ids.array[receivers],
                "importance": np.abs(attribution.edges),
                "influence": attribution.edges,
                "measured": attribution.is_measured,
            }
        )

        features = _sum_attributions(by_node, axis=0) + _sum_attributions(by_edge, axis=0)
        features = features.set_axis(feature_names).rename_axis("feature").reset_index()
        features = features[(features.feature != KNOWN_LABELS) | (features.importance > 0)]
        return cls(subject, *map(_sort_by_importance, (nodes, edges, features)))

    @property
    def by_hops(self) -> pd.Series:
        """The fraction of total node importance at each hop distance from the explained item."""
        if "hops" not in self.nodes:
            raise ValueError("by_hops is defined only for node and link explanations, not graphs.")
        totals = self.nodes.groupby("hops").importance.sum()
        return totals / (totals.sum() or 1)

    def plot(self, top: int = 12) -> "Figure":
        """Plot the subgraph of the `top` nodes and edges, the feature importances and `by_hops`."""
        from migraph.explain.plotting import plot_explanation

        by_hops = self.by_hops if "hops" in self.nodes else None
        return plot_explanation(self.subject, self.nodes, self.edges, self.features, by_hops, top)

    def __repr__(self) -> str:
        previews = [
            table.head(5).to_string(index=False, float_format="{:.3g}".format)
            for table in (self.nodes, self.edges, self.features)
        ]
        return "\n\n".join([self.subject, *previews])


def _count_hops(
    endpoints: np.ndarray, node_count: int, root_nodes: np.ndarray | Sequence[int]
) -> pd.arrays.IntegerArray:
    """Return each node's undirected distance from the nearest root, or NA if it is unreachable."""
    entries = np.ones(len(endpoints)), endpoints.T
    adjacency = scipy.sparse.csr_array(entries, (node_count, node_count))
    hops = dijkstra(adjacency, directed=False, indices=root_nodes, unweighted=True, min_only=True)
    return pd.array(np.where(np.isfinite(hops), hops, np.nan), "Int64")


def _sum_attributions(matrix: scipy.sparse.csr_array, axis: int) -> pd.DataFrame:
    return pd.DataFrame({"importance": abs(matrix).sum(axis), "influence": matrix.sum(axis)})


def _sort_by_importance(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
