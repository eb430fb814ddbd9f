"""Run an experiment on each split or seed, and write its results."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh
from rich.console import Console

from migraph import nn, smoothness
from migraph.datasets import Dataset
from migraph.estimators.report import format_class_metrics
from migraph.estimators.training import TrainingResult, train_predictor
from migraph.graphs import to_undirected
from migraph.io.writers import write_csv
from migraph.preprocessing.base import TrainingData
from migraph.runner import progress, report, results, store
from migraph.runner.configs.registry import ConfigName
from migraph.runner.devices import describe_devices
from migraph.runner.experiment import Experiment
from migraph.runner.published import get_published_model_name, get_published_score
from migraph.sparse.mesh import broadcast_from_first_process, on_host
from migraph.training import Fit, Prepared, Task, WeisfeilerLehman
from migraph.utils import storage

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

type RunRecord = dict[str, Any]  # One entry of "runs" in result.json.


def run_experiment(
    name: ConfigName, experiment: Experiment, resume: bool, mesh: Mesh | None
) -> dict[str, Any]:
    """Execute the runs that result.json lacks, write it after each, and return its content."""
    identity = {
        "name": f"{name.data}_{name.model}",
        "config": store.serialize_experiment(experiment),
    }
    output_directory = Path()
    format_version = storage.FORMAT_VERSION
    if jax.process_index() == 0:
        output_directory = store.select_output_directory(experiment.out, identity, resume)
        if resume and (output_directory / store.RESULT_FILENAME).exists():
            format_version = store.read_result(output_directory)["format"]
    format_version = broadcast_from_first_process(format_version)
    with on_host() if mesh else nullcontext():
        loaded = experiment.data.load_data(experiment.seed, format_version)
    data = loaded.data
    run_count = experiment.count_runs(data)
    console.quiet = jax.process_index() > 0
    console.print("\n".join([describe_devices(mesh), *loaded.messages]))
    operators = _prepare_operators(experiment, data, mesh)
    executor = _RunExecutor(experiment, loaded, format_version, mesh, operators, output_directory)
    initial_result: dict[str, Any] = {
        "format": storage.FORMAT_VERSION,
        "name": identity["name"],
        "data": Path(data.name).name,
        "level": data.level,
        "metric": data.metric,
        "protocol": data.protocol,
        **results.summarize_runs([]),
        "published": get_published_score(name, experiment),
        "published_for": get_published_model_name(name, experiment),
        "config": identity["config"],
        "data_fingerprint": loaded.compute_fingerprint(),
        **results.describe_environment(mesh.size if mesh else 1),
        "runs": [],
    }
    if jax.process_index() > 0:  # It takes part in the remaining runs, and writes nothing.
        runs = broadcast_from_first_process(None)
        while _has_pending_runs(runs, run_count):
            runs.append(executor.execute_run(len(runs)))
        return initial_result | {"runs": runs}

    with store.lock_output_directory(output_directory, initial_result, resume) as result:
        runs = result["runs"]
        broadcast_from_first_process([{"seed": record["seed"]} for record in runs])
        store.write_json(output_directory / store.RESULT_FILENAME, result)
        is_graph_benchmark = data.level == "graph" and loaded.source is None
        while _has_pending_runs(runs, run_count):
            record = executor.execute_run(len(runs))
            runs.append(record)
            if len(runs) == run_count:
                result |= results.summarize_runs(runs)
            if result["test_mean"] is not None and is_graph_benchmark and "curves" in record:
                result["test_selected"] = results.compute_test_selected_scores(runs, data.metric)
            store.write_json(output_directory / store.RESULT_FILENAME, result)
            if "failure" not in record:
                console.print(f"run {len(runs)}/{run_count}: {_format_record(record, data)}")
            store.remove_checkpoints(output_directory)
        if any("curves" in record for record in runs):
            report.save_figure(report.plot_curves(result), output_directory / "curves.png")
    _print_summary(result, output_directory)
    return result


@dataclass(frozen=True)
class _RunExecutor:
    """Executes the runs of one experiment, which share the loaded data and the graph operators."""

    experiment: Experiment
    loaded: TrainingData
    format_version: int
    mesh: Mesh | None
    operators: Prepared | None
    output_directory: Path

    def execute_run(self, run_index: int) -> RunRecord:
        """Train on one split or seed. The first process also writes the run's files."""
        experiment = self.experiment
        record: RunRecord = {
            "split": run_index % len(self.loaded.data.splits),
            "seed": experiment.seed + run_index,
        }
        training_data = experiment.prepare_training_data(
            self.loaded, run_index, self.format_version
        )
        data = training_data.data
        if isinstance(experiment.model, WeisfeilerLehman):
            return record | _fit_kernel_model(experiment.model, data)
        with progress.display_progress(
            console, data.metric, experiment.training.epochs
        ) as on_epoch:
            result = train_predictor(
                training_data,
                experiment.model,
                experiment.training,
                inference_mesh=self.mesh.local_mesh if self.mesh else None,
                seed=record["seed"],
                on_epoch=on_epoch,
                devices=self.mesh,
                prepared=self.operators,
                checkpoint=self.output_directory / f"checkpoint-{run_index + 1}.npz",
            )
        if result.error is not None:
            record["failure"] = str(result.error)
        record["seconds"] = result.seconds
        if result.fit is None:
            return record
        record |= results.describe_fit(result.fit)
        if jax.process_index() == 0:
            record |= result.predictor.scores
            if training_data.source is not None:
                record["classes"] = result.report.class_metrics
                record["rivals"] = result.report.baseline_scores
            self._write_files(result, run_index)
        return record

    def _write_files(self, result: TrainingResult, run_index: int) -> None:
        """Write the model, and for the first run its smoothness plot and its predictions."""
        predictor = result.predictor
        file_name = f"model-{run_index + 1}.npz" if run_index else "model.npz"
        predictor.save(self.output_directory / file_name, overwrite=True)
        if run_index > 0:
            return
        data, _, _, source = result.training_data
        if self.mesh is None and result.fit and isinstance(result.fit.model, nn.DeepModel):
            _plot_smoothness(result.fit, data, self.output_directory / "smoothness.png")
        if source is None:
            return
        path = self.output_directory / "predictions.csv"
        if data.level != "pair":
            write_csv(predictor.predict(source), path)
        else:
            write_csv(predictor.predict_links(source), path)


def _prepare_operators(experiment: Experiment, data: Dataset, mesh: Mesh | None) -> Prepared | None:
    """Return the graph operators if all runs use the same graph, as those for nodes do."""
    if not isinstance(experiment.model, nn.GraphModel) or data.level != "node":
        return None
    model = Task.of(data).configure_model(experiment.model, data, bool(mesh))
    return Prepared.create(model, data.graph, mesh)


def _has_pending_runs(runs: list[RunRecord], run_count: int) -> bool:
    return len(runs) < run_count and not any("failure" in record for record in runs)


def _fit_kernel_model(model: WeisfeilerLehman, data: Dataset) -> RunRecord:
    start_time = time.perf_counter()
    rounds, cost, val_score, test_score = model.fit(data, data.splits[0])
    record = {"val": val_score, "test": test_score, "rounds": rounds, "cost": cost}
    return record | {"seconds": time.perf_counter() - start_time}


def _format_record(record: RunRecord, data: Dataset) -> str:
    val_score = report.format_score(data.metric, record["val"])
    test_score = report.format_score(data.metric, record["test"])
    return f"validation {val_score}, test {test_score}, {record['seconds']:.1f} s"


def _print_summary(result: dict[str, Any], output_directory: Path) -> None:
    if result["test_mean"] is not None:
        console.print(report.build_summary_table(result))
        if class_metrics := result["runs"][0].get("classes"):
            console.print(format_class_metrics(class_metrics))
    paths = output_directory.glob("[!.]*")
    file_names = sorted(path.name for path in paths if not path.match("model-*"))
    console.print(f"In {output_directory}: {', '.join(file_names)}")


def _plot_smoothness(fit: Fit, data: Dataset, path: Path) -> None:
    if not (data.graph.senders != data.graph.receivers).any():
        return
    if states := nn.hidden_states(
        fit.model, fit.variables, data.build_input_graph(data.splits[0].train)
    ):
        diagnosis = smoothness.diagnose(to_undirected(data.graph), states)
        report.save_figure(smoothness.plot_diagnosis(diagnosis), path)
