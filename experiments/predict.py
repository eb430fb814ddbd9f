"""Predict with a saved model: `python -m experiments.predict`."""

from migraph.cli.command import run_command
from migraph.cli.predict import main

if __name__ == "__main__":
    run_command(main)
