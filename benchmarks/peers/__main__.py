"""The entry point of `python -m benchmarks.peers`."""

import os

import jax
import tyro

from benchmarks.peers.peer_benchmark import main
from migraph.cli.command import exit_on_user_error

if __name__ == "__main__":
    # JAX reads this when it starts, and would otherwise leave PyTorch little of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_default_matmul_precision", "highest")
    with exit_on_user_error():
        tyro.cli(main)
