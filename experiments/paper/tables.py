"""The layout of the result tables: the four from the slides, and one for the best presets."""

from collections.abc import Mapping, Sequence
from typing import Literal

from migraph.runner.configs.catalogue import (
    CITATION_DATASETS,
    DEEP_MODELS,
    GRAPH_DATASETS,
    WEB_DATASETS,
)
from migraph.runner.configs.registry import ConfigName
from migraph.runner.published import DEPTHS

TableName = Literal["best", "citation", "graphs", "web", "depth"]
# Config names by row label and column label.
type Grid = Mapping[str, Mapping[str, ConfigName]]

DATASET_LABELS: dict[str, str] = {
    "cora": "Cora",
    "citeseer": "CiteSeer",
    "pubmed": "PubMed",
    "physics": "Physics",
    "arxiv": "ogbn-arxiv",
    **{name: name.title() for name in WEB_DATASETS},
    **{name: name.upper() for name in GRAPH_DATASETS},
}
# In ascending order of training time.
DATASETS_BY_COST = (
    *("cornell", "texas", "wisconsin", "mutag", "ptc", "cora", "chameleon"),
    *("cox2", "citeseer", "proteins", "nci1", "pubmed", "physics", "arxiv"),
)
CITATION_MODELS = (
    *("geom_gcn", "gcnii_10splits", "appnp", "gdc", "gind_published", "gind", "ignn"),
    *("eignn_published", "eignn", "mignn_mon", "mignn_n5d1_literal", "mignn_n5d1"),
)
GRAPH_MODELS = (
    *("wl", "dcnn", "dgcnn", "gin", "fdgnn", "ignn", "gind", "gsn", "sin", "cin", "mignn_mon"),
    *("mignn_n1d1_literal", "mignn_n1d1", "mignn_n3d1_literal", "mignn_n3d1"),
)
WEB_MODELS = ("gcn", "gcn_sct", "gcnii", "gcnii_sct")

# The project's targets for `<data>_mignn` in %, by epoch selection method and dataset. These are
# not from the slides.
TARGET_SCORES: dict[str, dict[str, float]] = {
    "val": {
        "cora": 88.8,
        "citeseer": 78.0,
        "pubmed": 90.3,
        "cornell": 80.0,
        "texas": 86.0,
        "wisconsin": 88.0,
        "chameleon": 72.0,
        "proteins": 75.8,
        "nci1": 80.0,
    },
    "mean_curve": {"mutag": 92.7, "ptc": 68.2, "cox2": 86.5, "proteins": 77.9, "nci1": 84.5},
}


def _build_dataset_grid(models: Sequence[str], datasets: Sequence[str]) -> Grid:
    return {
        f"`{model}`": {DATASET_LABELS[dataset]: ConfigName(dataset, model) for dataset in datasets}
        for model in models
    }


def _build_depth_grid(dataset: str) -> Grid:
    return {
        f"`{model}`": {f"{depth} layers": ConfigName(dataset, model, depth) for depth in DEPTHS}
        for model in DEEP_MODELS
    }


# The grids of each table, by title.
TABLES: dict[TableName, dict[str, Grid]] = {
    "best": {
        "nodes": _build_dataset_grid(["mignn"], (*CITATION_DATASETS, *WEB_DATASETS)),
        "graphs": _build_dataset_grid(["mignn"], GRAPH_DATASETS),
    },
    "citation": {"": _build_dataset_grid(CITATION_MODELS, CITATION_DATASETS)},
    "graphs": {"": _build_dataset_grid(GRAPH_MODELS, GRAPH_DATASETS)},
    "web": {"": _build_dataset_grid(WEB_MODELS, WEB_DATASETS)},
    "depth": {
        DATASET_LABELS[dataset]: _build_depth_grid(dataset)
        for dataset in (*CITATION_DATASETS, "physics", "arxiv")
    },
}


def list_grid_configs(grid: Grid) -> list[ConfigName]:
    return [name for row in grid.values() for name in row.values()]


def list_table_configs(table: TableName) -> list[ConfigName]:
    return [name for grid in TABLES[table].values() for name in list_grid_configs(grid)]
