"""Access XLA's FFI call frame from compiled code."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from migraph.sparse.backends.cpu.ffi_layout import (
    API_COUNT_THREADS,
    API_DESTROY_ERROR,
    API_VERSION,
    ARGS_EXTENSION,
    ARGS_STRUCT_SIZE,
    BUFFER_DATA,
    BUFFER_DIMS,
    COUNT_THREADS_ARGS_BYTES,
    DESTROY_ARGS_BYTES,
    DESTROY_ARGS_ERROR,
    EXTENSION_METADATA,
    EXTENSION_TYPE,
    FRAME_API,
    FRAME_CONTEXT,
    FRAME_EXTENSION,
    FRAME_OPERANDS,
    FRAME_RESULTS,
    METADATA_EXTENSION_TYPE,
    METADATA_VERSION,
    POOL_ARGS_CONTEXT,
    POOL_ARGS_FIRST,
    POOL_ARGS_SECOND,
    SCHEDULE_ARGS_BYTES,
)
from migraph.sparse.backends.cpu.simd import Intrinsic, build_intrinsic, jit_inline, to_pointer

WORD = ir.IntType(64)


def _emit_pointer_chain(
    builder: ir.IRBuilder, address: ir.Value, *offsets: int | ir.Value
) -> ir.Value:
    """Emit one load for each of `offsets`, with the previously loaded word as the base address."""
    for offset in offsets:
        base = builder.inttoptr(address, WORD.as_pointer())
        index = WORD(offset) if isinstance(offset, int) else offset
        address = builder.load(builder.gep(base, [index]))
    return address


@intrinsic
def load_word(context: Context, address: types.Integer, offset: types.Integer) -> Intrinsic:
    return build_intrinsic(types.int64(types.int64, types.int64), _emit_pointer_chain)


def _make_buffer_getter(frame_offset: int) -> Callable:
    @intrinsic
    def get_buffer(
        context: Context, frame: types.Integer, index: types.Integer, dtype: types.NumberClass
    ) -> Intrinsic:
        pointer_type = types.CPointer(dtype.dtype)

        def emit_lookup(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            arguments: list[ir.Value],
        ) -> ir.Value:
            frame, index, _ = arguments
            address = _emit_pointer_chain(builder, frame, frame_offset, index, BUFFER_DATA)
            return builder.inttoptr(address, context.get_value_type(pointer_type))

        return pointer_type(types.int64, types.int64, dtype), emit_lookup

    return get_buffer


get_operand = _make_buffer_getter(FRAME_OPERANDS)
get_result = _make_buffer_getter(FRAME_RESULTS)


@intrinsic
def get_dimension(
    context: Context, frame: types.Integer, index: types.Integer, axis: types.Integer
) -> Intrinsic:
    """Return the length of operand `index` along `axis`."""

    def emit_lookup(
        builder: ir.IRBuilder, frame: ir.Value, index: ir.Value, axis: ir.Value
    ) -> ir.Value:
        return _emit_pointer_chain(builder, frame, FRAME_OPERANDS, index, BUFFER_DIMS, axis)

    return build_intrinsic(types.int64(types.int64, types.int64, types.int64), emit_lookup)


@intrinsic
def call_function(context: Context, address: types.Integer, argument: types.Integer) -> Intrinsic:
    """Call the C function at `address`, which has the signature `int64(int64)`."""

    def emit_call(builder: ir.IRBuilder, address: ir.Value, argument: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(WORD, [WORD])
        return builder.call(builder.inttoptr(address, function_type.as_pointer()), [argument])

    return build_intrinsic(types.int64(types.int64, types.int64), emit_call)


@jit_inline
def handle_metadata_query(frame: int) -> bool:
    """Return whether `frame` is XLA's initial metadata query, and if so write `API_VERSION`."""
    extension = load_word(frame, FRAME_EXTENSION)
    if extension == 0 or np.int32(load_word(extension, EXTENSION_TYPE)) != METADATA_EXTENSION_TYPE:
        return False
    metadata = to_pointer(np.int64, load_word(extension, EXTENSION_METADATA))
    metadata[METADATA_VERSION] = API_VERSION
    return True


@jit_inline
def call_thread_pool(
    frame: int, api_offset: int, args_address: int, first_argument: int, second_argument: int
) -> bool:
    """Call the thread pool function at `api_offset`, and return whether it succeeded.

    `args_address` must point to a buffer of five words, which receives the argument struct.
    """
    api = load_word(frame, FRAME_API)
    context = load_word(frame, FRAME_CONTEXT)
    args = to_pointer(np.int64, args_address)
    args[ARGS_STRUCT_SIZE] = SCHEDULE_ARGS_BYTES
    args[ARGS_EXTENSION] = 0
    args[POOL_ARGS_CONTEXT] = context
    if api_offset == API_COUNT_THREADS:
        args[ARGS_STRUCT_SIZE] = COUNT_THREADS_ARGS_BYTES
    args[POOL_ARGS_FIRST] = first_argument
    args[POOL_ARGS_SECOND] = second_argument
    error = call_function(load_word(api, api_offset), args_address)
    if error != 0:
        args[ARGS_STRUCT_SIZE] = DESTROY_ARGS_BYTES
        args[DESTROY_ARGS_ERROR] = error
        call_function(load_word(api, API_DESTROY_ERROR), args_address)
    return error == 0
