"""The device flags. `jax.distributed.initialize` is mocked, so no test opens a socket."""

from types import SimpleNamespace

import jax
import pytest

from migraph.cli import devices
from migraph.sparse import mesh


@pytest.fixture
def initialize_options(monkeypatch):
    """The keyword arguments that `jax.distributed.initialize` has received."""
    options = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **kwargs: options.update(kwargs))
    return options


@pytest.mark.parametrize(("task_count", "expected_ids"), [("2", []), ("8", None)])
def test_slurm_process_uses_all_gpus_only_if_it_is_the_only_one_on_its_host(
    initialize_options, monkeypatch, task_count, expected_ids
):
    monkeypatch.setenv("SLURM_NTASKS", task_count)
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    devices.initialize_devices(["--cluster"])
    assert initialize_options["local_device_ids"] == expected_ids


@pytest.mark.parametrize(
    ("host", "resolved_address", "expected_bind_address"),
    [
        ("127.0.0.1", "127.0.0.1", "127.0.0.1:9"),
        ("localhost", "127.0.0.1", "localhost:9"),
        ("first", "192.0.2.1", "first:9"),
        ("first", "127.0.1.1", None),
    ],
)
def test_coordinator_binds_all_interfaces_only_if_its_hostname_resolves_to_loopback(
    initialize_options, monkeypatch, host, resolved_address, expected_bind_address
):
    monkeypatch.setattr("socket.gethostbyname", lambda _: resolved_address)
    devices.initialize_devices(["--coordinator", f"{host}:9", "--processes", "2"])
    assert initialize_options["coordinator_bind_address"] == expected_bind_address


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--processes 2", "must be passed together"),
        ("--process 1", r"less than --processes \(1\), got 1"),
        ("--devices 0", r"positive multiple of --processes \(1\), got 0"),
    ],
)
def test_inconsistent_device_flags_raise(initialize_options, arguments, message):
    with pytest.raises(ValueError, match=message):
        devices.initialize_devices(arguments.split())
    assert not initialize_options


def test_host_context_sets_no_default_device_if_the_cpu_platform_is_disabled(monkeypatch):
    monkeypatch.setattr(mesh, "jax", SimpleNamespace(config=SimpleNamespace(jax_platforms="cuda")))
    with mesh.on_host():
        assert jax.config.jax_default_device is None
