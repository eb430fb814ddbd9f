import json
import re

import pytest

from migraph import nn
from migraph.cli import run
from migraph.runner import store
from migraph.runner.configs import registry
from migraph.runner.configs.listing import format_config_list
from migraph.runner.configs.presets import nodes
from migraph.runner.configs.presets.table import Preset, PresetTable
from migraph.runner.search import spaces
from migraph.training import GraphTask, LinkTask, NodeTask, Settings
from migraph.utils import serialization


def test_every_config_name_parses_and_builds():
    for name in registry.list_config_names():
        assert registry.parse_config_name(f"{name.data}_{name.model}") == name
        json.dumps(serialization.serialize_config(registry.build_config(name)))


def test_config_list_mentions_every_dataset_and_model():
    text = format_config_list()
    tokens = {
        token
        for name in registry.list_config_names()
        for token in re.sub(r"n\dd\d", "", str(name)).split("_")
    }
    assert not [token for token in tokens if token not in text]


@pytest.mark.parametrize(
    ("task", "task_class"), [(None, NodeTask), ("link", LinkTask), ("graph", GraphTask)]
)
def test_csv_mignn_uses_the_defaults_of_its_task(task, task_class):
    experiment = registry.build_config(registry.parse_config_name("csv_mignn"), task)
    assert experiment.model == task_class.model
    assert experiment.training == task_class.settings


def test_tuned_file_replaces_only_the_preset_of_its_name_and_depth(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "TUNED_DIRECTORY", tmp_path)
    tuned = spaces.replace_settings(
        registry.build_untuned_config(registry.parse_config_name("cora_gcn")), {"model.hidden": 7}
    )
    content = {"format": 1, "name": "cora_gcn_2", "config": store.serialize_experiment(tuned)}
    (tmp_path / "cora_gcn_2.json").write_text(json.dumps(content))
    widths = [
        run.parse_arguments(["--config", *arguments.split()]).experiment.model.hidden
        for arguments in ("cora_gcn", "cora_gcn_2", "cora_gcn --model.layers 4", "cora_gcn_sct")
    ]
    assert widths == [7, 7, 64, 64]


@pytest.mark.parametrize(
    ("best_model", "family", "dataset", "message"),
    [
        ("gnc", "gcn", "cora", "Unknown model name 'gnc'"),
        ("gcn", "gnc", "cora", "Unknown model family 'gnc'"),
        ("gcn", "gcn", "coar", "Unknown dataset name 'coar'"),
        ("gcn", "gcnii", "cora", "model of another family: GCN"),
    ],
)
def test_preset_table_rejects_invalid_keys(best_model, family, dataset, message):
    entries = {family: {dataset: Preset(nn.GCN(), Settings())}}
    with pytest.raises(ValueError, match=message):
        PresetTable(best_model, nodes.build_default_preset, entries)


def test_preset_rejects_an_unknown_data_field():
    with pytest.raises(ValueError, match="no field 'scalling'"):
        Preset(nn.GCN(), Settings(), {"scalling": "none"})
