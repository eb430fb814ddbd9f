"""Measure the effect of the smoothness control term: `python -m experiments.ablation`."""

from experiments.paper.ablation import main
from migraph.cli.command import run_command

if __name__ == "__main__":
    run_command(main)
