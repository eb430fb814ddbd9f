"""Saved models and checkpoints: round trips, validation and interrupted writes."""

import json
import os
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import migraph as mg
from migraph.estimators.factory import create_predictor
from migraph.preprocessing.base import TrainingData
from migraph.training import Settings, fit
from migraph.utils import serialization, storage
from tests.training.test_fit import create_toy_dataset

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
CURRENT_LAYOUT = {"level": "node", "edge_inputs": 0, "stages": []}


def test_numpy_scalars_in_a_config_are_serialized():
    config = serialization.serialize_config(mg.nn.MIGNN(hidden=np.int64(7)))
    assert json.loads(json.dumps(config))["hidden"] == 7


@pytest.mark.parametrize(
    "model",
    [
        mg.nn.GCNII(hidden=4, layers=3, control="component"),
        mg.nn.MIGNN_Mon(
            hidden=4, solver=mg.solvers.Anderson(), activation=mg.activations.leaky_relu()
        ),
        mg.nn.GDC(hidden=4, keep=3),
        mg.nn.GIND(hidden=4),
        mg.nn.EIGNN(hidden=4),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.slow
def test_network_config_and_variables_round_trip(model, tmp_path):
    data = mg.datasets.chains(3, directed=False)
    result = fit(model, data, settings=Settings(epochs=1))
    create_predictor(result, TrainingData(data, None, [])).save(tmp_path / "m.npz")
    loaded = mg.load_model(tmp_path / "m.npz")
    assert loaded.model == result.model
    jax.tree.map(assert_array_equal, loaded.variables, result.variables)


def test_format_1_model_keeps_its_predictions():
    actual = mg.load_model(FORMAT_1).predict(FORMAT_1 / "edges.csv", FORMAT_1 / "nodes.csv")
    expected = pd.read_csv(FORMAT_1 / "expected.csv")
    assert_frame_equal(actual, expected, check_dtype=False, atol=5e-3)


def write_modified_model(directory, header=None, **arrays):
    with np.load(FORMAT_1 / "model.npz") as archive:
        stored_arrays = dict(archive)
    header_text = json.dumps(json.loads(stored_arrays["header"].tobytes()) | (header or {}))
    arrays["header"] = np.frombuffer(header_text.encode(), "u1")
    np.savez(directory / "model.npz", **stored_arrays | arrays)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params/head/bias": np.zeros(9)}, r"params/head/bias has shape \(9,\), but .* \(3,\)"),
        ({"params/other": np.zeros(1)}, "no parameter params/other"),
        ({"params/head/bias": np.array([print], object)}, "damaged"),
        ({"header": {"format": 4}}, "format 4.*Upgrade"),
        ({"header": {"model": {"type": "Popen"}}}, "Popen is not one of"),
        ({"header": CURRENT_LAYOUT | {"level": "edge"}}, "level is 'edge'"),
        ({"header": CURRENT_LAYOUT | {"stages": [{"type": "GCN"}]}}, "GCN is not a stage"),
        ({"header": CURRENT_LAYOUT | {"stages": [{"type": "Subtrees"}]}}, "damaged"),
    ],
)
def test_load_model_rejects_invalid_content(tmp_path, changes, message):
    write_modified_model(tmp_path, **changes)
    with pytest.raises(storage.StorageError, match=message):
        mg.load_model(tmp_path)


def test_corrupt_file_raises_or_loads_unchanged(tmp_path, rng):
    original = (FORMAT_1 / "model.npz").read_bytes()
    expected = mg.load_model(FORMAT_1)
    error_count = 0
    for offset in rng.integers(len(original), size=30):
        truncated = original[:offset]
        flipped = truncated + bytes([original[offset] ^ 255]) + original[offset + 1 :]
        for content in truncated, flipped:
            (tmp_path / "model.npz").write_bytes(content)
            try:
                jax.tree.map(assert_allclose, mg.load_model(tmp_path).variables, expected.variables)
            except storage.StorageError:
                error_count += 1
    assert error_count > 45


def test_failed_write_keeps_the_previous_file(tmp_path, monkeypatch):
    predictor = mg.load_model(FORMAT_1)
    predictor.save(tmp_path)
    expected = (tmp_path / "model.npz").read_bytes()

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"Cannot write .*model\.npz: No space left"):
        replace(predictor, scores={}).save(tmp_path, overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [expected]


@pytest.mark.parametrize("level", ["node", "graph", "pair"])
@pytest.mark.slow
def test_resumed_fit_equals_an_uninterrupted_fit(level, tmp_path, monkeypatch):
    monkeypatch.setattr("migraph.training.checkpoint.MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("migraph.training.checkpoint.MAX_SAVE_TIME_FRACTION", np.inf)
    data = (
        mg.datasets.hold_out_links(create_toy_dataset().graph)
        if level == "pair"
        else create_toy_dataset(level)
    )
    arguments = mg.nn.GCN(hidden=4), data, None, Settings(epochs=9, batch_size=4)
    path = tmp_path / "checkpoint.npz"
    reported_epochs = []

    def interrupt_fourth_epoch(epoch, params):
        reported_epochs.append(epoch)
        if len(reported_epochs) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(*arguments, on_epoch=interrupt_fourth_epoch, checkpoint=path)
    resumed = fit(*arguments, on_epoch=interrupt_fourth_epoch, checkpoint=path)
    uninterrupted = fit(*arguments)
    assert resumed.epochs == uninterrupted.epochs == tuple(reported_epochs)
    jax.tree.map(assert_array_equal, resumed.params, uninterrupted.params)
    with pytest.raises(storage.StorageError, match="other seed"):
        fit(*arguments, seed=1, checkpoint=path)
