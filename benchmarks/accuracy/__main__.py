"""The entry point of `python -m benchmarks.accuracy`."""

import tyro

from benchmarks.accuracy.accuracy_benchmark import main
from migraph.cli import command

if __name__ == "__main__":
    with command.exit_on_user_error():
        tyro.cli(main)
