"""The `migraph tune` command, which is also `python -m experiments.tune`."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

from migraph.cli.command import RESUMABLE_INTERRUPT_MESSAGE, exit_on_user_error
from migraph.cli.config_loading import load_experiment
from migraph.runner.configs import registry
from migraph.runner.experiment import Experiment
from migraph.runner.search import spaces

USAGE = "python -m experiments.tune --config NAME|FILE [--trials N]"
HELP = (
    "Search for the settings with the best mean validation score, and write them as a config. "
    "A setting passed here stays fixed, and --splits N shortens each trial. Repeat the command to "
    "resume a search, until it has --trials trials in total."
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Start or resume the search that `arguments` specify."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", default=registry.DEFAULT_CONFIG)
    parser.add_argument("--trials", type=int, default=30)
    options, overrides = parser.parse_known_args(arguments)
    with exit_on_user_error(RESUMABLE_INTERRUPT_MESSAGE):
        name, experiment = load_experiment(
            options.config, overrides, registry.build_untuned_config, USAGE, HELP
        )
        if options.trials < 1:
            raise ValueError(f"--trials must be at least 1, got {options.trials}.")
        search_space = _build_unfixed_space(experiment, overrides)
        try:
            from migraph.runner.search import study
        except ModuleNotFoundError as error:
            sys.exit(f'Error: tuning requires {error.name}. Run pip install -e ".[tune]"')
        print_line = partial(print, flush=True)
        config_path = study.run_search(name, experiment, search_space, options.trials, print_line)
    print(f"Run it with: python -m experiments.run --config {config_path}")


def _build_unfixed_space(experiment: Experiment, overrides: Sequence[str]) -> spaces.SearchSpace:
    """Return the search space of `experiment` without the settings that `overrides` fix."""
    fixed_keys = {token.lstrip("-").partition("=")[0].replace("-", "_") for token in overrides}
    full_space = spaces.build_search_space(experiment)
    search_space = {key: values for key, values in full_space.items() if key not in fixed_keys}
    if not search_space:
        raise ValueError(f"The search space is empty: flags fix all of {', '.join(full_space)}.")
    return search_space
