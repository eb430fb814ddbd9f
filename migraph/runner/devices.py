"""Describe the devices that a run uses."""

import os
import shutil

import jax
from jax.sharding import Mesh


def describe_devices(mesh: Mesh | None) -> str:
    """Return a line with the device type and count, and a hint if JAX cannot use an NVIDIA GPU."""
    device = jax.devices()[0]
    multiplier = f"{mesh.size} × " if mesh and mesh.size > 1 else ""
    description = f"device: {multiplier}{device.device_kind}"
    if device.platform == "cpu" and shutil.which("nvidia-smi") and not os.getenv("JAX_PLATFORMS"):
        return f'{description}. For the NVIDIA GPU, install the extra "cuda".'
    return description
