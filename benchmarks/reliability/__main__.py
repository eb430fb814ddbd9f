"""The entry point of `python -m benchmarks.reliability`."""

import tyro

from benchmarks.reliability.reliability_benchmark import main

if __name__ == "__main__":
    tyro.cli(main)
