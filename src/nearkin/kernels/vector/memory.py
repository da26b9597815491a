"""Moving vectors to and from memory. An offset counts elements from the start of a contiguous array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from nearkin.kernels.target import GUESTS
from nearkin.kernels.vector.arithmetic import cast_lanes, lane_mask
from nearkin.kernels.vector.types import I32, I64, Tile, Vec, intrinsic, llvm_call, repeat, suffix

# Numba has no float16, so such arrays travel as records of their bits, which only `widen` reads.
HALF = np.dtype([("half", np.uint16)])


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: Any = None) -> Any:
    """Under NUMBA_BOUNDSCHECK, this checks that `count` elements lie inside the array."""
    parts = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck and count is not None:
        beyond = builder.icmp_signed(">", builder.add(offset, count), parts.nitems)
        outside = builder.or_(builder.icmp_signed("<", offset, I64(0)), beyond)
        with builder.if_then(builder.and_(outside, builder.icmp_signed(">", count, I64(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("vector access is out of bounds",))
    return builder.gep(parts.data, [offset])


def _first_lanes(builder: Any, count: Any, lanes: int) -> tuple[Any, Any]:
    count = builder.select(builder.icmp_signed("<", count, I64(lanes)), count, I64(lanes))
    count = builder.select(builder.icmp_signed(">", count, I64(0)), count, I64(0))
    return count, lane_mask(builder, builder.sub(builder.shl(I64(1), count), I64(1)), lanes)


def _load(context: Any, builder: Any, kind: Any, values: Sequence[Any], vector: Vec) -> Any:
    """`values` are the array, the offset and, to read no further, a count; the lanes past it are zero."""
    result = context.get_value_type(vector)
    if len(values) == 2:
        pointer = _address(context, builder, kind, values[0], values[1], I64(vector.lanes))
        return builder.load(builder.bitcast(pointer, result.as_pointer()), align=1)
    count, mask = _first_lanes(builder, values[2], vector.lanes)
    pointer = builder.bitcast(
        _address(context, builder, kind, values[0], values[1], count), result.as_pointer()
    )
    operands = [pointer, I32(1), mask, ir.Constant(result, None)]
    return llvm_call(builder, f"llvm.masked.load.{suffix(result)}.p0", result, operands)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    vector = Vec(array.dtype, lanes.literal_value)
    signature = vector(array, types.int64, lanes)
    return signature, lambda context, builder, _, values: _load(context, builder, array, values[:2], vector)


@intrinsic(prefer_literal=True)
def load_first(_: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Read at most `count` elements, and leave zero in the other lanes."""
    vector = Vec(array.dtype, lanes.literal_value)
    signature = vector(array, types.int64, types.int64, lanes)
    return signature, lambda context, builder, _, values: _load(context, builder, array, values[:3], vector)


def _from_half(context: Any, builder: Any, bits: Any) -> Any:
    """Finite float16 values as float64: move the fields to their new places, then mend the exponent."""
    lanes = bits.type.count
    wide = builder.zext(bits, ir.VectorType(I64, lanes))
    sign, size = (
        builder.shl(
            builder.and_(wide, repeat(builder, I64(field), lanes)), repeat(builder, I64(shift), lanes)
        )
        for field, shift in ((0x8000, 48), (0x7FFF, 42))
    )
    value = builder.bitcast(builder.or_(sign, size), context.get_value_type(Vec(types.float64, lanes)))
    return builder.fmul(value, repeat(builder, ir.DoubleType()(2.0**1008), lanes))


@intrinsic(prefer_literal=True)
def widen(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Read numbers of any kind as float64. The lanes past the end of the array are zero."""
    is_half = isinstance(array.dtype, types.Record)
    stored = Vec(types.uint16 if is_half else array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        left = builder.sub(context.make_array(array)(context, builder, values[0]).nitems, values[1])
        slot = cgutils.alloca_once(builder, context.get_value_type(stored))
        with builder.if_else(builder.icmp_signed(">=", left, I64(stored.lanes)), likely=True) as branches:
            for branch, operands in zip(branches, (values[:2], [*values[:2], left]), strict=True):
                with branch:
                    builder.store(_load(context, builder, array, operands, stored), slot)
        if is_half:
            return _from_half(context, builder, builder.load(slot))
        return cast_lanes(context, builder, builder.load(slot), stored.dtype, types.float64)

    return Vec(types.float64, stored.lanes)(array, types.int64, lanes), emit


@intrinsic(prefer_literal=True)
def spread(_: Any, array: Any, offset: Any, stride: Any, lanes: Any) -> Any:
    """A tile in which every lane of query g holds the element at `offset + g * stride`."""
    tile = Tile(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        offsets = [builder.add(values[1], builder.mul(values[2], I64(guest))) for guest in range(GUESTS)]
        elements = [builder.load(_address(context, builder, array, values[0], at, I64(1))) for at in offsets]
        return cgutils.pack_array(builder, [repeat(builder, element, tile.lanes) for element in elements])

    return tile(array, types.int64, types.int64, lanes), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector, or the vectors of a tile one after another, as they lie in the registers."""
    height = GUESTS if isinstance(value, Tile) else 1
    count = height * value.lanes * value.dtype.bitwidth // array.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], I64(count))
        builder.store(values[2], builder.bitcast(pointer, values[2].type.as_pointer()), align=1)

    return types.void(array, types.int64, value), emit


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write at most `count` lanes."""

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        count, mask = _first_lanes(builder, values[2], vector.lanes)
        kind = values[3].type
        pointer = builder.bitcast(
            _address(context, builder, array, values[0], values[1], count), kind.as_pointer()
        )
        llvm_call(
            builder, f"llvm.masked.store.{suffix(kind)}.p0", ir.VoidType(), [values[3], pointer, I32(1), mask]
        )

    return types.void(array, types.int64, types.int64, Vec(array.dtype, vector.lanes)), emit


def _prefetcher(locality: int) -> Any:
    @intrinsic
    def ask_for(_: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
            pointer = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
            llvm_call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, I32(0), I32(locality), I32(1)])

        return types.void(array, types.int64), emit

    return ask_for


prefetch = _prefetcher(3)
# Into the second cache. Zen 4 drops all but sixteen of a burst of `prefetch`, and none of these.
prefetch_far = _prefetcher(2)


def _as_array(context: Any, builder: Any, kind: Any, data: Any, size: Any) -> Any:
    itemsize = I64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    array = context.make_array(kind)(context, builder)
    return populate_array(array, data, [size], [itemsize], itemsize, meminfo=None)._getvalue()


@intrinsic(prefer_literal=True)
def local_array(_: Any, size: Any, dtype: Any) -> Any:
    """An uninitialised array on the stack, which lives until the calling function returns."""
    kind = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(kind.dtype), size=size.literal_value)
        data.align = 64
        return _as_array(context, builder, kind, data, I64(size.literal_value))

    return kind(size, dtype), emit


@intrinsic
def part(_: Any, source: Any, offset: Any, size: Any) -> Any:
    """`size` elements of an array, or from a pointer, as a flat array. It compiles to less than a slice."""
    kind = types.Array(source.dtype, 1, "C")

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        if isinstance(source, types.CPointer):
            data = builder.gep(values[0], [values[1]])
        else:
            data = _address(context, builder, source, *values)
        return _as_array(context, builder, kind, data, values[2])

    return kind(source, types.int64, types.int64), emit


@intrinsic
def row_of(_: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous 2-d array."""
    kind = types.Array(array.dtype, 1, "C")

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        width = builder.extract_value(context.make_array(array)(context, builder, values[0]).shape, 1)
        data = _address(context, builder, array, values[0], builder.mul(values[1], width), width)
        return _as_array(context, builder, kind, data, width)

    return kind(array, types.int64), emit


@intrinsic
def as_pointer(_: Any, address: Any, dtype: Any) -> Any:
    pointer = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(types.int64, dtype), emit


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the `callback` at an address with a tuple of arguments. An array is passed as its address."""

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        operands = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), operands)

    return types.void(types.int64, arguments), emit
