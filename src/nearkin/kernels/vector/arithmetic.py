"""Operators, conversions and reductions on vectors and tiles."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from nearkin.kernels.vector.types import (
    I32,
    I64,
    Lanes,
    Vec,
    each_row,
    intrinsic,
    lanewise,
    llvm_call,
    pick,
    suffix,
    widest,
)


def _is_float(dtype: Any) -> bool:
    return isinstance(dtype, types.Float)


def _named(builder: Any, name: str, *operands: Any) -> Any:
    return llvm_call(builder, f"llvm.{name}.{suffix(operands[0].type)}", operands[0].type, operands)


def _compare(builder: Any, dtype: Any, symbol: str, left: Any, right: Any) -> Any:
    if _is_float(dtype):
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)


def _register(function: Any, result: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda left, right: result(left, right))
    for operands in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *operands)(emit)


def _arithmetic(name: str, on_integers: str, on_floats: str = "") -> None:
    def apply(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return getattr(builder, on_floats if _is_float(dtype) else on_integers)(left, right)

    for spelling in name, f"i{name.rstrip('_')}":
        _register(getattr(operator, spelling), widest, lanewise(apply))


def _comparison(function: Any, symbol: str) -> None:
    """Bit i says whether it holds in lane i; for a tile, whether it does for any query."""

    def emit(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        dtype = next(kind.dtype for kind in signature.args if isinstance(kind, Lanes))
        rows = each_row(context, builder, signature.args, values)
        holds = reduce(builder.or_, [_compare(builder, dtype, symbol, *row) for row in rows])
        return builder.zext(builder.bitcast(holds, ir.IntType(holds.type.count)), I64)

    _register(function, lambda left, right: widest(left, right) and types.uint64, emit)


_arithmetic("add", "add", "fadd")
_arithmetic("sub", "sub", "fsub")
_arithmetic("mul", "mul", "fmul")
_arithmetic("truediv", "", "fdiv")
_arithmetic("and_", "and_")
_arithmetic("or_", "or_")
_arithmetic("xor", "xor")
_arithmetic("lshift", "shl")
_arithmetic("rshift", "lshr")
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.ge, ">=")
_comparison(operator.eq, "==")
_comparison(operator.ne, "!=")
type_callable(abs)(lambda _: lambda value: widest(value))
lower_builtin(abs, Lanes)(lanewise(lambda builder, _, value: _named(builder, "fabs", value)))


def _smaller(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return builder.select(_compare(builder, dtype, "<", left, right), left, right)


def _larger(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
    return builder.select(_compare(builder, dtype, ">", left, right), left, right)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    """The smaller in each lane; `right` where either is NaN."""
    return _signature(left, right), lanewise(_smaller)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The larger in each lane; `right` where either is NaN."""
    return _signature(left, right), lanewise(_larger)


def _signature(*operands: Any) -> Any:
    result = widest(*operands)
    return result and result(*operands)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, total: Any) -> Any:
    """left * right + total, fused where the CPU can. For screens only: the last bit depends on the CPU."""
    return _signature(left, right, total), lanewise(lambda builder, _, *xs: _named(builder, "fmuladd", *xs))


@intrinsic
def square_root(_: Any, value: Any) -> Any:
    return _signature(value), lanewise(lambda builder, _, x: _named(builder, "sqrt", x))


@intrinsic
def nearest_integer(_: Any, value: Any) -> Any:
    """Floats rounded to whole numbers. They must be below 2^22 in size."""

    # Adding and removing a large number rounds on every CPU; llvm.rint is a library call on some.
    def apply(builder: Any, dtype: Any, x: Any) -> Any:
        large = ir.Constant(x.type, [1.5 * 2.0 ** (23 if dtype.bitwidth == 32 else 52)] * x.type.count)
        return builder.fsub(builder.fadd(x, large), large)

    return _signature(value), lanewise(apply)


@intrinsic
def differs(_: Any, left: Any, right: Any) -> Any:
    """1.0 where two floats differ, 0.0 where they are equal, and NaN where `left` is."""

    def apply(builder: Any, dtype: Any, x: Any, y: Any) -> Any:
        unequal = builder.uitofp(_compare(builder, dtype, "!=", x, y), x.type)
        return builder.select(builder.fcmp_unordered("uno", x, x), x, unequal)

    return _signature(left, right), lanewise(apply)


def cast_lanes(context: Any, builder: Any, vector: Any, source: Any, wanted: Any) -> Any:
    result = ir.VectorType(context.get_value_type(wanted), vector.type.count)
    grows = wanted.bitwidth > source.bitwidth
    if _is_float(source) and _is_float(wanted):
        method = "fpext" if grows else "fptrunc"
    elif _is_float(source):
        method = "fptosi"
    elif _is_float(wanted):
        method = "sitofp" if source.signed else "uitofp"
    else:
        method = ("sext" if source.signed else "zext") if grows else "trunc"
    return getattr(builder, method)(vector, result)


@intrinsic
def convert(_: Any, value: Any, dtype: Any) -> Any:
    """The same numbers in another type."""

    def emit(context: Any, *rest: Any) -> Any:
        return lanewise(lambda builder, source, x: cast_lanes(context, builder, x, source, dtype.dtype))(
            context, *rest
        )

    return type(value)(dtype.dtype, value.lanes)(value, dtype), emit


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits as another type; in a vector or tile, the number of lanes follows."""
    if not isinstance(value, Lanes):
        return dtype.dtype(value, dtype), lambda context, builder, _, values: builder.bitcast(
            values[0], context.get_value_type(dtype.dtype)
        )
    lanes = value.lanes * value.dtype.bitwidth // dtype.dtype.bitwidth

    def emit(context: Any, *rest: Any) -> Any:
        result = context.get_value_type(Vec(dtype.dtype, lanes))
        return lanewise(lambda builder, _, x: builder.bitcast(x, result))(context, *rest)

    return type(value)(dtype.dtype, lanes)(value, dtype), emit


def _folded(builder: Any, rest: Any, lanes: int, combine: Callable[..., Any]) -> Any:
    while (half := rest.type.count // 2) >= lanes:
        rest = combine(
            pick(builder, rest, rest, range(half)), pick(builder, rest, rest, range(half, 2 * half))
        )
    return rest


def _reduction(vector: Any, combine: Callable[..., Any]) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        one = _folded(builder, values[0], 1, partial(combine, builder, vector.dtype))
        return builder.extract_element(one, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """The sum of the lanes, always in one order: the upper half is added to the lower until one is left."""
    return _reduction(
        vector, lambda builder, dtype, x, y: (builder.fadd if _is_float(dtype) else builder.add)(x, y)
    )


@intrinsic
def lane_min(_: Any, vector: Any) -> Any:
    return _reduction(vector, _smaller)


@intrinsic
def lane_max(_: Any, vector: Any) -> Any:
    return _reduction(vector, _larger)


@intrinsic(prefer_literal=True)
def folded_min(_: Any, vector: Any, lanes: Any) -> Any:
    """The least of each `lanes`-th lane, as a shorter vector. NaN at the vector's end is passed over."""

    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        return _folded(builder, values[0], lanes.literal_value, lambda x, y: _smaller(builder, dtype, y, x))

    dtype = vector.dtype
    return Vec(dtype, lanes.literal_value)(vector, lanes), emit


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, lanes: Any) -> Any:
    """0, 1, 2, ... as uint32."""
    count = lanes.literal_value
    return Vec(types.uint32, count)(lanes), lambda *_: ir.Constant(
        ir.VectorType(I32, count), list(range(count))
    )


@intrinsic
def shift_in(_: Any, vector: Any) -> Any:
    """Every lane moved up by one, with zero in the first."""

    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        return pick(
            builder, values[0], ir.Constant(values[0].type, None), [vector.lanes, *range(vector.lanes - 1)]
        )

    return vector(vector), emit


@intrinsic(prefer_literal=True)
def swap_lanes(_: Any, vector: Any, pattern: Any) -> Any:
    """Lane i takes the value of lane i ^ pattern."""
    lanes = [lane ^ pattern.literal_value for lane in range(vector.lanes)]
    return vector(vector, pattern), lambda _, builder, __, values: pick(builder, values[0], values[0], lanes)


def lane_mask(builder: Any, bits: Any, lanes: int) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))


@intrinsic
def select(_: Any, bits: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes whose bits are set, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        (operands,) = each_row(context, builder, signature.args[1:], values[1:])
        return builder.select(lane_mask(builder, values[0], chosen.lanes), *operands)

    return chosen(types.uint64, chosen, otherwise), emit


@intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    """How many bits are set, in a number or in each lane."""
    if isinstance(bits, Lanes):
        return bits(bits), lanewise(lambda builder, _, x: _named(builder, "ctpop", x))
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))
