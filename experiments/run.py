"""Run an experiment: `python -m experiments.run`."""

from migraph.cli.command import enable_compilation_cache
from migraph.cli.run import main

if __name__ == "__main__":
    enable_compilation_cache()
    main()
