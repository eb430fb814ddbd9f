"""The only module that calls jax-triton."""

from collections.abc import Callable

import jax

from migraph.utils.pytree import PyTree


def launch_kernel(
    kernel: Callable,
    grid: int,
    inputs: tuple,
    buffers: tuple,
    output_types: tuple,
    **options: object,
) -> tuple[PyTree, PyTree]:
    """Run `kernel(*inputs, *buffers, *outputs)`, and return the buffers and the outputs.

    Args:
        kernel: a Triton function.
        grid: the number of thread blocks.
        inputs: arrays, integers and tuples of them, which the kernel only reads. jax-triton
            compiles a kernel again for an integer that is 1, unless it is inside a tuple.
        buffers: arrays and tuples of them, which the kernel updates in place.
        output_types: the shape and dtype of each array that the kernel fills.
        options: constants of the kernel, and options of Triton's compiler.
    """
    import jax_triton

    references = jax.tree.map(jax.new_ref, buffers)
    with jax.named_scope(kernel.__name__):  # This names it in programs and profiles.
        outputs = jax_triton.triton_call(
            *inputs,
            *references,
            kernel=kernel,
            grid=grid,
            out_type=output_types,
            backend_options={"enable_fp_fusion": True},
            **options,
        )
    return jax.tree.map(jax.freeze, references), outputs
