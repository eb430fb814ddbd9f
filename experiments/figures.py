"""Plot the figures of the slides: `python -m experiments.figures`."""

from experiments.paper.figures import main
from migraph.cli.command import run_command

if __name__ == "__main__":
    run_command(main)
