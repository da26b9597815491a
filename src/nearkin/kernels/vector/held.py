"""A `Reference` that Python holds between calls, so that a kernel need not unpack its tuple each time."""

from collections.abc import Sequence
from typing import Any

from numba import extending

from nearkin.kernels.vector.reference import Reference
from nearkin.kernels.vector.types import intrinsic

HELD_BYTES = 4096


class Held:
    """The address of a named tuple in a kernel's own layout."""

    def __init__(self, address: int, kind: Reference) -> None:
        self.address, self._numba_type_ = address, kind
        self.owners: Any = None  # of the memory that it points to


def _box(kind: Reference, value: Any, boxer: Any) -> Any:
    python = boxer.pyapi
    make, kind_object = (python.unserialize(python.serialize_object(thing)) for thing in (Held, kind))
    address = python.long_from_ssize_t(boxer.builder.ptrtoint(value, python.py_ssize_t))
    held = python.call_function_objargs(make, (address, kind_object))
    for temporary in make, kind_object, address:
        python.decref(temporary)
    return held


def _unbox(kind: Reference, held: Any, boxer: Any) -> Any:
    number = boxer.pyapi.object_getattr_string(held, "address")
    address = boxer.pyapi.long_as_voidptr(number)
    boxer.pyapi.decref(number)
    return extending.NativeValue(boxer.builder.bitcast(address, boxer.context.get_value_type(kind)))


extending.box(Reference)(_box)
extending.unbox(Reference)(_unbox)


@intrinsic
def laid_out(_: Any, value: Any, memory: Any) -> Any:
    """A reference to a copy of a named tuple, in an array of HELD_BYTES."""

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        assert context.get_abi_sizeof(values[0].type) <= HELD_BYTES
        data = context.make_array(memory)(context, builder, values[1]).data
        address = builder.bitcast(data, values[0].type.as_pointer())
        builder.store(values[0], address)
        return address

    return Reference(value)(value, memory), emit
