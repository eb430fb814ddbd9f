"""The config of an experiment: its data source, model and training settings."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from migraph import datasets
from migraph.datasets import Dataset, Split
from migraph.datasets.geom_gcn_relations import load_relation_edges
from migraph.estimators.training import read_training_data
from migraph.graphs.structural_encoding import add_structural_encoding
from migraph.io.options import Options
from migraph.nn import GraphModel
from migraph.preprocessing.base import TrainingData
from migraph.preprocessing.benchmark_preprocessor import BenchmarkPreprocessor
from migraph.sparse import SparseMatrix
from migraph.training import Settings, WeisfeilerLehman
from migraph.utils.serialization import register_stored_class
from migraph.utils.storage import FORMAT_VERSION


@register_stored_class("Data")
@dataclass(frozen=True)
class BenchmarkConfig:
    """A benchmark set and its preprocessing.

    Attributes:
        name: "chains", a set under MIGRAPH_DATA, or one that can be downloaded.
        split: the protocol of a Planetoid set, or "given" for the one in a set's split directory.
        directed: keep the edges as they are listed, instead of adding their reverses.
        scaling: leave the features unchanged, normalise rows to sum 1, or standardise columns.
        attributes: use a TU set's node attributes in addition to its node labels.
        links: predict held-out edges instead of the labels.
        label_inputs: add the training labels to the inputs of a node model.
        edge_features: read a TU or OGB set's edge labels and features.
        structure: for graph-level sets, add a random-walk structural encoding and a subtree model.
        relations: take the edges from Geom-GCN's file for this embedding, MDS or struc2vec.
        length: the length of each chain.
        classes: the number of classes of the chains.
    """

    name: str
    split: Literal["public", "geom-gcn", "given"] = "public"
    directed: bool = False
    scaling: Literal["none", "rows", "columns"] = "none"
    attributes: bool = False
    links: bool = False
    length: int = 100
    classes: int = 2
    label_inputs: bool = False
    edge_features: bool = False
    structure: bool = False
    relations: str = ""

    def __post_init__(self) -> None:
        if self.name != "chains" and (self.length, self.classes) != (
            BenchmarkConfig.length,
            BenchmarkConfig.classes,
        ):
            raise ValueError(f"length and classes apply only to 'chains'; name is {self.name!r}.")

    def load_data(self, seed: int = 0, format_version: int = FORMAT_VERSION) -> TrainingData:
        """Load the set, and apply all preprocessing that does not depend on the split."""
        if self.name == "chains":
            data = datasets.chains(self.length, self.classes)
        else:
            data = datasets.load(
                self.name,
                split=self.split,
                attributes=self.attributes,
                edge_features=self.edge_features,
            )
        data = load_relation_edges(data, self.relations) if self.relations else data
        data = data if self.directed else data.to_undirected()
        if self.structure:
            if data.level != "graph" or self.scaling == "rows":
                raise ValueError(
                    "structure=True requires graph-level data and a scaling other than 'rows'; "
                    f"{data.name} has level {data.level!r}, and scaling is {self.scaling!r}."
                )
            data = replace(data, graph=add_structural_encoding(data.graph))
        data = data.normalize_rows() if self.scaling == "rows" else data
        if self.label_inputs:
            if data.level != "node" or isinstance(data.graph.nodes, SparseMatrix):
                raise ValueError(
                    f"label_inputs requires node labels and dense features; {data.name} lacks one."
                )
            data = replace(data, label_inputs=data.num_outputs)
        if self.links:
            data = datasets.hold_out_links(data.graph, data.name, seed=seed)
        return TrainingData(data, None, [_summarize_dataset(data)])


@register_stored_class("Tables")
@dataclass(frozen=True)
class TableConfig(Options):
    """Your own graph, as files. Column names are case-insensitive.

    Attributes:
        edges: the edge list.
        nodes: the table with one row per node.
        features: a second node table, or a JSON object that maps each id to a list.
        graphs: for many small graphs, the table with one row per graph or molecule.
    """

    edges: Path | None = None
    nodes: Path | None = None
    features: Path | None = None
    graphs: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # Absolute paths let a run be resumed from any working directory.
        for name in "edges", "nodes", "features", "graphs":
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(path).expanduser().absolute())

    def load_data(self, seed: int = 0, format_version: int = FORMAT_VERSION) -> TrainingData:
        """Read and encode the files under the rules of the storage format `format_version`."""
        source = self.graphs if self.smiles else self.edges
        if source is None or (self.task != "link" and not self.label):
            raise ValueError(
                "Missing input options. Pass --data.edges, --data.nodes and --data.label; or for "
                "link prediction, --data.edges and --data.task link; or for molecules, "
                "--data.graphs, --data.smiles and --data.label."
            )
        if self.graphs and self.features:
            raise ValueError(
                "--data.features cannot be combined with --data.graphs. Add its columns to the "
                "--data.nodes table."
            )
        options = Options(**{field.name: getattr(self, field.name) for field in fields(Options)})
        nodes = self.nodes if self.graphs else list_node_tables(self.nodes, self.features)
        return read_training_data(
            source, nodes, self.label, self.graphs, options, seed, format_version
        )


def list_node_tables(*paths: Path | None) -> list[Path] | None:
    return [path for path in paths if path is not None] or None


@register_stored_class("Experiment")
@dataclass(frozen=True)
class Experiment:
    """The model, data config and training settings of an experiment.

    Attributes:
        seeds: the number of runs if the data has a single split.
        seed: the seed of the first run. It is incremented for each further run.
        splits: the number of runs: the first splits or folds, or with a single split, seeds.
        out: the output directory, by default a new one under runs/.
    """

    data: BenchmarkConfig | TableConfig
    model: GraphModel | WeisfeilerLehman
    training: Settings
    seeds: int = 5
    seed: int = 0
    splits: int | None = None
    out: Path | None = None

    def __post_init__(self) -> None:
        for name, minimum in ("seeds", 1), ("seed", 0), ("splits", 1):
            if (value := getattr(self, name)) is not None and value < minimum:
                raise ValueError(f"{name} is {value}; it must be at least {minimum}.")

    def count_runs(self, data: Dataset) -> int:
        if len(data.splits) == 1:
            return self.splits or self.seeds
        if (self.splits or 0) > len(data.splits):
            raise ValueError(
                f"--splits is {self.splits}, but {data.name} has {len(data.splits)} splits."
            )
        return self.splits or len(data.splits)

    def select_run_data(
        self, data: Dataset, run_index: int, format_version: int = FORMAT_VERSION
    ) -> tuple[Dataset, Split]:
        """Return the data of one run, scaled for its split, and that split."""
        if data.level == "pair" and run_index > 0:  # Each run holds out different edges.
            data = self.data.load_data(self.seed + run_index, format_version).data
        split = data.splits[run_index % len(data.splits)]
        standardizes_columns = (
            isinstance(self.data, BenchmarkConfig) and self.data.scaling == "columns"
        )
        return data.standardize_columns(split) if standardizes_columns else data, split

    def prepare_training_data(
        self, loaded: TrainingData, run_index: int, format_version: int
    ) -> TrainingData:
        """Return `loaded` with one run's data, its split as the only one, and its preprocessor."""
        data, split = self.select_run_data(loaded.data, run_index, format_version)
        preprocessor = loaded.preprocessor
        if isinstance(self.data, BenchmarkConfig):
            preprocessor = BenchmarkPreprocessor.fit(
                loaded.data, split, self.data.directed, self.data.scaling, self.data.structure
            )
        return loaded._replace(data=replace(data, splits=(split,)), preprocessor=preprocessor)


def _summarize_dataset(data: Dataset) -> str:
    graph = data.graph
    counts = [
        f"{graph.n_node.sum():,} nodes",
        f"{graph.n_edge.sum():,} edges",
        f"{graph.nodes.shape[1]:,} features",
    ]
    if data.level == "graph":
        counts.insert(0, f"{len(graph.n_node):,} graphs")
    if data.task == "classification":
        counts.append(f"{data.num_outputs} classes")
    return f"{data.name}: {', '.join(counts)}; {data.protocol}"
