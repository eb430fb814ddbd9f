import copy
import dataclasses
import inspect
import pickle

import pytest
import tyro

from migraph.training import GraphTask, LinkTask, NodeTask, Settings
from migraph.utils.serialization import deserialize_config, serialize_config

BASE = Settings(epochs=25, patience=12, learning_rate=0.03, annealed=True)
FIELD_NAMES = [field.name for field in dataclasses.fields(Settings)]


@pytest.mark.parametrize(
    ("settings", "overrides"),
    [
        (Settings(), {}),
        (Settings(epochs=200), {"epochs": 200}),
        (Settings(epochs=500, annealed=False), {"epochs": 500, "annealed": False}),
        (Settings(500, 50), {"epochs": 500, "patience": 50}),
    ],
    ids=["empty", "keyword", "class default", "positional"],
)
def test_with_defaults_overrides_only_explicit_fields(settings, overrides):
    assert settings.with_defaults(BASE) == dataclasses.replace(BASE, **overrides)


def test_explicit_fields_do_not_affect_equality_hash_or_serialization():
    for convert in hash, repr, serialize_config, dataclasses.asdict:
        assert convert(Settings(epochs=500)) == convert(Settings())
    assert Settings(epochs=500) == Settings()


def test_signature_and_command_line_list_only_the_fields():
    assert list(inspect.signature(Settings).parameters) == FIELD_NAMES
    parsed = tyro.cli(Settings, default=BASE, args=["--epochs", "3"])
    assert parsed == dataclasses.replace(BASE, epochs=3)


def test_copy_and_pickle_preserve_explicit_fields():
    settings = Settings(epochs=500)
    clones = copy.copy(settings), copy.deepcopy(settings), pickle.loads(pickle.dumps(settings))
    for clone in clones:
        assert clone.with_defaults(BASE) == dataclasses.replace(BASE, epochs=500)


@pytest.mark.skipif(not hasattr(copy, "replace"), reason="copy.replace requires Python 3.13")
def test_copy_replace_adds_explicit_fields():
    settings = copy.replace(Settings(epochs=200), patience=50)
    assert settings.with_defaults(BASE) == dataclasses.replace(BASE, epochs=200, patience=50)


def test_dataclasses_replace_and_deserialization_make_all_fields_explicit():
    for settings in (
        dataclasses.replace(Settings(), epochs=3),
        deserialize_config(serialize_config(Settings())),
    ):
        assert settings.with_defaults(BASE) == settings


@pytest.mark.parametrize("task", [NodeTask, LinkTask, GraphTask])
def test_task_settings_inherit_no_defaults(task):
    for recipe in task.settings, task.plain_settings:
        assert recipe.with_defaults(BASE) == recipe
