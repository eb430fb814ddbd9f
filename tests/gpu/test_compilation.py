"""Cross-compile the Triton kernels for each compute capability."""

import json
import os
import subprocess
import sys

import pytest

# The value for 80 is the minimum over capabilities 8.x, which is that of 8.6 and 8.9.
MAX_SHARED_BYTES = {75: 64 * 1024, 80: 99 * 1024, 90: 227 * 1024}


@pytest.mark.slow
@pytest.mark.parametrize("capability", MAX_SHARED_BYTES)
def test_kernels_compile_and_the_training_step_calls_them(capability, real_data):
    pytest.importorskip("jax_cuda13_plugin")
    command = [sys.executable, "-m", "tests.gpu.lowering", str(capability)]
    environment = os.environ | {"TRITON_INTERPRET": "0", "JAX_PLATFORMS": "cpu"}
    report = json.loads(subprocess.check_output(command, env=environment))
    assert {"persistent_kernel", "gather_kernel"} <= {*report["calls"]["training step"]}
    for name in "wide solve", "odd-width low-tolerance solve":
        assert {"gather_pass_kernel", "update_pass_kernel"} <= {*report["calls"][name]}
    shared_bytes = max(kernel["shared_bytes"] for kernel in report["kernels"])
    assert shared_bytes <= MAX_SHARED_BYTES[capability]
