"""python -m benchmarks.reach: measure the score on a road network as a function of `reach`."""

from typing import Any

import jax
import tyro

from benchmarks.accuracy import accuracy_sets
from benchmarks.common import measure
from migraph import nn, solvers
from migraph.cli import command
from migraph.datasets import Dataset
from migraph.io.label_arrays import read_labelled_graph
from migraph.io.options import Options
from migraph.preprocessing.node_preprocessor import fit_node_preprocessor
from migraph.training import Fit, NodeTask, Task, fit
from migraph.training.steps import StepFunctions


def main(reaches: tuple[float, ...] = (2, 8, 64), depths: tuple[int, ...] = (2, 8, 32)) -> None:
    """Train each network alone, without label inputs, on pasadena's features and default settings.

    Args:
        reaches: the values of `reach` for `MIGNN_Deep`.
        depths: the layer counts of GCN and GCNII.
    """
    source = accuracy_sets.load_source("pasadena", "features", links=False)
    data = fit_node_preprocessor(
        *read_labelled_graph(source.graph, source.nodes, source.label, Options())
    )[0]
    models: dict[str, Any] = {
        f"`MIGNN_Deep`, reach {reach:g}": nn.Adaptive(reach=reach, solver=solvers.Auto())
        for reach in reaches
    }
    for model_class in nn.GCN, nn.GCNII:
        models |= {
            f"{model_class.__name__}, {n} layers": model_class(
                hidden=32, layers=n, dropout=0.2, input_dropout=0.0
            )
            for n in depths
        }
    measure.print_header("Accuracy in %", "Model", "Validation", "Test", "MB in a training step")
    for name, model in models.items():
        fitted = fit(model, data, settings=NodeTask.settings)
        scores = (f"{100 * score:.1f}" for score in (fitted.best.val_score, fitted.best.test_score))
        measure.print_row(name, *scores, f"{_measure_step_memory(fitted, data) / 1e6:.0f}")


def _measure_step_memory(fitted: Fit, data: Dataset) -> int:
    task = Task.of(data)
    model = fitted.model
    steps = StepFunctions(model, task, NodeTask.settings)
    batches = task.create_batch_loader(
        model, data, data.splits[0], 1, task.prepare(model, data, None)
    )
    batch = batches.held_out[0]
    return measure.compile_call(
        steps.train_batch, steps.initialize_state(jax.random.key(0), batch), batch
    ).peak_byte_count


if __name__ == "__main__":
    command.enable_compilation_cache()
    with command.exit_on_user_error():
        tyro.cli(main)
