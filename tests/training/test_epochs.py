"""Tests of prefetching and epoch blocks. They mock the backend name, so any device runs them."""

from functools import partial

import jax
import pytest
from numpy.testing import assert_allclose

import migraph as mg
from migraph import nn
from migraph.training import Settings, Task, TrainingError, epochs, fit
from migraph.training.steps import StepFunctions
from migraph.utils import memory
from tests.training.test_fit import create_toy_dataset, fit_and_record_params


def call_with_backend(backend, function, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: backend)
        return function(*arguments, **options)


def fit_with_backend(backend, *arguments, **options):
    return call_with_backend(backend, fit, *arguments, **options)


def test_prefetching_preserves_results_and_dispatches_no_extra_step(monkeypatch):
    settings = Settings(40, patience=3)
    expected = fit_with_backend("cpu", nn.MLP(), create_toy_dataset(), settings=settings)
    original_step = StepFunctions.train_batch
    step_count = 0
    step_counts_by_epoch = []

    def count_step(*arguments):
        nonlocal step_count
        step_count += 1
        return original_step(*arguments)

    def record_step_count(*_):
        step_counts_by_epoch.append(step_count)

    monkeypatch.setattr(epochs, "MAX_BLOCK_BYTES", 0)
    monkeypatch.setattr(StepFunctions, original_step.__name__, count_step)
    actual = fit_with_backend(
        "tpu", nn.MLP(), create_toy_dataset(), settings=settings, on_epoch=record_step_count
    )
    assert actual.epochs == expected.epochs
    assert step_counts_by_epoch[0] == 3
    assert step_count == len(actual.epochs)


@pytest.mark.parametrize(
    "model",
    [nn.MLP(), pytest.param(nn.MIGNN(hidden=4, dropout=0.0), marks=pytest.mark.slow)],
    ids=["dropout", "warm start"],
)
def test_epoch_blocks_match_individual_epochs(model, monkeypatch):
    settings = Settings(40, patience=7, averaging=3, consistency=1.0)
    original_run_block = epochs._run_block
    block_lengths = []

    def record_block_length(static_arguments, state, batch, epoch_count):
        block_lengths.append(epoch_count)
        return original_run_block(static_arguments, state, batch, epoch_count)

    monkeypatch.setattr(epochs, "MAX_BLOCK_LENGTH", 5)
    monkeypatch.setattr(epochs, "_run_block", record_block_length)
    run_fit = partial(fit_and_record_params, model, create_toy_dataset(), settings)
    expected, expected_params_by_epoch = call_with_backend("cpu", run_fit)
    actual, actual_params_by_epoch = call_with_backend("tpu", run_fit)
    assert_allclose(actual.epochs, expected.epochs, atol=1e-4)
    assert sum(block_lengths) == len(actual.epochs) > block_lengths[0] == 5
    jax.tree.map(
        partial(assert_allclose, atol=1e-4),
        (actual.params, actual_params_by_epoch),
        (expected.params, expected_params_by_epoch),
    )


def test_fit_interrupted_inside_block_resumes_to_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(epochs, "MAX_BLOCK_LENGTH", 5)
    settings = Settings(12, averaging=3, consistency=1.0)
    run_fit = partial(fit_with_backend, "tpu", nn.MLP(), create_toy_dataset(), settings=settings)
    checkpoint_path = tmp_path / "checkpoint.npz"
    epoch_log = []

    def interrupt_seventh_epoch(epoch, params):
        epoch_log.append(epoch)
        if len(epoch_log) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_fit(checkpoint=checkpoint_path, on_epoch=interrupt_seventh_epoch)
    resumed = run_fit(checkpoint=checkpoint_path, on_epoch=interrupt_seventh_epoch)
    assert len(epoch_log) == 7 + 12 - 5
    assert resumed.epochs == run_fit().epochs


@pytest.mark.slow
def test_error_inside_block_reports_epoch_number_and_best_model():
    data = mg.datasets.chains(8, directed=False)
    model = nn.MIGNN(hidden=8, reach=1.5, solver=mg.solvers.Picard(), max_steps=12)
    settings = Settings(learning_rate=0.1, weight_decay=0, patience=500)
    errors = []
    for backend in "cpu", "tpu":
        with pytest.raises(TrainingError) as raised:
            fit_with_backend(backend, model, data, None, settings)
        errors.append(raised.value)
    expected, actual = errors
    assert str(actual).partition(":")[0] == str(expected).partition(":")[0] != "Epoch 1"
    assert actual.fit.best_epoch == expected.fit.best_epoch


def test_fit_raises_if_step_exceeds_available_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 100)
    with pytest.raises(MemoryError, match=r"A training step on \d+ nodes would need about"):
        fit_with_backend("cpu", nn.MLP(), create_toy_dataset())


def test_training_step_lowers_inside_outer_jit():
    data = create_toy_dataset()
    task = Task.of(data)
    model = task.configure_model(nn.MLP(), data, False)
    loader = task.create_batch_loader(
        model, data, data.splits[0], 1, task.prepare(model, data, None)
    )
    (batch,) = loader.held_out
    steps = StepFunctions(model, task, Settings())
    state = jax.eval_shape(steps.initialize_state, jax.random.key(0), batch)
    assert "dot_general" in jax.jit(steps.train_batch).lower(state, batch).as_text()
