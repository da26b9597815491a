"""The only operations that name a CPU's instructions: sums over packed bytes, look-ups, packing lanes."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from nearkin.kernels import target as targets
from nearkin.kernels.target import TARGET, Target
from nearkin.kernels.vector.arithmetic import lane_mask
from nearkin.kernels.vector.types import I32, I64, intrinsic, lanewise, llvm_call, pick, suffix, widest

I8, I16 = ir.IntType(8), ir.IntType(16)


def _as(builder: Any, vector: Any, element: Any) -> Any:
    bits = vector.type.count * vector.type.element.width
    return builder.bitcast(vector, ir.VectorType(element, bits // element.width))


def _by_register(builder: Any, target: Target, operation: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an instruction to each register of wide vectors, and join the results."""
    lanes = target.register_bits // vectors[0].type.element.width
    parts = [
        operation(*(pick(builder, vector, vector, range(start, start + lanes)) for vector in vectors))
        for start in range(0, vectors[0].type.count, lanes)
    ]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [pick(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return parts[0]


def _add_neighbours(builder: Any, vector: Any, extend: Any) -> Any:
    """Half as many lanes of twice the width, each the sum of two."""
    count = vector.type.count
    wider = ir.VectorType(ir.IntType(2 * vector.type.element.width), count // 2)
    return builder.add(
        *(extend(pick(builder, vector, vector, range(odd, count, 2)), wider) for odd in (0, 1))
    )


def emit_dot4(builder: Any, target: Target, total: Any, stored: Any, query: Any) -> Any:
    bits = target.register_bits

    def register(total: Any, stored: Any, query: Any) -> Any:
        factors = [_as(builder, stored, I8), _as(builder, query, I8)]
        if target in (targets.AVX512_VNNI, targets.AVX_VNNI):
            operands = factors if binding.llvm_version_info[0] >= 22 else [stored, query]
            return llvm_call(builder, f"llvm.x86.avx512.vpdpbusd.{bits}", total.type, [total, *operands])
        if target == targets.ARM_DOT:
            return llvm_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, [total, *factors])
        shorts = ir.VectorType(I16, bits // 16)
        if target in (targets.AVX512, targets.AVX2):
            wide = target == targets.AVX512
            names = (
                ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
                if wide
                else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
            )
            pairs = llvm_call(builder, f"llvm.x86.{names[0]}", shorts, factors)
            ones = ir.Constant(shorts, [1] * shorts.count)
            return builder.add(total, llvm_call(builder, f"llvm.x86.{names[1]}", total.type, [pairs, ones]))
        products = builder.mul(*(builder.sext(factor, ir.VectorType(I16, bits // 8)) for factor in factors))
        pairs = builder.add(*(pick(builder, products, products, range(odd, bits // 8, 2)) for odd in (0, 1)))
        return builder.add(total, _add_neighbours(builder, pairs, builder.sext))

    return _by_register(builder, target, register, total, stored, query)


def emit_absolute_differences(builder: Any, target: Target, stored: Any, query: Any) -> Any:
    def register(stored: Any, query: Any) -> Any:
        left, right = _as(builder, stored, I8), _as(builder, query, I8)
        if target.register_bits > 128:
            name = "avx512.psad.bw.512" if target.register_bits == 512 else "avx2.psad.bw"
            return llvm_call(builder, f"llvm.x86.{name}", stored.type, [left, right])
        above = builder.icmp_unsigned(">", left, right)
        sums = builder.sub(builder.select(above, left, right), builder.select(above, right, left))
        while sums.type.element != I64:
            sums = _add_neighbours(builder, sums, builder.zext)
        return sums

    return _by_register(builder, target, register, stored, query)


@intrinsic
def dot4(_: Any, total: Any, stored: Any, query: Any) -> Any:
    """In each int32 lane, total plus the dot product of four stored codes with four int8 of the query.

    Stored codes are within the target's `code_limit`, and carry its `code_bias`.
    """
    result = widest(total, stored, query)
    return result and result(total, stored, query), lanewise(lambda b, _, *xs: emit_dot4(b, TARGET, *xs))


@intrinsic
def absolute_differences(_: Any, stored: Any, query: Any) -> Any:
    """In each uint64 lane, the sum of the absolute differences of eight unsigned bytes."""
    result = widest(stored, query)
    return result and result(stored, query), lanewise(
        lambda b, _, *xs: emit_absolute_differences(b, TARGET, *xs)
    )


def emit_look_up(builder: Any, target: Target, table: Any, places: Any) -> Any:
    def register(places: Any) -> Any:
        kind = places.type
        if target.register_bits > 128:
            name = "avx512.pshuf.b.512" if target.register_bits == 512 else "avx2.pshuf.b"
            tables = pick(builder, table, table, [lane % 16 for lane in range(kind.count)])
            return llvm_call(builder, f"llvm.x86.{name}", kind, [tables, places])
        if target == targets.ARM_DOT:
            return llvm_call(builder, "llvm.aarch64.neon.tbl1.v16i8", kind, [table, places])
        found = ir.Constant(kind, None)
        for lane in map(I32, range(kind.count)):
            entry = builder.extract_element(table, builder.extract_element(places, lane))
            found = builder.insert_element(found, entry, lane)
        return found

    return _by_register(builder, target, register, places)


@intrinsic
def look_up(_: Any, table: Any, places: Any) -> Any:
    """For each byte, which must be below 16, that entry of a table of sixteen bytes."""
    return places(table, places), lambda _, builder, __, values: emit_look_up(builder, TARGET, *values)


def _packing_orders(builder: Any) -> Any:
    """For each byte, the places of its set bits, as a table in the module."""
    name, order = "nearkin.packing_orders", ir.VectorType(I8, 8)
    if name not in builder.module.globals:
        orders = [sorted(range(8), key=lambda lane: not byte >> lane & 1) for byte in range(256)]
        table = ir.Constant(ir.ArrayType(order, 256), [ir.Constant(order, lanes) for lanes in orders])
        cgutils.global_constant(builder, name, table)
    return builder.module.globals[name]


def emit_compress(builder: Any, target: Target, vector: Any, bits: Any) -> Any:
    kind = vector.type
    if target.register_bits == 512:
        operands = [vector, lane_mask(builder, bits, kind.count), ir.Constant(kind, ir.Undefined)]
        return llvm_call(builder, f"llvm.experimental.vector.compress.{suffix(kind)}", kind, operands)
    # With LLVM 22, that intrinsic crashed when it spanned several registers, so pieces are laid end to end.
    words, size = (
        builder.bitcast(vector, ir.VectorType(I32, kind.count)),
        8 if target.register_bits == 256 else 1,
    )
    packed, count = cgutils.alloca_once(builder, I32, size=kind.count), I64(0)
    for first in range(0, kind.count, size):
        piece = pick(builder, words, words, range(first, first + size))
        wanted = builder.and_(builder.lshr(bits, I64(first)), I64((1 << size) - 1))
        if size == 8:
            order = builder.load(builder.gep(_packing_orders(builder), [I64(0), wanted]))
            piece = llvm_call(
                builder, "llvm.x86.avx2.permd", piece.type, [piece, builder.zext(order, piece.type)]
            )
        builder.store(piece, builder.bitcast(builder.gep(packed, [count]), piece.type.as_pointer()), align=4)
        count = builder.add(count, builder.ctpop(wanted))
    return builder.load(builder.bitcast(packed, kind.as_pointer()), align=4)


@intrinsic
def compress(_: Any, vector: Any, bits: Any) -> Any:
    """Of sixteen 32-bit lanes, those whose bits are set, moved to the front. The rest hold anything."""
    if (vector.lanes, vector.dtype.bitwidth) != (16, 32):
        return None
    return vector(vector, types.uint64), lambda _, builder, __, values: emit_compress(
        builder, TARGET, *values
    )
