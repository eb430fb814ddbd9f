"""The entry point of the `migraph` command.

Each subcommand is imported on demand, since its dependencies take seconds to load.
"""

import sys
from collections.abc import Sequence
from dataclasses import fields
from itertools import takewhile

import migraph

USAGE = """Usage:
  migraph train edges.csv nodes.csv --label club --out clubs
  migraph train edges.csv --task link
  migraph train molecules.csv --smiles smiles --label solubility
  migraph train molecules.sdf --label solubility
  migraph train edges.csv nodes.csv --graphs graphs.csv --label toxic
  migraph predict clubs edges.csv nodes.csv --out predictions.csv
  migraph run --config cora_mignn
  migraph tune --config texas_mignn
  migraph --version

Add --help to a command for its options. train also takes each --data.NAME of run as --NAME."""
HELP_FLAGS = frozenset({"-h", "--help"})


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand that `arguments` start with. They default to `sys.argv[1:]`."""
    if arguments is None:
        arguments = sys.argv[1:]
    subcommand, *subcommand_arguments = arguments or ["--help"]
    if subcommand in HELP_FLAGS:
        print(USAGE)
    elif subcommand == "--version":
        print(f"migraph {migraph.__version__}")
    elif subcommand in ("train", "predict", "run", "tune"):
        _run_subcommand(subcommand, subcommand_arguments)
    else:
        sys.exit(f"Error: unknown command {subcommand!r}.\n\n{USAGE}")


def _run_subcommand(subcommand: str, arguments: list[str]) -> None:
    if subcommand in ("train", "predict") and HELP_FLAGS.intersection(arguments):
        print(f"{USAGE}\nThe positional arguments set the options of the same names below.\n")
    from migraph.cli.command import enable_compilation_cache, exit_on_user_error, run_command

    enable_compilation_cache()
    if subcommand == "predict":
        from migraph.cli import predict

        arguments = _convert_positionals_to_flags(arguments, ["model", "edges", "nodes"])
        run_command(predict.main, arguments=arguments)
    elif subcommand == "tune":
        from migraph.cli import tune

        tune.main(arguments)
    else:
        from migraph.cli import run

        if subcommand == "train":
            with exit_on_user_error():
                arguments = to_run_arguments(arguments)
        run.main(arguments)


def to_run_arguments(arguments: list[str]) -> list[str]:
    """Convert the arguments of `migraph train` to those of `migraph run`."""
    from migraph.io.molecule_files import DEFAULT_SMILES_COLUMN, is_molecule_file
    from migraph.runner.experiment import TableConfig

    flags = {_get_flag_name(token) for token in arguments}
    has_positional = bool(arguments) and not arguments[0].startswith("-")
    if has_positional and "--smiles" not in flags and is_molecule_file(arguments[0]):
        return to_run_arguments([*arguments, "--smiles", DEFAULT_SMILES_COLUMN])

    positional_names = ["graphs"] if "--smiles" in flags else ["edges", "nodes"]
    data_flags = {f"--{field.name}" for field in fields(TableConfig)}
    data_flags |= {flag.replace("_", "-") for flag in data_flags}
    run_arguments = [
        f"--data.{token.removeprefix('--')}" if _get_flag_name(token) in data_flags else token
        for token in _convert_positionals_to_flags(arguments, positional_names)
    ]
    uses_stored_config = "--resume" in flags and not flags & {"--label", "--task"}
    return run_arguments if uses_stored_config else ["--config", "csv_mignn", *run_arguments]


def _get_flag_name(token: str) -> str:
    return token.partition("=")[0]


def _convert_positionals_to_flags(arguments: list[str], names: list[str]) -> list[str]:
    """Prefix each leading positional argument with the flag for its entry in `names`."""
    positionals = list(takewhile(lambda token: not token.startswith("-"), arguments))
    if len(positionals) > len(names):
        sys.exit(f"Error: unexpected positional argument {positionals[len(names)]!r}.\n\n{USAGE}")
    flag_tokens = []
    for name, value in zip(names, positionals, strict=False):
        flag_tokens += [f"--{name}", value]
    return flag_tokens + arguments[len(positionals) :]
