"""Reproduce the result tables: `python -m experiments.reproduce`."""

from experiments.paper.reproduce import main
from migraph.cli.command import RESUMABLE_INTERRUPT_MESSAGE, run_command

if __name__ == "__main__":
    run_command(main, RESUMABLE_INTERRUPT_MESSAGE)
