from dataclasses import replace

from migraph.runner.configs import registry
from migraph.runner.search import spaces, study


def test_validation_score_does_not_read_test_labels(monkeypatch):
    overrides = {"data.length": 10, "training.epochs": 4, "model.hidden": 4}
    experiment = spaces.replace_settings(
        registry.build_config(registry.parse_config_name("chains_mlp")), overrides
    )
    loaded = experiment.data.load_data()
    expected = study.compute_validation_score(experiment, 0)
    labels = loaded.data.labels.copy()
    labels[loaded.data.splits[0].test] = -1  # A split that contains these labels is rejected.
    corrupted_data = replace(loaded.data)
    object.__setattr__(corrupted_data, "labels", labels)
    monkeypatch.setattr(study, "_load_data", lambda *_: loaded._replace(data=corrupted_data))
    assert study.compute_validation_score(experiment, 0) == expected


def test_every_value_of_every_search_space_is_valid():
    for name in registry.list_config_names():
        if name.data in ("cora", "mutag", "csv") and name.model != "wl":
            experiment = registry.build_untuned_config(name)
            for key, values in spaces.build_search_space(experiment).items():
                for value in values:
                    modified_experiment = spaces.replace_settings(experiment, {key: value})
                    assert spaces.get_setting(modified_experiment, key) == value
