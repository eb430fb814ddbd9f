"""The graphs of the accuracy benchmark, as a user would pass them to `migraph.train`."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

import migraph as mg
from migraph.io.label_arrays import read_labelled_graph
from migraph.io.options import Options

TABLES = "twitch_ENGB", "facebook", "air_routes", "pasadena"
OTHERS = "minesweeper", "chameleon_filtered", "Photo", "Computers", "Cora"
Variant = Literal["features", "bare", "noise"]


class BenchmarkInput(NamedTuple):
    graph: Any
    nodes: Any
    label: Any
    options: dict[str, Any]


def load_source(name: str, variant: Variant, links: bool) -> BenchmarkInput:
    """Load a dataset. "bare" drops its features; "noise" adds 4 noise columns and a row index."""
    graph, nodes, label, options = (
        _load_tables(name) if name in TABLES else _load_benchmark_set(name)
    )
    if variant != "features":
        network = read_labelled_graph(graph, nodes, label, Options(**options))[0]
        nodes = network.nodes.frame
    if variant == "bare":
        nodes = nodes[[column for column in nodes if column in (network.id_column, label, "split")]]
        graph = graph.iloc[:, :2] if name in TABLES else graph._replace(nodes=None)
    if variant == "noise":
        noise = np.random.default_rng(1).normal(size=(4, len(nodes)))
        nodes = nodes.assign(row=range(len(nodes)), **dict(zip("pqrs", noise, strict=True)))
    if links:
        return BenchmarkInput(graph, nodes, None, options | {"task": "link", "ignore": label})
    return BenchmarkInput(graph, nodes, label, options)


def _load_tables(name: str) -> BenchmarkInput:
    directory = mg.datasets.data_root() / "tables" / name
    if not directory.is_dir():
        raise mg.datasets.DataError(f"Data directory {directory} does not exist. Set MIGRAPH_DATA.")
    edges, nodes = pd.read_csv(directory / "edges.csv"), directory / "nodes.csv"
    if name == "pasadena":
        return BenchmarkInput(edges, nodes, "eccentricity", {})
    if name == "air_routes":  # the other edges and columns leak the country
        table = pd.read_csv(nodes, keep_default_na=False)
        airports = table.filter(regex="~id|:int|:double|country")[table["~label"] == "airport"]
        routes = edges.loc[edges["~label"] == "route", ["~from", "~to", "dist:int"]]
        return BenchmarkInput(routes, airports, "country:string", {"missing": []})  # NA is Namibia
    node_files = [nodes, directory / "features.json"]
    if name == "facebook":
        return BenchmarkInput(edges, node_files, "page_type", {})
    return BenchmarkInput(edges, node_files, "mature", {"id": "new_id"})


def _load_benchmark_set(name: str) -> BenchmarkInput:
    """Load a benchmark set with its first split."""
    splits: Any = {"Cora": "geom-gcn", "Photo": "given", "Computers": "given"}
    data = mg.datasets.load(name, split=splits.get(name, "public"))
    subsets = np.full(len(data.labels), "", object)
    for subset, indices in data.splits[0]._asdict().items():
        subsets[indices] = subset
    return BenchmarkInput(
        data.graph, pd.DataFrame({"label": data.labels, "split": subsets}), "label", {}
    )
