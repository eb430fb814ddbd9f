"""Initialize JAX for the devices and processes that a command's flags request."""

import argparse
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

import jax
from jax.sharding import Mesh

from migraph.sharding import device_mesh

HEARTBEAT_TIMEOUT_SECONDS = 30
# The other processes wait for this long while process 0 predicts and writes the results.
SHUTDOWN_TIMEOUT_SECONDS = 24 * 3600

HELP = (
    "--devices N shards the work over N devices in total, which are virtual on a CPU. Across "
    "hosts, add --cluster on a TPU slice or under Slurm, or else --coordinator HOST:PORT "
    "--processes P --process I."
)


def initialize_devices(arguments: Sequence[str] | None = None) -> tuple[Mesh | None, list[str]]:
    """Apply the device flags in `arguments`. This must run before JAX initializes its backend.

    Returns:
        The device mesh, or None for a single device, and the remaining arguments.
    """
    options, remaining_arguments = _parse_device_flags(arguments)
    device_count = options.devices or 1
    use_virtual_devices(device_count // options.processes)
    if not (options.cluster or options.coordinator):
        return (device_mesh(device_count) if device_count > 1 else None), remaining_arguments

    _initialize_distributed(options)
    if options.devices not in (None, jax.device_count()):
        raise ValueError(
            f"--devices is {options.devices}, but the processes have {jax.device_count()} devices."
        )
    return device_mesh(jax.device_count()), remaining_arguments


def use_virtual_devices(device_count: int) -> None:
    """Split the CPU into `device_count` devices, unless the user has configured a count."""
    if device_count > 1 and jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        jax.config.update("jax_num_cpu_devices", device_count)


@contextmanager
def abort_on_distributed_failure() -> Iterator[None]:
    """Exit immediately on an error in a distributed run, skipping JAX's shutdown barrier."""
    try:
        yield
    except (SystemExit, jax.errors.JaxRuntimeError) as error:
        is_successful_exit = isinstance(error, SystemExit) and not error.code
        if is_successful_exit or not jax.distributed.is_initialized():
            raise
        print(
            f"{error}\nIf another process failed, restart all processes with --resume.",
            file=sys.stderr,
        )
        sys.stdout.flush()
        os._exit(1)


def _parse_device_flags(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--devices", type=int)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--coordinator")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process", type=int, default=0)
    options, remaining_arguments = parser.parse_known_args(arguments)
    if (options.processes > 1) != bool(options.coordinator):
        raise ValueError(
            f"--coordinator and a --processes greater than 1 must be passed together. {HELP}"
        )
    if not 0 <= options.process < options.processes:
        raise ValueError(
            f"--process must be at least 0 and less than --processes ({options.processes}), "
            f"got {options.process}."
        )
    if options.devices is not None and (options.devices < 1 or options.devices % options.processes):
        raise ValueError(
            f"--devices must be a positive multiple of --processes ({options.processes}), "
            f"got {options.devices}."
        )
    return options, remaining_arguments


def _initialize_distributed(options: argparse.Namespace) -> None:
    timeouts: dict[str, Any] = {"heartbeat_timeout_seconds": HEARTBEAT_TIMEOUT_SECONDS}
    # Older JAX versions have a fixed shutdown timeout of five minutes.
    if "shutdown_timeout_seconds" in signature(jax.distributed.initialize).parameters:
        timeouts["shutdown_timeout_seconds"] = SHUTDOWN_TIMEOUT_SECONDS
    if options.cluster:
        jax.distributed.initialize(local_device_ids=_get_local_device_ids(), **timeouts)
        return
    is_coordinator = options.process == 0
    jax.distributed.initialize(
        options.coordinator,
        options.processes,
        options.process,
        coordinator_bind_address=_get_bind_address(options.coordinator) if is_coordinator else None,
        cluster_detection_method="deactivate",
        **timeouts,
    )


def _get_local_device_ids() -> list[int] | None:
    """Return [], which selects all visible GPUs, if Slurm runs one process on each host.

    With None, JAX assigns one GPU to each Slurm process.
    """
    task_count = os.environ.get("SLURM_NTASKS")
    host_count = os.environ.get("SLURM_STEP_NUM_NODES")
    if task_count and task_count == host_count and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        return []
    return None


def _get_bind_address(coordinator_address: str) -> str | None:
    """Return `coordinator_address`, or None (all interfaces) if its hostname resolves to loopback.

    Some hosts map their own name to a loopback address, which other hosts cannot reach.
    """
    host = coordinator_address.rpartition(":")[0]
    if host == "localhost" or host.startswith(("[", "127.")):
        return coordinator_address
    return None if socket.gethostbyname(host).startswith("127.") else coordinator_address
