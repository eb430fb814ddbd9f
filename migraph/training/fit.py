"""The training loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from migraph.datasets import Dataset, Split
from migraph.nn import GraphModel
from migraph.nn.implicit import describe_first_failure
from migraph.sharding import device_mesh
from migraph.solvers import Report
from migraph.training.batches import BatchLoader, Prepared
from migraph.training.checkpoint import Checkpoint, describe_structure
from migraph.training.epochs import EpochOutputs, run_epochs
from migraph.training.metrics import LOWER_IS_BETTER
from migraph.training.settings import Settings
from migraph.training.steps import EvalOutputs, StepFunctions, TrainOutputs
from migraph.training.tasks import Task
from migraph.utils.arrays import AnyArray
from migraph.utils.pytree import PyTree


class Epoch(NamedTuple):
    """The metrics of one epoch.

    Attributes:
        train_loss, val_loss: the mean losses.
        val_score, test_score: the values of the dataset's metric.
        forward_steps, adjoint_steps: the mean iteration counts of the training solves, or 0 if the
            model has no implicit layer.
    """

    train_loss: float
    val_loss: float
    val_score: float
    test_score: float
    forward_steps: float
    adjoint_steps: float


@dataclass(frozen=True)
class Fit:
    """The result of `fit`: a model, its best parameters, and the metrics of all epochs.

    Attributes:
        model: the model, with its data-dependent fields set.
        params: the parameters of the best validation epoch. `variables` wraps them for
            `model.apply`.
        best_epoch: the zero-based index of that epoch. `best` returns its metrics.
        epochs: the metrics of each epoch.
    """

    model: GraphModel
    params: PyTree
    best_epoch: int
    epochs: tuple[Epoch, ...]

    @property
    def best(self) -> Epoch:
        return self.epochs[self.best_epoch]

    @property
    def variables(self) -> dict[str, PyTree]:
        return {"params": self.params}


class TrainingError(RuntimeError):
    """A solve failed or the loss was not finite.

    Attributes:
        fit: the result of the completed epochs, or None if the first epoch failed.
    """

    fit: Fit | None = None


def fit(
    model: GraphModel,
    data: Dataset,
    split: Split | None = None,
    settings: Settings = Settings(),
    *,
    seed: int = 0,
    on_epoch: Callable[[Epoch, PyTree], None] | None = None,
    devices: Mesh | int | None = None,
    prepared: Prepared | None = None,
    checkpoint: str | Path | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Fit:
    """Train `model` on one split of `data`. Test scores are recorded, but do not affect training.

    Args:
        model: the model. Its output width, and a sum readout for a graph task, are set from `data`.
        data: the graph, labels and splits.
        split: the split to use. The default is `data.splits[0]`.
        settings: the configuration of the optimizer and of early stopping.
        seed: the seed for initialization, batching and dropout.
        on_epoch: a callback that receives each epoch's metrics and parameters.
        devices: a mesh or device count. A single graph is sharded by nodes, and a batch of small
            graphs by graphs.
        prepared: the result of `Prepared.create(model, data.graph, mesh)`, to reuse across splits.
        checkpoint: the path of a checkpoint file. If it exists, training resumes from it, with the
            same result as an uninterrupted run.
        optimizer: an optax optimizer that replaces the one that `settings` defines. The fields
            `learning_rate`, `weight_decay`, `layer_weight_decay`, `shrinkage`, `annealed` and
            `halving` then have no effect. Its `update` receives the extra arguments `value`, `grad`
            and `value_fn`, and does not change batch-norm statistics or frozen parameters. A
            checkpoint records the structure of its state, but not its hyperparameters.

    Raises:
        TrainingError: if a solve fails or the loss is not finite.

    >>> import migraph as mg
    >>> len(fit(mg.nn.MLP(), mg.datasets.chains(5), settings=Settings(epochs=2)).epochs)
    2
    """
    split = data.splits[0] if split is None else split
    data.check_split(split)
    task = Task.of(data)
    task.check_settings(settings, data)
    model = task.configure_model(model, data, devices is not None)
    if prepared is None:
        prepared = task.prepare(model, data, None if devices is None else device_mesh(devices))
    loader = task.create_batch_loader(model, data, split, settings.batch_size, prepared)
    step_settings = settings.to_step_settings(
        len(split.train), settings.passes * loader.batches_per_pass
    )
    steps = StepFunctions(model, task, step_settings, prepared.mesh, optimizer)
    state = steps.initialize_state(jax.random.key(seed), loader.held_out[0])

    history = _History(data, settings)
    best_params = None
    checkpoint_file = None
    if checkpoint is not None:
        run_config = {
            "model": model,
            "settings": settings,
            "seed": seed,
            "data": replace(data, splits=(split,)).compute_fingerprint(),
            "optimizer": None if optimizer is None else describe_structure(state.optimizer_state),
        }
        checkpoint_file = Checkpoint(Path(checkpoint), run_config)
        if restored := checkpoint_file.restore_state(state):
            state, best_params, restored_epochs = restored
            state = prepared.replicate_tree(state)
            for metrics in restored_epochs:
                history.record_epoch(Epoch(*metrics))

    try:
        first_epoch = len(history.epochs)
        for outputs in run_epochs(
            steps, loader, state, seed, first_epoch, history.get_min_remaining_epochs
        ):
            epoch = _summarize_epoch(outputs, loader, data, split)
            if history.record_epoch(epoch):
                best_params = outputs.params
            if checkpoint_file is not None and outputs.state is not None:
                checkpoint_file.save_if_due(outputs.state, best_params, history.epochs)
            if on_epoch is not None:
                on_epoch(epoch, outputs.params)
    except TrainingError as cause:
        error = TrainingError(f"Epoch {len(history.epochs) + 1}: {cause}")
        error.fit = history.build_result(model, best_params) if history.epochs else None
        raise error from None
    return history.build_result(model, best_params)


class _EpochSortKey(NamedTuple):
    """The sort key of an epoch. Higher is better."""

    primary: float
    tie_breaker: float


class _History:
    """The metrics of the completed epochs, and the state of early stopping."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.epochs: list[Epoch] = []
        self._settings = settings
        self._score_sign = -1 if data.metric in LOWER_IS_BETTER else 1
        self._best_index = 0
        self._best_rank = _EpochSortKey(-math.inf, -math.inf)
        self._last_improved_epoch = 0

    def record_epoch(self, epoch: Epoch) -> bool:
        """Append `epoch`, and return whether it is the best so far."""
        if self._settings.select == "loss":
            rank = _EpochSortKey(-epoch.val_loss, 0.0)
        else:
            rank = _EpochSortKey(self._score_sign * epoch.val_score, -epoch.val_loss)
        self.epochs.append(epoch)
        if is_best := rank > self._best_rank:
            # A lower loss counts as an improvement, because the score can plateau at the majority
            # class's frequency while the loss decreases. After a perfect score it does not count.
            if self._best_rank.primary < 1:
                self._last_improved_epoch = len(self.epochs)
            self._best_index = len(self.epochs) - 1
            self._best_rank = rank
        return is_best

    def get_min_remaining_epochs(self) -> int:
        """Return the number of epochs that will run even if none of them improves."""
        last_epoch = min(self._settings.epochs, self._last_improved_epoch + self._settings.patience)
        return max(last_epoch - len(self.epochs), 0)

    def build_result(self, model: GraphModel, params: PyTree) -> Fit:
        return Fit(model, jax.device_get(params), self._best_index, tuple(self.epochs))


def _summarize_epoch(
    outputs: EpochOutputs, loader: BatchLoader, data: Dataset, split: Split
) -> Epoch:
    if outputs.initial_eval is not None:
        _check_solves("forward", jax.device_get(outputs.initial_eval.forward_reports))
    train_metrics = _compute_train_metrics(outputs.train_outputs)
    eval_metrics = _compute_eval_metrics(outputs.eval_outputs, loader, data, split)
    if outputs.unlabelled_outputs:  # The model is also trained to predict without label inputs.
        unlabelled_metrics = _compute_eval_metrics(outputs.unlabelled_outputs, loader, data, split)
        eval_metrics["val_loss"] = (eval_metrics["val_loss"] + unlabelled_metrics["val_loss"]) / 2
    return Epoch(**train_metrics, **eval_metrics)


def _compute_train_metrics(results: list[TrainOutputs]) -> dict[str, float]:
    results = jax.device_get(results)
    for result in results:
        _check_solves("forward", result.forward_reports)
        _check_loss(result.loss)
        _check_solves("adjoint", dict(reversed(result.adjoint_reports.items())))
    return {
        "train_loss": float(np.mean([result.loss for result in results])),
        "forward_steps": _compute_mean_iterations(result.forward_reports for result in results),
        "adjoint_steps": _compute_mean_iterations(result.adjoint_reports for result in results),
    }


def _compute_mean_iterations(reports_by_step: Iterable[dict[str, Report]]) -> float:
    counts = [np.mean(report.steps) for reports in reports_by_step for report in reports.values()]
    return float(np.mean(counts)) if counts else 0.0


def _compute_eval_metrics(
    results: list[EvalOutputs], loader: BatchLoader, data: Dataset, split: Split
) -> dict[str, float]:
    results = jax.device_get([result._replace(equilibria=None) for result in results])
    for result in results:
        _check_solves("evaluation", result.forward_reports)
    outputs = np.vstack([result.outputs.reshape(-1, data.num_outputs) for result in results])
    val_rows, test_rows = np.split(loader.held_out_rows, [len(split.val)])
    val_loss = np.concatenate([result.losses.ravel() for result in results])[val_rows].mean()
    _check_loss(val_loss)
    task = Task.of(data)
    return {
        "val_loss": float(val_loss),
        "val_score": task.score(data, split.val, outputs[val_rows]),
        "test_score": task.score(data, split.test, outputs[test_rows]),
    }


def _check_solves(
    phase: Literal["forward", "adjoint", "evaluation"], reports: dict[str, Report]
) -> None:
    if failure := describe_first_failure(reports):
        raise TrainingError(f"the {phase} solve of {failure}")


def _check_loss(loss: AnyArray) -> None:
    if not np.isfinite(loss):
        raise TrainingError(f"the loss is {loss}. Lower the learning rate, or scale the features.")
