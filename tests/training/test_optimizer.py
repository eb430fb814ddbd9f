"""Tests of `fit(optimizer=)`."""

from functools import partial

import jax
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from migraph import nn
from migraph.training import Settings, fit
from migraph.utils.storage import StorageError
from tests.training.test_fit import (
    create_toy_dataset,
    fit_and_record_params,
    raise_keyboard_interrupt,
)

MODEL = nn.MLP(hidden=4, dropout=0.0, input_dropout=0.0)
ADAMW = optax.adamw(0.05, weight_decay=0.5)


def assert_trees_close(actual, expected):
    jax.tree.map(partial(assert_allclose, atol=1e-5), actual, expected)


@pytest.mark.parametrize(
    ("optimizer", "backend", "devices"),
    [
        (ADAMW, "cpu", None),
        (ADAMW, "tpu", None),
        (ADAMW, "cpu", 2),
        (optax.polyak_sgd(), "cpu", None),
        pytest.param(optax.lbfgs(), "tpu", None, marks=pytest.mark.slow),
    ],
    ids=["adamw", "epoch blocks", "sharded", "loss value", "line search"],
)
def test_fit_matches_reference_optax_loop(optimizer, backend, devices, monkeypatch):
    data = create_toy_dataset()
    untrained = fit(MODEL, data, settings=Settings(epochs=1), optimizer=optax.set_to_zero())
    model, params = untrained.model, untrained.params
    ignored_settings = Settings(3, learning_rate=9.0, weight_decay=9.0, shrinkage=9.0, halving=1)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: backend)
        _, params_by_epoch = fit_and_record_params(
            MODEL, data, ignored_settings, optimizer=optimizer, devices=devices
        )

    def compute_loss(params):
        logits = model.apply({"params": params}, data.graph).nodes
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, data.labels)
        return losses[data.splits[0].train].mean()

    @jax.jit
    def run_step(params, state):
        loss, gradients = jax.value_and_grad(compute_loss)(params)
        updates, state = optimizer.update(
            gradients, state, params, value=loss, grad=gradients, value_fn=compute_loss
        )
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    assert len(params_by_epoch) == 3
    for actual in params_by_epoch:
        params, state = run_step(params, state)
        assert_trees_close(actual, params)


@pytest.mark.parametrize("devices", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_weight_decay_does_not_change_batch_norm_statistics(devices):
    model = nn.PublishedGIN(hidden=2, layers=1)
    run_fit = partial(
        fit, model, create_toy_dataset("graph"), settings=Settings(epochs=1), devices=devices
    )
    expected = run_fit(optimizer=optax.set_to_zero()).params["norm_0_0"]
    actual = run_fit(optimizer=ADAMW).params["norm_0_0"]
    for statistic in "mean", "spread":
        assert_allclose(actual[statistic], expected[statistic], rtol=1e-6)
    assert (actual["scale"] != expected["scale"]).any()


def test_weight_decay_does_not_change_frozen_parameters():
    model = nn.PublishedGIND(hidden=2)
    _, (first, _, last) = fit_and_record_params(
        model, create_toy_dataset(), Settings(epochs=3), optimizer=ADAMW
    )
    assert_array_equal(first["K"], last["K"])
    assert (first["K_change"] != last["K_change"]).any()


def test_checkpoint_restores_prng_key_and_bfloat16_optimizer_state(tmp_path):
    optimizer = optax.chain(
        optax.add_noise(0.1, 0.5, key=jax.random.key(0)), optax.adam(0.05, mu_dtype="bfloat16")
    )
    run_fit = partial(
        fit, MODEL, create_toy_dataset(), settings=Settings(epochs=4), optimizer=optimizer
    )
    with pytest.raises(KeyboardInterrupt):
        run_fit(checkpoint=tmp_path / "fit.npz", on_epoch=raise_keyboard_interrupt)
    remaining_epochs = []
    resumed = run_fit(
        checkpoint=tmp_path / "fit.npz", on_epoch=lambda epoch, _: remaining_epochs.append(epoch)
    )
    assert len(remaining_epochs) == 3
    assert resumed.epochs == run_fit().epochs


@pytest.mark.parametrize(
    ("saved_optimizer", "resumed_optimizer"),
    [(None, ADAMW), (ADAMW, None), (ADAMW, optax.sgd(0.1)), (ADAMW, optax.adam(0.05))],
)
def test_checkpoint_rejects_different_optimizer(saved_optimizer, resumed_optimizer, tmp_path):
    run_fit = partial(
        fit, MODEL, create_toy_dataset(), None, Settings(epochs=1), checkpoint=tmp_path / "fit.npz"
    )
    run_fit(optimizer=saved_optimizer)
    with pytest.raises(StorageError, match="other optimizer arguments"):
        run_fit(optimizer=resumed_optimizer)
