"""Cross-compile the kernels, without a GPU: python -m tests.gpu.lowering CAPABILITY

The JSON output lists the kernels in `cora_mignn`'s training step and in two large solves, and the
shared memory and register spills of each kernel.
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax_triton
import numpy as np
from jax_triton import triton_lib
from triton.backends.nvidia.compiler import get_ptxas

import migraph as mg
from benchmarks.common import cases
from migraph.runner.configs import registry
from migraph.sparse.backends import gpu
from migraph.sparse.backends.gpu import availability
from migraph.training import Task
from migraph.training.steps import StepFunctions


def lower_training_step():
    experiment = registry.build_config(registry.parse_config_name("cora_mignn"))
    data = experiment.data.load_data().data
    task = Task.of(data)
    model = task.configure_model(experiment.model, data, False)
    batches = task.create_batch_loader(
        model, data, data.splits[0], 1, task.prepare(model, data, None)
    )
    batch = batches.held_out[0]
    steps = StepFunctions(model, task, experiment.training)
    state = jax.eval_shape(steps.initialize_state, jax.random.key(0), batch)
    return jax.jit(steps.train_batch).trace(state, batch).lower(lowering_platforms=("cuda",))


def lower_large_solve(width, tol):
    G = mg.operators.normalized_adjacency(cases.generate_graph(20_000, 200_000))
    arrays = (jax.ShapeDtypeStruct((height, width), np.float32) for height in (width, G.size))
    return jax.jit(partial(mg.solve, tol=tol)).trace(G, *arrays).lower(lowering_platforms=("cuda",))


def assemble_ptx(result, capability):
    """Return the bytes of shared memory and of register spills of a compiled kernel."""
    (target,) = re.findall(r"\.target (\w+)", result.binary)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.ptx").write_text(result.binary)
        command = [get_ptxas(capability).path, "-v", f"--gpu-name={target}", "kernel.ptx"]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    spill_bytes = int(re.findall(r"(\d+) bytes spill stores", process.stderr)[0])
    return {
        "name": result.name,
        "shared_bytes": result.shared_mem_bytes,
        "spill_bytes": spill_bytes,
    }


def main(capability):
    kernels = []
    compile_kernel = triton_lib.compile_ttir_inplace

    def record_kernel(*arguments):
        result = compile_kernel(*arguments)
        kernels.append(assemble_ptx(result, capability))
        return result

    triton_lib.compile_ttir_inplace = record_kernel
    jax_triton.triton_call = partial(jax_triton.triton_call, compute_capability=capability)
    gpu.is_available = lambda: True
    availability.check_kernels = lambda *_: True
    programs = {
        "training step": lower_training_step(),
        "wide solve": lower_large_solve(128, 1e-4),
        "odd-width low-tolerance solve": lower_large_solve(101, 1e-6),
    }
    pattern = rf"{jax_triton.CUSTOM_CALL_TARGET_NAME}.*loc\((#loc\d+)\)"
    calls = {}
    for name, program in programs.items():
        text = program.as_text(debug_info=True)
        locations = dict(re.findall(r"^(#loc\d+) = (.*)$", text, re.MULTILINE))
        scopes = " ".join(locations[location] for location in re.findall(pattern, text))
        calls[name] = sorted({kernel["name"] for kernel in kernels if kernel["name"] in scopes})
    print(json.dumps({"calls": calls, "kernels": kernels}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
