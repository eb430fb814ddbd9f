"""SIMD vectors, raw pointers and atomics for Numba, which keeps no accumulators in registers."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.imputils import lower_builtin
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, register_jitable, register_model, type_callable

# These values exist only in compiled code, so they have no Python type.
type Vector = Any
type Pointer = Any

type Intrinsic = tuple[Signature, Callable]

FLOAT = ir.FloatType()
DOUBLE = ir.DoubleType()
INT32 = ir.IntType(32)
MAX_PART_WIDTH = 16  # One AVX-512 register, or two AVX2 registers.

# Kernels neither allocate nor raise, and their inlined functions are never called from Python.
COMPILER_OPTIONS: dict[str, str | bool] = {"error_model": "numpy", "_nrt": False}
jit_inline = register_jitable(**COMPILER_OPTIONS, forceinline=True, no_cfunc_wrapper=True)


def has_avx512() -> bool:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return "+avx512f" in features


class VectorType(types.Type):
    """A vector of `width` float32 elements, where `width` is a multiple of 8.

    It is a struct of LLVM vectors, since LLVM scalarizes one whose length is not a power of two.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        starts = range(0, width, MAX_PART_WIDTH)
        parts = [ir.VectorType(FLOAT, min(MAX_PART_WIDTH, width - start)) for start in starts]
        self.ir_type = ir.LiteralStructType(parts)
        super().__init__(f"Vector{width}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.ir_type)


def build_intrinsic(signature: Signature, emit_ir: Callable[..., ir.Value | None]) -> Intrinsic:
    """Return the signature and code generator of an intrinsic, from `emit_ir(builder, *args)`."""
    return signature, lambda context, builder, _, arguments: emit_ir(builder, *arguments)


def _split_parts(builder: ir.IRBuilder, x: ir.Value, ir_type: ir.Type) -> list[ir.Value]:
    """Return the LLVM vectors of `x`, which is broadcast to `ir_type` if it is a float32."""
    if x.type == ir_type:
        return [builder.extract_value(x, index) for index in range(len(ir_type.elements))]
    parts = []
    for part_type in ir_type.elements:
        part = builder.insert_element(part_type(None), x, INT32(0))
        parts.append(
            builder.shuffle_vector(part, part, ir.VectorType(INT32, part_type.count)(None))
        )
    return parts


def _get_part_pointer(
    builder: ir.IRBuilder, base: ir.Value, index: ir.Value, part_index: int, part_type: ir.Type
) -> ir.Value:
    offset = builder.add(index, index.type(part_index * MAX_PART_WIDTH))
    return builder.bitcast(builder.gep(base, [offset]), part_type.as_pointer())


def _emit_horizontal_sum(builder: ir.IRBuilder, terms: ir.Value) -> ir.Value:
    while half_width := terms.type.count // 2:
        mask_type = ir.VectorType(INT32, half_width)
        indices = list(range(terms.type.count))
        low = builder.shuffle_vector(terms, terms, mask_type(indices[:half_width]))
        high = builder.shuffle_vector(terms, terms, mask_type(indices[half_width:]))
        terms = builder.fadd(low, high)
    return builder.extract_element(terms, INT32(0))


def _register_elementwise(
    function: Callable, emit_ir: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
) -> None:
    """Overload the binary `function` for two vectors, or for a vector and a scalar."""

    def infer_result_type(*operand_types: types.Type) -> VectorType | None:
        return next((x for x in operand_types if isinstance(x, VectorType)), None)

    @type_callable(function)
    def get_typer(context: Context) -> Callable:
        return lambda left, right: infer_result_type(left, right)

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        ir_type = context.get_value_type(signature.return_type)
        operands = []
        for x, numba_type in zip(arguments, signature.args, strict=True):
            if not isinstance(numba_type, VectorType):
                x = context.cast(builder, x, numba_type, types.float32)
            operands.append(_split_parts(builder, x, ir_type))
        parts = [emit_ir(builder, left, right) for left, right in zip(*operands, strict=True)]
        return cgutils.make_anonymous_struct(builder, parts)

    lower_builtin(function, VectorType, VectorType)(lower_call)
    lower_builtin(function, VectorType, types.Number)(lower_call)
    lower_builtin(function, types.Number, VectorType)(lower_call)


def clamp_min(x: Vector, lower_bound: float) -> Vector:
    """Return the elementwise maximum of `x` and `lower_bound`. NaN in `x` propagates."""


def clamp_max(x: Vector, upper_bound: float) -> Vector:
    """Return the elementwise minimum of `x` and `upper_bound`. NaN in `x` propagates."""


def apply_slopes(slopes: Vector, x: Vector) -> Vector:
    """Return `slopes * x`, which is zero where the slope is zero even if `x` is not finite."""


def _emit_clamp_min(builder: ir.IRBuilder, x: ir.Value, bound: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", x, bound), bound, x)


def _emit_clamp_max(builder: ir.IRBuilder, x: ir.Value, bound: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", x, bound), bound, x)


def _emit_apply_slopes(builder: ir.IRBuilder, slopes: ir.Value, x: ir.Value) -> ir.Value:
    is_zero = builder.fcmp_ordered("==", slopes, slopes.type(None))
    return builder.select(is_zero, slopes, builder.fmul(slopes, x))


# "contract" permits fused multiply-add, but no reassociation.
_register_elementwise(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_register_elementwise(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_register_elementwise(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_register_elementwise(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_register_elementwise(clamp_min, _emit_clamp_min)
_register_elementwise(clamp_max, _emit_clamp_max)
_register_elementwise(apply_slopes, _emit_apply_slopes)


@intrinsic(prefer_literal=True)
def make_zero_vector(context: Context, width: types.IntegerLiteral) -> Intrinsic:
    """Return a vector of zeros. Kernels take it as `zero`, whose type sets their SIMD width."""
    vector_type = VectorType(width.literal_value)
    return build_intrinsic(vector_type(width), lambda builder, _: vector_type.ir_type(None))


@intrinsic
def get_simd_width(context: Context, x: VectorType) -> Intrinsic:
    return build_intrinsic(types.int64(x), lambda builder, _: ir.IntType(64)(x.width))


@intrinsic
def load_vector(
    context: Context, prototype: VectorType, pointer: types.CPointer, index: types.Integer
) -> Intrinsic:
    """Load a vector of the width of `prototype` from a pointer to float32 or uint8."""
    is_float = pointer.dtype == types.float32

    def emit_load(
        builder: ir.IRBuilder, prototype: ir.Value, base: ir.Value, index: ir.Value
    ) -> ir.Value:
        parts = []
        for part_index, part_type in enumerate(prototype.type.elements):
            stored_type = part_type if is_float else ir.VectorType(ir.IntType(8), part_type.count)
            address = _get_part_pointer(builder, base, index, part_index, stored_type)
            part = builder.load(address, align=1)
            parts.append(part if is_float else builder.uitofp(part, part_type))
        return cgutils.make_anonymous_struct(builder, parts)

    return build_intrinsic(prototype(prototype, pointer, types.int64), emit_load)


@intrinsic
def store_vector(
    context: Context, pointer: types.CPointer, index: types.Integer, x: VectorType
) -> Intrinsic:
    def emit_store(builder: ir.IRBuilder, base: ir.Value, index: ir.Value, x: ir.Value) -> None:
        for part_index, part in enumerate(_split_parts(builder, x, x.type)):
            address = _get_part_pointer(builder, base, index, part_index, part.type)
            builder.store(part, address, align=1)

    return build_intrinsic(types.void(pointer, types.int64, x), emit_store)


@intrinsic
def sum_elements(context: Context, x: VectorType) -> Intrinsic:
    """Sum the elements of a vector of width 8 or 16."""

    def emit_sum(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        (part,) = _split_parts(builder, x, x.type)
        return _emit_horizontal_sum(builder, part)

    return build_intrinsic(types.float32(x), emit_sum)


@intrinsic
def sum_squares(context: Context, x: VectorType) -> Intrinsic:
    """Sum the squares of a vector of width 8 or 16 in float64, where they cannot underflow."""

    def emit_sum(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        (part,) = _split_parts(builder, x, x.type)
        extended = builder.fpext(part, ir.VectorType(DOUBLE, part.type.count))
        return _emit_horizontal_sum(builder, builder.fmul(extended, extended))

    return build_intrinsic(types.float64(x), emit_sum)


@intrinsic
def prefetch_line(context: Context, pointer: types.CPointer, index: types.Integer) -> Intrinsic:
    """Prefetch the cache line of `pointer[index]` into the L2 cache, for reading."""

    def emit_prefetch(builder: ir.IRBuilder, base: ir.Value, index: ir.Value) -> None:
        ir_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, ir_type, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(base, [index]), cgutils.voidptr_t)
        is_write, locality, is_data = INT32(0), INT32(2), INT32(1)
        builder.call(function, [address, is_write, locality, is_data])

    return build_intrinsic(types.void(pointer, types.int64), emit_prefetch)


@intrinsic
def to_pointer(context: Context, dtype: types.NumberClass, address: types.Integer) -> Intrinsic:
    """Cast `address` to a pointer to `dtype`. Indexing it has no bounds check."""
    pointer_type = types.CPointer(dtype.dtype)

    def emit_cast(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        _, address = arguments
        return builder.inttoptr(address, context.get_value_type(pointer_type))

    return pointer_type(dtype, types.int64), emit_cast


@intrinsic(prefer_literal=True)
def allocate_on_stack(
    context: Context, dtype: types.NumberClass, size: types.IntegerLiteral
) -> Intrinsic:
    """Return an uninitialized buffer of `size` elements. `size` must be a constant."""

    def emit_allocation(context: BaseContext, builder: ir.IRBuilder, *_: object) -> ir.Value:
        element_type = context.get_data_type(dtype.dtype)
        buffer = cgutils.alloca_once(builder, element_type, size.literal_value)
        buffer.align = 64
        return buffer

    return types.CPointer(dtype.dtype)(dtype, size), emit_allocation


@intrinsic
def atomic_add(
    context: Context, pointer: types.CPointer, index: types.Integer, increment: types.Integer
) -> Intrinsic:
    """Add `increment` to `pointer[index]`, and return the previous value."""
    return _build_atomic_update("add", pointer)


@intrinsic
def atomic_max(
    context: Context, pointer: types.CPointer, index: types.Integer, value: types.Integer
) -> Intrinsic:
    return _build_atomic_update("max", pointer)


@intrinsic
def atomic_load(context: Context, pointer: types.CPointer, index: types.Integer) -> Intrinsic:
    def emit_load(builder: ir.IRBuilder, base: ir.Value, index: ir.Value) -> ir.Value:
        alignment = pointer.dtype.bitwidth // 8
        return builder.load_atomic(builder.gep(base, [index]), "acquire", alignment)

    return build_intrinsic(pointer.dtype(pointer, types.int64), emit_load)


def _build_atomic_update(operation: str, pointer: types.CPointer) -> Intrinsic:
    def emit_update(
        builder: ir.IRBuilder, base: ir.Value, index: ir.Value, x: ir.Value
    ) -> ir.Value:
        return builder.atomic_rmw(operation, builder.gep(base, [index]), x, "seq_cst")

    return build_intrinsic(pointer.dtype(pointer, types.int64, pointer.dtype), emit_update)
