"""Load the experiment that `--config` and the other flags specify."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from migraph.cli.overrides import apply_overrides
from migraph.runner import store
from migraph.runner.configs import registry
from migraph.runner.configs.catalogue import DEEP_MODELS
from migraph.runner.configs.registry import ConfigName, TaskOverride
from migraph.runner.experiment import Experiment


def load_experiment(
    config: str,
    overrides: Sequence[str],
    build_experiment: Callable[[ConfigName, TaskOverride], Experiment],
    usage: str,
    description: str,
) -> tuple[ConfigName, Experiment]:
    """Return the name and the experiment of `config`, with `overrides` applied.

    Args:
        config: a config name, or the path of a JSON file.
        overrides: flags for the fields of the experiment.
        build_experiment: resolves a config name.
        usage: the usage line of `--help`.
        description: the text of `--help`.
    """
    if config.lower().endswith(".json"):
        content = store.read_config_file(Path(config).expanduser())
        name = registry.parse_config_name(content["name"])
        experiment = store.deserialize_experiment(content["config"])
    else:
        name, task = _parse_depth_and_task(registry.parse_config_name(config), overrides)
        experiment = build_experiment(name, task)
    experiment = apply_overrides(experiment, overrides, usage, description)
    return registry.add_layer_count(name, experiment), experiment


def _parse_depth_and_task(
    name: ConfigName, overrides: Sequence[str]
) -> tuple[ConfigName, TaskOverride]:
    """Read the flags that select the preset, and so the defaults of all other flags."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in "--model.layers", "--data.task", "--data.links", "--data.graphs":
        parser.add_argument(flag, dest=flag.partition(".")[2], default="", nargs="?")
    options, _ = parser.parse_known_args(overrides)
    if name.model in DEEP_MODELS and (options.layers or "").isdecimal():
        name = name._replace(layers=int(options.layers))
    if options.task == "link" or options.links == "True":
        return name, "link"
    return name, "graph" if options.graphs else None
