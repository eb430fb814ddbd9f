"""python -m experiments.predict --model DIR --edges E --nodes N --out predictions.csv"""

from pathlib import Path

from migraph.cli.devices import use_virtual_devices
from migraph.estimators.factory import load_model
from migraph.io.attributed_graph import AttributedGraph
from migraph.io.graph_collection import GraphCollection
from migraph.io.writers import write_csv
from migraph.preprocessing.benchmark_preprocessor import BenchmarkPreprocessor
from migraph.runner.experiment import list_node_tables


def main(
    model: Path,
    edges: Path | None = None,
    nodes: Path | None = None,
    out: Path = Path("predictions.csv"),
    pairs: Path | None = None,
    overwrite: bool = False,
    devices: int = 1,
    features: Path | None = None,
    graphs: Path | None = None,
    label: tuple[str, ...] = (),
    labels: bool = True,
) -> None:
    """Run a saved model on the graph that it was trained on, or on a new one.

    Args:
        model: a run's output directory, or a model file.
        edges: the edge list.
        nodes: the node table, with the columns that the model was trained on.
        out: the CSV file to write.
        pairs: for a link model, an edge list to score. By default each node's top ten new links.
        overwrite: replace `out` if it exists.
        devices: the number of devices to shard the prediction over.
        features: a second node table, as in training.
        graphs: for a model of molecules, their table, instead of edges and nodes.
            For other small graphs, an optional table that defines their order.
        label: the node columns with the known labels, by default those of training.
        labels: read the known labels. Pass --no-labels for a graph that has none.
    """
    use_virtual_devices(devices)
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists. Pass another --out, or --overwrite.")
    predictor = load_model(model)
    if isinstance(predictor.preprocessor, BenchmarkPreprocessor):
        raise ValueError(
            f"{model} was trained on a benchmark set, so it cannot read tables. Load it with "
            "mg.load_model, and pass it a Dataset."
        )
    if edges is None and graphs is None:
        raise ValueError("Missing input file. Pass --edges, or --graphs for molecules.")
    node_tables = list_node_tables(nodes, features) if features else nodes
    source: AttributedGraph | GraphCollection
    if predictor.level == "graph":
        source = predictor.read(edges or graphs, node_tables, graphs if edges else None)
    else:
        source = predictor.read(edges or graphs, node_tables, (label or None) if labels else [])
    print("\n".join(source.summarize_input()))
    if devices > 1:
        predictor = predictor.on(devices)
    if predictor.level == "pair" or pairs is not None:
        predictions = predictor.predict_links(source, pairs=pairs)
    else:
        predictions = predictor.predict(source)
    write_csv(predictions, out)
    print(f"Wrote {len(predictions):,} rows to {out}")
