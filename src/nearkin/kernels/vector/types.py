"""`Vec` and `Tile`, and how an operation on vectors is broadcast over them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from nearkin.kernels.target import GUESTS

intrinsic: Any = extending.intrinsic  # callers omit the first parameter, which its own annotations miss
I32, I64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{type(self).__name__}({dtype} x {lanes})")


class Vec(Lanes):
    pass


class Tile(Lanes):
    pass


@register_model(Vec)
@register_model(Tile)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        vector = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(vector, GUESTS) if isinstance(kind, Tile) else vector)


def llvm_call(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(kind: Any) -> str:
    """How the names of LLVM's overloaded intrinsics spell a type."""
    return (
        f"v{kind.count}{kind.element.intrinsic_name}"
        if isinstance(kind, ir.VectorType)
        else kind.intrinsic_name
    )


def pick(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    chosen = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(chosen)), chosen))


def repeat(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, I32(0))
    return pick(builder, one, one, [0] * lanes)


def widest(*operands: Any) -> Lanes | None:
    """The type of a lane-by-lane result: a tile if any operand is one, with the first vector's lanes."""
    vectors = [operand for operand in operands if isinstance(operand, Lanes)]
    if not vectors or not all(isinstance(operand, Lanes | types.Number) for operand in operands):
        return None
    if len({(vector.dtype, vector.lanes) for vector in vectors}) > 1:
        return None
    return next((vector for vector in vectors if isinstance(vector, Tile)), vectors[0])


def each_row(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list[list[Any]]:
    """The operands as plain vectors: one list for a `Vec` operation, one per query for a `Tile`."""
    shape = widest(*kinds)
    assert shape is not None
    height = GUESTS if isinstance(shape, Tile) else 1

    def rows(kind: Any, value: Any) -> list[Any]:
        if isinstance(kind, Tile):
            return [builder.extract_value(value, guest) for guest in range(height)]
        if not isinstance(kind, Vec):
            value = repeat(builder, context.cast(builder, value, kind, shape.dtype), shape.lanes)
        return [value] * height

    return [list(row) for row in zip(*map(rows, kinds, values), strict=True)]


def lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `operation(builder, dtype, *vectors)` into code for any mix of numbers, vectors and tiles."""

    def emit(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        kinds = [kind for kind in signature.args if not isinstance(kind, types.DTypeSpec)]
        dtype = next(kind.dtype for kind in kinds if isinstance(kind, Lanes))
        rows = [
            operation(builder, dtype, *row) for row in each_row(context, builder, kinds, values[: len(kinds)])
        ]
        return cgutils.pack_array(builder, rows) if isinstance(signature.return_type, Tile) else rows[0]

    return emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """A vector with `value` in every lane."""
    vector = Vec(types.unliteral(value), lanes.literal_value)
    return vector(vector.dtype, lanes), lambda _, builder, __, values: repeat(
        builder, values[0], vector.lanes
    )


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the loop that this is in, which would push a tile out of the registers."""

    def emit(_: Any, builder: Any, *__: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit


@intrinsic
def keep_apart(_: Any) -> Any:
    """Stop LLVM from folding the `routine` that this is in into a caller that is short of registers."""
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("noinline")


@intrinsic
def tile_of(_: Any, vector: Any) -> Any:
    """A tile with the same vector for every query."""
    tile = Tile(vector.dtype, vector.lanes)
    return tile(vector), lambda _, builder, __, values: cgutils.pack_array(builder, [values[0]] * GUESTS)
