"""Plot the tables of an explanation with Matplotlib."""

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

POSITIVE_COLOUR = "#1f77b4"
NEGATIVE_COLOUR = "#e8710a"
ZERO_COLOUR = "#b5b5b5"
MAX_GRAPH_LEVEL_NODES = 60  # plotted for a graph-level explanation
MAX_LABEL_LENGTH = 24


def plot_explanation(
    title: str,
    nodes: pd.DataFrame,
    edges: pd.DataFrame,
    features: pd.DataFrame,
    by_hops: pd.Series | None,
    top_count: int,
) -> Figure:
    """Return a figure of the subgraph, the feature importances and, unless None, `by_hops`."""
    figure = Figure(figsize=(11, 6), layout="constrained")
    mosaic = [["graph", "features"], ["graph", "features" if by_hops is None else "hops"]]
    panels = figure.subplot_mosaic(mosaic, width_ratios=(2, 1))  # type: ignore[arg-type]
    _plot_subgraph(panels["graph"], nodes, edges, top_count)
    _plot_features(panels["features"], features.head(8)[::-1])
    if by_hops is not None:
        panels["hops"].plot(by_hops.index.to_numpy(int), 100 * by_hops.to_numpy(), "ko-", ms=3)
        panels["hops"].set(xlabel="hops away", ylabel="% of importance", ylim=(0, None))
        panels["hops"].locator_params("x", integer=True)
    handles = [Patch(color=colour) for colour in (POSITIVE_COLOUR, NEGATIVE_COLOUR)]
    labels = "raises it", "lowers it"
    figure.legend(handles, labels, loc="outside lower left", ncols=2, frameon=False)
    figure.suptitle(title, parse_math=False)
    return figure


def _plot_features(axes: Axes, features: pd.DataFrame) -> None:
    positions = range(len(features))
    axes.barh(positions, features.importance, color=_select_colours(features.influence))
    axes.set_yticks(positions, map(_truncate_label, features.feature), parse_math=False)
    axes.set(title="Features", xlabel="importance")


def _plot_subgraph(axes: Axes, nodes: pd.DataFrame, edges: pd.DataFrame, top_count: int) -> None:
    # Nodes are identified by row index, because the node types of a bipartite graph may share ids.
    row_by_id = pd.Series(nodes.index, nodes.iloc[:, 0].array)
    row_by_id = row_by_id[~row_by_id.index.duplicated()]
    endpoints = np.stack([row_by_id.loc[ids].to_numpy() for ids in (edges.source, edges.target)], 1)
    hops = nodes.hops.to_numpy(float, na_value=np.inf) if "hops" in nodes else None
    if hops is None:
        visible_rows = {*nodes.index[:MAX_GRAPH_LEVEL_NODES]}
    else:
        visible_rows = {*nodes.index[nodes.importance > 0][:top_count], *np.flatnonzero(hops == 0)}
        visible_rows |= {*endpoints[edges.importance > 0][:top_count].ravel()}
        visible_rows = _add_paths_to_root(visible_rows, endpoints, hops)
    visible_nodes = nodes.loc[sorted(visible_rows)]
    is_visible_edge = np.isin(endpoints, [*visible_rows]).all(1)
    positions = _compute_layout(endpoints[is_visible_edge], visible_nodes.index)

    widths = 0.5 + 5 * edges.importance[is_visible_edge] / (edges.importance.max() or 1)
    edge_colours = _select_colours(edges.influence[is_visible_edge])
    for pair, width, colour in zip(endpoints[is_visible_edge], widths, edge_colours, strict=True):
        axes.plot(*np.transpose([positions[row] for row in pair]), c=colour, lw=width, zorder=1)

    sizes = 30 + 600 * visible_nodes.importance / (nodes.importance.max() or 1)
    outline_widths = 0 if hops is None else [0 if hop else 2.5 for hop in hops[visible_nodes.index]]
    points = np.array([positions[row] for row in visible_nodes.index])
    node_colours = _select_colours(visible_nodes.influence)
    x, y = points.T
    axes.scatter(x, y, sizes, node_colours, edgecolors="k", linewidths=outline_widths)
    labels = visible_nodes.iloc[:, 0].astype(str)
    if "atom" in visible_nodes.columns[1:]:
        labels = visible_nodes.atom + " " + labels
    for point, label, size in zip(points, labels, sizes, strict=True):
        axes.annotate(
            _truncate_label(label),
            point,
            (0, 3 + size**0.5 / 2),
            textcoords="offset points",
            ha="center",
            parse_math=False,
            size=8,
        )
    title_suffix = "" if hops is None else "; a black ring marks the subject"
    axes.set_title(f"Larger nodes and thicker edges matter more{title_suffix}", size=10)
    axes.margins(0.08)
    axes.set_axis_off()


def _compute_layout(endpoints: np.ndarray, node_rows: pd.Index) -> dict[int, np.ndarray]:
    graph = nx.Graph(endpoints.tolist())
    graph.add_nodes_from(node_rows)
    if nx.is_connected(graph):
        return nx.kamada_kawai_layout(graph)
    return nx.spring_layout(graph, seed=0)


def _add_paths_to_root(rows: set[int], endpoints: np.ndarray, hops: np.ndarray) -> set[int]:
    """Return `rows` and the nodes on a shortest path from each of them to a node at 0 hops.

    Each step takes the first eligible edge in `endpoints`, which is the most important one.
    """
    is_source_farther = hops[endpoints[:, 0]] > hops[endpoints[:, 1]]
    children, parents = np.where(is_source_farther[:, None], endpoints, endpoints[:, ::-1]).T
    is_eligible = hops[children] > hops[parents]
    parent_by_child: dict[int, int] = {}
    for child, parent in zip(
        children[is_eligible].tolist(), parents[is_eligible].tolist(), strict=True
    ):
        parent_by_child.setdefault(child, parent)
    path_rows = set(rows)
    for row in rows:
        while row in parent_by_child:
            row = parent_by_child[row]
            path_rows.add(row)
    return path_rows


def _select_colours(attributions: pd.Series) -> list[str]:
    return [
        POSITIVE_COLOUR if value > 0 else NEGATIVE_COLOUR if value < 0 else ZERO_COLOUR
        for value in attributions
    ]


def _truncate_label(label: object) -> str:
    text = str(label)
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"
