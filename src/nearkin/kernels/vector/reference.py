"""Named tuples passed by address. Numba would pass each field of each array in one as an argument."""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, models, register_model

from nearkin.kernels.vector.types import intrinsic


class Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")


@register_model(Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:  # type: ignore[override]
        field = kind.target[kind.target.fields.index(name)]
        return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(Reference)
def _field(_: Any, builder: Any, kind: Reference, value: Any, name: str) -> Any:
    position = kind.target.fields.index(name)
    address = cgutils.gep_inbounds(builder, value, 0, position)
    return address if isinstance(kind.target[position], types.BaseNamedTuple) else builder.load(address)


@intrinsic
def by_reference(_: Any, value: Any) -> Any:
    """A named tuple on the stack, whose fields read as before. It lives until its caller returns."""

    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return Reference(value)(value), emit
