"""What whoever starts a server may set, and what each request may."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nearkin.server.calls import Query
from nearkin.tables.notices import suggestion

MOST_EXPLAINED = 1_000
MOST_MATCHES = 1_000_000
MOST_CHARACTERS = 1_000_000
MOST_OTHER_COLUMNS = 10_000  # in a CSV, beside the model's


class Policy(NamedTuple):
    """The limits on a request, and what replies may reveal."""

    most_rows: int
    most_k: int
    hide: Sequence[str] = ()
    explain: bool = True
    text_model: str | None = None


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class PredictOptions(Options):
    level: float = Field(0.9, gt=0, lt=1, description="How often a range or a set should be right.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, if a CSV leaves doubt.")
    dates: Literal["dmy", "mdy"] | None = Field(
        None, description="Day or month first, if a CSV leaves doubt."
    )


class ExplainOptions(PredictOptions):
    top: int = Field(5, ge=0, description="How many cases to list. The rest are summed up.")
    hide: list[str] = Field(default_factory=list, description="Columns whose cells must not show.")


class SearchOptions(Options):
    k: int = Field(10, ge=1, description="The most matches for each query.")
    radius: float | None = Field(None, description="Of those, keep the ones at most this far away.")
    where: dict[str, Any] | list[str] = Field(
        default_factory=list,
        description='A filter such as {"year": {">=": 2020}}, or conditions such as "year>=2020".',
    )
    show: list[str] | None = Field(None, description="The metadata columns to return. By default, all.")
    effort: int | None = Field(None, ge=1, lt=2**31, description="Trades speed for recall, if approximate.")


_REPEATABLE = ("hide", "where", "show")
Kind = TypeVar("Kind", bound=BaseModel)


def options_of(kind: type[Kind], query: Query, body: Mapping[str, Any]) -> Kind:
    """Options come in the query string, or beside the data in a JSON body."""
    given: dict[str, Any] = {}
    for name, value in query:
        if name in body or (name in given and name not in _REPEATABLE):
            raise ValueError(f"{name!r} is given twice.")
        given[name] = [*given.get(name, []), value] if name in _REPEATABLE else value
    return validated(kind, {**given, **body}, "option")


def validated(kind: type[Kind], given: Mapping[str, Any], noun: str) -> Kind:
    """Raises a ValueError that names the first field at fault."""
    for name, value in given.items():
        if name not in kind.model_fields:
            advice = (
                suggestion(name[:100], kind.model_fields) or f"; choose from {', '.join(kind.model_fields)}."
            )
            raise ValueError(f"there is no {noun} {name[:100]!r}{advice}")
        if isinstance(value, bool):  # pydantic would take it for 0 or 1
            raise ValueError(f"{noun} {name!r} cannot be true or false.")
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        problem = fault["msg"].replace("Input should", "should").replace("Field required", "is required")
        raise ValueError(f"{noun} {fault['loc'][0]!r} {problem}.") from None
