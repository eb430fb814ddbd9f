"""Stored tags and keys do not depend on the names in the code."""

import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

from migraph.utils import serialization, storage
from migraph.utils.serialization import (
    deserialize_config,
    matches_serialized,
    register_stored_class,
    serialize_config,
)

RELEASED_KEYS = json.loads(
    (Path(__file__).parents[1] / "fixtures/format-2/schema.json").read_text()
)


@register_stored_class("test.Scale", means="centres")
@dataclass(frozen=True)
class Scaler:
    means: tuple[float, ...]
    width: int = 3


@register_stored_class("test.State", step_count="steps")
class TrainState(NamedTuple):
    params: Any
    step_count: Any


def test_every_released_tag_keeps_its_keys_in_order():
    import_module("migraph.cli.run")  # Registers every stored class.
    actual_keys = {
        tag: [
            key
            for key in serialization.get_field_names(serialization.get_class(tag))
            if key in keys
        ]
        for tag, keys in RELEASED_KEYS.items()
    }
    assert actual_keys == RELEASED_KEYS


def test_renamed_class_and_field_round_trip_under_their_stored_names():
    data = {"type": "test.Scale", "centres": [1.0, 2.0], "width": 3}
    assert serialize_config(Scaler((1.0, 2.0))) == data
    assert deserialize_config(data) == Scaler((1.0, 2.0))


def test_missing_key_matches_only_the_default():
    data = {"type": "test.Scale", "centres": [1.0]}
    assert matches_serialized(Scaler((1.0,)), data)
    assert not matches_serialized(Scaler((1.0,), width=4), data)
    assert not matches_serialized(Scaler((2.0,)), data)


def test_named_tuple_round_trips_under_its_stored_keys(tmp_path):
    tree = {"state": TrainState({"kernel": np.ones(2)}, np.array(7))}
    storage.write_archive(tmp_path / "state.npz", "checkpoint", {}, tree)
    _, arrays = storage.read_archive(tmp_path / "state.npz", "checkpoint")
    assert {key for key in arrays if key.startswith("state/")} == {
        "state/params/kernel",
        "state/steps",
    }
    assert storage.restore_pytree(tmp_path, tree, arrays)["state"].step_count == 7


def test_subclass_does_not_inherit_the_tag():
    @dataclass(frozen=True)
    class UserScaler(Scaler):
        pass

    with pytest.raises(ValueError, match="UserScaler is not"):
        deserialize_config(serialize_config(UserScaler((1.0,))))


def test_python_field_name_is_not_a_valid_stored_key():
    with pytest.raises(ValueError, match="no setting 'means'"):
        deserialize_config({"type": "test.Scale", "means": []})


def test_duplicate_tag_and_unknown_field_are_rejected():
    with pytest.raises(ValueError, match="already registered"):
        register_stored_class("test.Scale")(TrainState)
    with pytest.raises(ValueError, match="no field 'mean'"):
        register_stored_class("test.Scale", mean="centres")(Scaler)
