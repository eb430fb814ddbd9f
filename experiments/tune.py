"""Search for hyperparameters: `python -m experiments.tune`."""

from migraph.cli.command import enable_compilation_cache
from migraph.cli.tune import main

if __name__ == "__main__":
    enable_compilation_cache()
    main()
