"""Score configs under the protocol of Xu et al.: `python -m experiments.protocol`."""

from experiments.paper.protocol import main
from migraph.cli.command import RESUMABLE_INTERRUPT_MESSAGE, run_command

if __name__ == "__main__":
    run_command(main, RESUMABLE_INTERRUPT_MESSAGE)
