"""Dispatch epochs to the device, either individually or in blocks that run as one program."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from migraph.training.batches import Batch, BatchLoader, NodeBatchLoader
from migraph.training.compilation import jit_reproducibly
from migraph.training.steps import EvalOutputs, StepFunctions, TrainOutputs, TrainState
from migraph.utils.memory import check_program_memory
from migraph.utils.pytree import PyTree

PREFETCHED_EPOCHS = 4  # Overlaps an accelerator's computation with scoring on the host.
MAX_BLOCK_LENGTH = 32
MAX_BLOCK_BYTES = 2**26  # The limit on the stacked parameters and outputs of a block.


class EpochOutputs(NamedTuple):
    """The device's results for one epoch.

    Attributes:
        state: the training state after the epoch. In a block, only the last epoch has one.
        params: the parameters that were evaluated.
        train_outputs: one entry per training step.
        eval_outputs: one entry per held-out batch.
        unlabelled_outputs: one entry for the batch without label inputs, if that was evaluated.
        initial_eval: the evaluation that warm-started the epoch, unless an earlier epoch reported
            it.
    """

    state: TrainState | None
    params: PyTree
    train_outputs: list[TrainOutputs]
    eval_outputs: list[EvalOutputs]
    unlabelled_outputs: list[EvalOutputs]
    initial_eval: EvalOutputs | None


class _BlockResults(NamedTuple):
    """The final state of a block of epochs, and its other results stacked by epoch.

    `eval_outputs[0]` evaluates the initial state, so that the program contains only one evaluation.
    """

    state: TrainState
    params: PyTree
    train_outputs: TrainOutputs
    eval_outputs: EvalOutputs


def run_epochs(
    steps: StepFunctions,
    loader: BatchLoader,
    state: TrainState,
    seed: int,
    first_epoch: int,
    count_remaining: Callable[[], int],
) -> Iterator[EpochOutputs]:
    """Yield the results of each epoch from `first_epoch`, until `count_remaining()` is zero.

    `count_remaining` returns the minimum number of remaining epochs. No more are dispatched.
    """
    is_accelerated = steps.task.is_single_graph and jax.default_backend() != "cpu"
    has_constant_batch = isinstance(loader, NodeBatchLoader) and loader.unlabelled_batch is None
    if is_accelerated and has_constant_batch and steps.mesh is None and steps.settings.passes == 1:
        (batch,) = loader.held_out
        block_length = _choose_block_length(steps, state, batch)
        if block_length >= PREFETCHED_EPOCHS:
            return _run_in_blocks(steps, batch, state, block_length, count_remaining)
    epochs = _launch_epochs(steps, loader, state, seed, first_epoch)
    return _prefetch_epochs(epochs, PREFETCHED_EPOCHS if is_accelerated else 1, count_remaining)


def _launch_epochs(
    steps: StepFunctions, loader: BatchLoader, state: TrainState, seed: int, first_epoch: int
) -> Iterator[EpochOutputs]:
    """Dispatch epochs asynchronously, and yield their results as device arrays."""
    # Evaluations are never warm-started, so that their scores are those of the saved parameters
    # and a resumed run reproduces them.
    reuses_evaluation = steps.can_reuse_evaluation and loader.unlabelled_batch is None
    initial_eval = (
        steps.evaluate_batch(state.eval_params, loader.held_out[0]) if reuses_evaluation else None
    )
    last_eval = initial_eval
    pass_count = steps.settings.passes
    unlabelled_batches = []
    if pass_count > 1 and loader.unlabelled_batch is not None:
        unlabelled_batches.append(loader.unlabelled_batch)
    for epoch_index in count(first_epoch):
        train_outputs: list[TrainOutputs] = []
        rng = np.random.default_rng([seed, epoch_index])
        passes = [
            loader.iterate_training_batches(rng, pass_index) for pass_index in range(pass_count)
        ]
        for batch in chain(*passes):
            # The host builds a batch while the previous step runs. A longer queue would only use
            # more memory, as each queued step allocates its own buffers.
            jax.block_until_ready(train_outputs[-2:-1])
            batch = steps.add_warm_start(batch, last_eval)
            if epoch_index == first_epoch and not train_outputs:
                _check_step_memory(steps, state, batch)
            state, step_outputs = steps.train_batch(state, batch)
            train_outputs.append(step_outputs)
        eval_outputs = [steps.evaluate_batch(state.eval_params, batch) for batch in loader.held_out]
        unlabelled_outputs = [
            steps.evaluate_batch(state.eval_params, batch) for batch in unlabelled_batches
        ]
        yield EpochOutputs(
            state, state.eval_params, train_outputs, eval_outputs, unlabelled_outputs, initial_eval
        )
        last_eval = eval_outputs[0] if reuses_evaluation else None
        initial_eval = None


def _check_step_memory(steps: StepFunctions, state: TrainState, batch: Batch) -> None:
    """Raise `MemoryError` if a step would exceed host memory, before the OS kills the process."""
    if jax.default_backend() == "cpu" and steps.task.is_single_graph and steps.mesh is None:
        # The training step then reuses this compiled program.
        program = StepFunctions.train_batch.lower_default(steps, state, batch).compile()  # type: ignore[attr-defined]
        check_program_memory(program, f"A training step on {batch.graph.nodes.shape[0]:,} nodes")


def _prefetch_epochs(
    epochs: Iterator[EpochOutputs], depth: int, count_remaining: Callable[[], int]
) -> Iterator[EpochOutputs]:
    queue: deque[EpochOutputs] = deque()
    while remaining_count := count_remaining():
        queue.extend(islice(epochs, min(depth, remaining_count) - len(queue)))
        yield queue.popleft()


def _choose_block_length(steps: StepFunctions, state: TrainState, batch: Batch) -> int:
    outputs = jax.eval_shape(steps.evaluate_batch, state.eval_params, batch).outputs
    leaves = jax.tree.leaves((state.eval_params, outputs))
    bytes_per_epoch = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    return min(MAX_BLOCK_BYTES // bytes_per_epoch, MAX_BLOCK_LENGTH)


def _run_in_blocks(
    steps: StepFunctions,
    batch: Batch,
    state: TrainState,
    block_length: int,
    count_remaining: Callable[[], int],
) -> Iterator[EpochOutputs]:
    while epoch_count := min(count_remaining(), block_length):
        block = _run_block((steps, block_length), state, batch, epoch_count)
        state = block.state
        train_outputs, eval_outputs = jax.device_get((block.train_outputs, block.eval_outputs))
        for index in range(epoch_count):
            yield EpochOutputs(
                state=state if index == epoch_count - 1 else None,
                params=_index_leaves_on_device(block.params, index),
                train_outputs=[_index_leaves(train_outputs, index)],
                eval_outputs=[_index_leaves(eval_outputs, index + 1)],
                unlabelled_outputs=[],
                initial_eval=_index_leaves(eval_outputs, 0) if index == 0 else None,
            )


@jit_reproducibly
def _run_block(
    static_arguments: tuple[StepFunctions, int], state: TrainState, batch: Batch, epoch_count: int
) -> _BlockResults:
    """Run `epoch_count` epochs, which must not exceed the block length, as one program."""
    steps, block_length = static_arguments

    def evaluate_state(state: TrainState) -> tuple[EvalOutputs, Batch]:
        result = steps.evaluate_batch(state.eval_params, batch)
        warm_batch = steps.add_warm_start(batch, result if steps.can_reuse_evaluation else None)
        return EvalOutputs(result.outputs, result.losses, result.forward_reports), warm_batch

    def run_epoch(index: jax.Array, block: _BlockResults) -> _BlockResults:
        eval_outputs, warm_batch = evaluate_state(block.state)

        def train_and_record(
            state: TrainState, params_stack: PyTree, outputs_stack: TrainOutputs
        ) -> tuple[TrainState, PyTree, TrainOutputs]:
            state, train_outputs = steps.train_batch(state, warm_batch)
            return (
                state,
                _store_at_index(params_stack, state.eval_params, index),
                _store_at_index(outputs_stack, train_outputs, index),
            )

        # The last iteration only evaluates.
        state, params_stack, outputs_stack = lax.cond(
            index < epoch_count,
            train_and_record,
            lambda *operands: operands,
            block.state,
            block.params,
            block.train_outputs,
        )
        eval_stack = _store_at_index(block.eval_outputs, eval_outputs, index)
        return _BlockResults(state, params_stack, outputs_stack, eval_stack)

    eval_shapes, batch_shapes = jax.eval_shape(evaluate_state, state)
    _, train_shapes = jax.eval_shape(steps.train_batch, state, batch_shapes)
    empty_block = _BlockResults(
        state=state,
        params=_allocate_stack(state.eval_params, block_length),
        train_outputs=_allocate_stack(train_shapes, block_length),
        eval_outputs=_allocate_stack(eval_shapes, block_length + 1),
    )
    return lax.fori_loop(0, epoch_count + 1, run_epoch, empty_block)


def _allocate_stack(tree: PyTree, length: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), tree)


def _store_at_index(stack: PyTree, tree: PyTree, index: jax.Array) -> PyTree:
    return jax.tree.map(lambda rows, leaf: rows.at[index].set(leaf), stack, tree)


def _index_leaves(stack: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda rows: rows[index], stack)


_index_leaves_on_device = jax.jit(_index_leaves)
