"""The output of `--list`."""

import textwrap

from migraph.datasets.load import (
    data_root,
    detect_dataset_format,
    list_local_datasets,
    normalize_dataset_name,
)
from migraph.runner.configs.catalogue import CITATION_DATASETS, DATASETS, GRAPH_DATASETS

INTRODUCTION = """A config is <data>_<model>. Start with one of these:

  --config chains_mignn   generated chains; needs no data and takes seconds
  --config cora_mignn     node classes on Cora
  --config mutag_mignn    graph classes on MUTAG
  --config csv_mignn --data.edges edges.csv --data.nodes nodes.csv --data.label club"""

MODEL_DESCRIPTIONS = {
    "mignn": "our best model for the data; use this unless you are comparing",
    "mignn_<variant>": "one of plain, gated, deep, residual, adaptive (csv), blend (graphs)",
    "mignn_mon": "the published MIGNN with a monotone W",
    "mignn_n<K>d<P>": "the published MIGNN with K Neumann terms and P hops, each 1, 3 or 5; "
    "add _literal for the truncated series",
    "other implicit": "ignn eignn gind",
    "deep": "gcn gcnii egnn; add _sct for smoothness control, and a depth: cora_gcn_sct_32",
    "baselines": f"mlp appnp gdc gin; for {', '.join(CITATION_DATASETS)} also geom_gcn "
    "gcnii_10splits eignn_published gind_published",
    "for graphs only": "wl gin_published dcnn dgcnn fdgnn gsn sin cin",
}


def format_config_list() -> str:
    """Return the names of all datasets and models, with a short description of each group."""
    node_datasets = [name for name in DATASETS if name not in (*GRAPH_DATASETS, "cora_link")]
    unlisted_datasets = _find_unlisted_datasets()
    examples = f", such as {', '.join(unlisted_datasets)}" if unlisted_datasets else ""
    dataset_descriptions = {
        "your own": "csv, for tables of a graph, of many graphs, or of molecules",
        "nodes": " ".join(node_datasets),
        "graphs": " ".join(GRAPH_DATASETS),
        "links": "cora_link",
        "any other": "add --data.name NAME, for a Planetoid, Geom-GCN, TU, OGB or npz set under "
        f"MIGRAPH_DATA{examples}",
    }
    sections = [
        INTRODUCTION,
        _format_section("Data", dataset_descriptions),
        _format_section("Models", MODEL_DESCRIPTIONS),
    ]
    return "\n\n".join(sections)


def _find_unlisted_datasets() -> list[str]:
    """Return the readable datasets under MIGRAPH_DATA that have no catalogue entry."""
    listed_names = {normalize_dataset_name(data.name) for data in DATASETS.values()}
    readable_names = (
        name for name in list_local_datasets() if detect_dataset_format(data_root() / name / "raw")
    )
    return [name for name in readable_names if normalize_dataset_name(name) not in listed_names]


def _format_section(title: str, descriptions: dict[str, str]) -> str:
    lines = (
        textwrap.fill(text, 96, initial_indent=f"  {name:<17}", subsequent_indent=" " * 19)
        for name, text in descriptions.items()
    )
    return "\n".join([title, *lines])
