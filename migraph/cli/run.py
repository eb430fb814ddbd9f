"""The `migraph run` command, which is also `python -m experiments.run`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from migraph.cli import devices
from migraph.cli.command import exit_on_user_error
from migraph.cli.config_loading import load_experiment
from migraph.runner import execution, store
from migraph.runner.configs import registry
from migraph.runner.configs.listing import format_config_list
from migraph.runner.experiment import Experiment

USAGE = "python -m experiments.run [--config NAME|FILE] [--list] [--resume [DIR]]"
HELP = f"""Train a model on a dataset. For example:

  --config cora_mignn --splits 3 --model.hidden 32

  --config csv_mignn --data.edges edges.csv --data.nodes nodes.csv --data.label club

  --config csv_mignn --data.graphs mols.csv --data.smiles smiles --data.label y

--list shows the configs. The options below are those of --config, by default of csv_mignn. To \
resume an interrupted run, repeat its command with --resume, or pass --resume DIR.

{devices.HELP}"""
INTERRUPT_MESSAGE = "Interrupted. To resume, repeat the command with --resume."


class RunOptions(NamedTuple):
    name: registry.ConfigName
    experiment: Experiment
    resume: bool = False


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the experiment that `arguments` specify, and exit with status 1 if a run fails."""
    with devices.abort_on_distributed_failure(), exit_on_user_error(INTERRUPT_MESSAGE):
        mesh, remaining_arguments = devices.initialize_devices(arguments)
        name, experiment, resume = parse_arguments(remaining_arguments)
        result = execution.run_experiment(name, experiment, resume, mesh)
    if failure := result["runs"][-1].get("failure"):
        sys.exit(f"Error: run {len(result['runs'])} failed. {failure}")


def parse_arguments(arguments: Sequence[str]) -> RunOptions:
    """Parse all flags except those for devices. `--list` and `--help` print and exit."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--resume", nargs="?", type=Path, const=True, default=False)
    options, overrides = parser.parse_known_args(arguments)
    if options.list:
        print(format_config_list())
        sys.exit()

    config = options.config
    if isinstance(options.resume, Path):
        overrides += ["--out", str(options.resume)]
        config = config or str(options.resume / store.RESULT_FILENAME)
    elif options.resume and config is None and overrides[:-1] == ["--out"]:
        result_path = Path(overrides[-1], store.RESULT_FILENAME)
        config = str(result_path) if result_path.exists() else None
    if not config:
        config = "csv_mignn" if {"-h", "--help"} & set(overrides) else registry.DEFAULT_CONFIG
    name, experiment = load_experiment(config, overrides, registry.build_config, USAGE, HELP)
    return RunOptions(name, experiment, bool(options.resume))
