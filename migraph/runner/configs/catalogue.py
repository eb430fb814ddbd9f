"""The datasets and models that a config name can refer to."""

from typing import Literal, NamedTuple

from migraph import nn
from migraph.runner.experiment import BenchmarkConfig
from migraph.solvers import PeacemanRachford
from migraph.training import GraphTask, NodeTask, WeisfeilerLehman

type Model = nn.GraphModel | WeisfeilerLehman
type DatasetName = Literal[
    "csv", "chains", "cora_link",
    "cora", "citeseer", "pubmed", "cornell", "texas", "wisconsin", "chameleon",
    "minesweeper", "chameleon_filtered", "photo", "computers", "physics", "arxiv",
    "mutag", "ptc", "cox2", "proteins", "nci1",
]  # fmt: skip
# The models of one family share their presets.
type ModelFamily = Literal[
    "mignn_adaptive", "mignn_deep", "mignn_gated", "mignn_plain", "mignn_residual", "mignn_blend",
    "mignn_mon", "mignn_nkdp", "ignn", "eignn", "gind", "eignn_published", "gind_published",
    "gcn", "gcnii", "egnn", "gcnii_10splits", "gdc", "geom_gcn",
    "gin", "gin_published", "dcnn", "dgcnn", "fdgnn", "gsn", "sin", "cin", "wl",
]  # fmt: skip

CITATION_DATASETS: tuple[DatasetName, ...] = ("cora", "citeseer", "pubmed")
WEB_DATASETS: tuple[DatasetName, ...] = ("cornell", "texas", "wisconsin", "chameleon")
GRAPH_DATASETS: tuple[DatasetName, ...] = ("mutag", "ptc", "cox2", "proteins", "nci1")

# "csv" has no entry, since the user supplies its files.
DATASETS: dict[str, BenchmarkConfig] = {
    "chains": BenchmarkConfig("chains", directed=True),
    **{
        name: BenchmarkConfig(name, "geom-gcn", scaling="rows")
        for name in (*CITATION_DATASETS, *WEB_DATASETS)
    },
    "cora_link": BenchmarkConfig("cora", scaling="rows", links=True),
    "minesweeper": BenchmarkConfig("minesweeper"),
    "chameleon_filtered": BenchmarkConfig("chameleon_filtered"),
    "photo": BenchmarkConfig("photo", "given"),
    "computers": BenchmarkConfig("computers", "given"),
    "physics": BenchmarkConfig("physics"),
    "arxiv": BenchmarkConfig("ogbn_arxiv"),
    "mutag": BenchmarkConfig("mutag", scaling="columns"),
    "proteins": BenchmarkConfig("proteins", scaling="columns"),
    "nci1": BenchmarkConfig("nci1", scaling="columns"),
    "ptc": BenchmarkConfig("ptc_mr", scaling="columns"),
    "cox2": BenchmarkConfig("cox2", scaling="columns", attributes=True),
}


class ModelEntry(NamedTuple):
    """A model that has a config name.

    Attributes:
        model: the model before any preset is applied.
        family: its key in the preset tables. With None it gets each table's default preset.
        supported_datasets: the datasets that the model supports. Empty means all datasets.
    """

    model: Model
    family: ModelFamily | None = None
    supported_datasets: tuple[DatasetName, ...] = ()


MODELS: dict[str, ModelEntry] = {
    "mignn_adaptive": ModelEntry(NodeTask.model, "mignn_adaptive", ("csv",)),
    "mignn_deep": ModelEntry(nn.MIGNN_Deep(), "mignn_deep"),
    "mignn_gated": ModelEntry(nn.MIGNN_Gated(), "mignn_gated"),
    "mignn_plain": ModelEntry(nn.MIGNN(), "mignn_plain"),
    "mignn_residual": ModelEntry(nn.MIGNN_Residual(), "mignn_residual"),
    "mignn_blend": ModelEntry(GraphTask.model, "mignn_blend", GRAPH_DATASETS),
    "mignn_mon": ModelEntry(nn.MIGNN_Mon(), "mignn_mon"),
    **{
        f"mignn_n{K}d{P}{suffix}": ModelEntry(
            nn.MIGNN_NKDP(solver=PeacemanRachford(K), order=P, truncated=truncated), "mignn_nkdp"
        )
        for suffix, truncated in (("", False), ("_literal", True))
        for K in (1, 3, 5)
        for P in (1, 3, 5)
    },
    "ignn": ModelEntry(nn.IGNN(), "ignn"),
    "eignn": ModelEntry(nn.EIGNN(), "eignn"),
    "gind": ModelEntry(nn.GIND(), "gind"),
    "eignn_published": ModelEntry(nn.PublishedEIGNN(), "eignn_published", CITATION_DATASETS),
    "gind_published": ModelEntry(nn.PublishedGIND(), "gind_published", CITATION_DATASETS),
    "gcn": ModelEntry(nn.GCN(), "gcn"),
    "gcn_sct": ModelEntry(nn.GCN(control="shared"), "gcn"),
    "gcnii": ModelEntry(nn.GCNII(), "gcnii"),
    "gcnii_sct": ModelEntry(nn.GCNII(control="shared"), "gcnii"),
    "egnn": ModelEntry(nn.EGNN(), "egnn"),
    "egnn_sct": ModelEntry(nn.EGNN(control="shared"), "egnn"),
    "gcnii_10splits": ModelEntry(nn.GCNII(), "gcnii_10splits", CITATION_DATASETS),
    "mlp": ModelEntry(nn.MLP()),
    "appnp": ModelEntry(nn.APPNP()),
    "gdc": ModelEntry(nn.GDC(), "gdc"),
    "gin": ModelEntry(nn.GIN(), "gin"),
    "geom_gcn": ModelEntry(nn.GeomGCN(), "geom_gcn", CITATION_DATASETS),
    "gin_published": ModelEntry(nn.PublishedGIN(), "gin_published", GRAPH_DATASETS),
    "dcnn": ModelEntry(nn.DCNN(), "dcnn", GRAPH_DATASETS),
    "dgcnn": ModelEntry(nn.DGCNN(), "dgcnn", GRAPH_DATASETS),
    "fdgnn": ModelEntry(nn.FDGNN(), "fdgnn", GRAPH_DATASETS),
    "gsn": ModelEntry(nn.GSN(input_dropout=0.0), "gsn", GRAPH_DATASETS),
    "sin": ModelEntry(nn.SIN(input_dropout=0.0), "sin", GRAPH_DATASETS),
    "cin": ModelEntry(nn.CIN(input_dropout=0.0), "cin", GRAPH_DATASETS),
    "wl": ModelEntry(WeisfeilerLehman(), "wl", GRAPH_DATASETS),
}
# The name of a config with one of these models may end in a layer count.
DEEP_MODELS = ("gcn", "gcn_sct", "gcnii", "gcnii_sct", "egnn", "egnn_sct")
