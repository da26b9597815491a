"""From `--where year>=2020` to the filter that an index takes."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nearkin.files.layout import match_columns
from nearkin.files.options import BadFile
from nearkin.index.cells import BOOLEANS, NUMBERS, TEXT

_CONDITION = re.compile(r"(?s)(.+?)(<=|>=|!=|==?|<|>)(.*)")
TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def filter_from(conditions: Sequence[str], kinds: Mapping[str, str]) -> dict[str, Any] | None:
    """Several `=` on one column allow any of the values. All else must hold together."""
    stated: dict[str, dict[str, list[Any]]] = {}
    for condition in conditions:
        if not (parts := _CONDITION.fullmatch(condition)):
            raise ValueError(
                f"--where {condition!r} is not a condition such as language=en or 'year>=2020'. "
                "A shell needs quotes around < and >."
            )
        name, sign = column_named(parts[1].strip(), list(kinds), "--where"), parts[2].replace("==", "=")
        text = parts[3].strip()
        values = stated.setdefault(name, {}).setdefault(sign, [])
        values.append(_typed(text, kinds[name], condition))
        composed = unicodedata.normalize("NFC", text)  # as text files are read
        if kinds[name] == TEXT and sign in ("=", "!=") and composed != text:
            values.append(composed)
    return {name: _joined(name, signs) for name, signs in stated.items()} or None


def column_named(typed: str, names: Sequence[str], option: str) -> str:
    """The metadata column that is meant, whatever its case and spacing."""
    try:
        (at,) = match_columns(names, [typed], (), False).values()
    except BadFile as error:
        raise ValueError(f"{option}: {error if names else 'this index has no metadata.'}") from None
    return names[at]


def _typed(text: str, kind: str, condition: str) -> Any:
    if not text:
        return None
    with suppress(ValueError, KeyError):
        if kind != NUMBERS:
            return TRUTHS[text.lower()] if kind == BOOLEANS else text
        if not math.isnan(float(text)):
            return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)
    example = "such as 2020 or 0.5" if kind == NUMBERS else "true or false"
    raise ValueError(f"--where {condition!r}: that column holds {kind}, {example}.")


def _joined(name: str, signs: dict[str, list[Any]]) -> Any:
    if "=" in signs:
        if len(signs) > 1:
            raise ValueError(f"--where gives {name!r} both a value and a comparison. Keep one of them.")
        return signs["="]
    if any(len(values) > 1 for sign, values in signs.items() if sign != "!="):
        raise ValueError(f"--where gives {name!r} the same bound twice. Keep one of them.")
    return {sign: values if sign == "!=" else values[0] for sign, values in signs.items()}
