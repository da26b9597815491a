"""/search, for an index."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from nearkin.files.conditions import column_named, filter_from
from nearkin.server.calls import (
    CSV,
    JSON,
    Call,
    Query,
    Reply,
    Single,
    check_count,
    from_json,
    json_reply,
    shown,
)
from nearkin.server.options import MOST_CHARACTERS, MOST_MATCHES, Policy, SearchOptions, options_of
from nearkin.server.vectors import Vectors, csv_blocks, json_vector, rows_at_once
from nearkin.text import Embedder, has_text

_VALUES_PER_MATCH = 16  # building one costs about as much as parsing this many numbers


class Finder:
    def __init__(self, index: Any, policy: Policy) -> None:
        self.index, self.policy = index, policy
        hidden = {column_named(name, index.columns, "--hide") for name in policy.hide}
        self.kinds = {name: kind for name, kind in index.column_kinds.items() if name not in hidden}
        self.embedder = Embedder.of(index, policy.text_model) if has_text(index) else None
        self._expected = f"the index holds vectors of {index.width:,}"
        self._expected += ". Texts are sent as JSON strings" if self.embedder else ""

    def search(self, call: Call) -> Reply:
        if call.format((JSON, CSV)) == JSON:
            given, beside = _split(from_json(call.body))
            options = self._options(call.query, beside)
            self._check_size(len(given), options.k)
            queries = self._json_queries(given)
        else:
            options = self._options(call.query, {})
            queries = self._csv_queries(call, options.k)
        return json_reply("matches", self._found(queries, options))

    def single(self, call: Call) -> Single | None:
        if call.format((JSON, CSV)) == JSON:
            given, beside = _split(from_json(call.body))
            if len(given) > 1 or isinstance(next(iter(given.values())), str):
                return None
            queries = self._json_queries(given)
        elif b"\n" not in call.body.rstrip():
            beside, queries = {}, self._csv_queries(call, 1)
        else:
            return None
        # As text, so that they can be compared, and checked once for all who share them.
        return Single((tuple(call.query), json.dumps(beside)), queries[0]) if len(queries) == 1 else None

    def search_each(self, given: tuple[Query, str], queries: list[Vectors]) -> Iterator[Reply]:
        options = self._options(given[0], json.loads(given[1]))
        self._check_size(len(queries), options.k)
        for matches in chain.from_iterable(self._found(np.array(queries), options)):
            yield json_reply("matches", [[matches]])

    def _found(self, queries: Any, options: SearchOptions) -> Iterator[Any]:
        where, columns = self._filter(options.where), self._named(options.show, "show")
        distances, ids = self.index.search(queries, options.k, where=where, effort=options.effort)
        return self._matches(distances, ids, options.radius, columns)

    def _options(self, query: Query, beside: dict[str, Any]) -> SearchOptions:
        options = options_of(SearchOptions, query, beside)
        if "k" not in options.model_fields_set:
            options.k = min(options.k, self.policy.most_k)
        if options.k > self.policy.most_k:
            raise ValueError(f"option 'k' is over the limit of {self.policy.most_k:,}.")
        return options

    def _check_size(self, count: int, k: int) -> None:
        check_count(count, self.policy.most_rows, "queries")
        check_count(count * min(k, len(self.index)), MOST_MATCHES, "matches (queries times k)")

    def _named(self, names: list[str] | None, option: str) -> list[str]:
        """A hidden column is as unknown as a mistyped one."""
        known = list(self.kinds)
        if names is None:
            return known
        return [name if name in self.kinds else column_named(name, known, option) for name in names]

    def _filter(self, where: dict[str, Any] | list[str]) -> dict[str, Any] | None:
        if isinstance(where, dict):
            named = dict(zip(self._named(list(where), "where"), where.values(), strict=True))
            if len(named) < len(where):
                raise ValueError("where names one column twice.")
            return named or None
        try:
            return filter_from(where, self.kinds)
        except ValueError as error:
            raise ValueError(str(error).replace("--where", "where")) from None

    def _csv_queries(self, call: Call, k: int) -> Vectors:
        width, blocks, count = self.index.width, [], 0
        for block in csv_blocks(call.text(), width, rows_at_once(width), self._expected):
            self._check_size(count := count + len(block), k)
            blocks.append(block)
        if not blocks:
            raise ValueError("the body has no queries.")
        return np.concatenate(blocks)

    def _json_queries(self, given: dict[str, Any]) -> Any:
        if all(isinstance(query, str) for query in given.values()):
            return self._embedded(given)
        vectors = []
        for field, query in given.items():
            vectors.append(vector := json_vector(query, field))
            if len(vector) != self.index.width:
                raise ValueError(f"{field} has {len(vector):,} values, but {self._expected}.")
        return np.array(vectors)

    def _embedded(self, texts: dict[str, str]) -> Any:
        if self.embedder is None:
            raise ValueError(f"{next(iter(texts))} is text, but this index was made from vectors.")
        if blank := [field for field, text in texts.items() if not text.strip()]:
            raise ValueError(f"{blank[0]} is blank.")
        check_count(sum(map(len, texts.values())), MOST_CHARACTERS, "characters in the queries")
        return self.embedder.questions(list(texts.values()))

    def _matches(self, distances: Any, ids: Any, radius: float | None, columns: list[str]) -> Iterator[Any]:
        step = rows_at_once(max(ids.shape[1], 1) * (_VALUES_PER_MATCH + len(columns)))
        for first in range(0, len(ids), step):
            near, found = distances[first : first + step], ids[first : first + step]
            matches = [
                {"id": id, "distance": distance}
                for id, distance in zip(found.ravel().tolist(), near.ravel().tolist(), strict=True)
            ]
            if columns and matches:
                cells = self.index.metadata(found.ravel())
                rows = zip(*(cells[name] for name in columns), strict=True)
                for match, row in zip(matches, rows, strict=True):
                    match["metadata"] = dict(zip(columns, row, strict=True))
            k = found.shape[1]
            counts = [k] * len(found) if radius is None else (near <= radius).sum(axis=1).tolist()
            yield [matches[row * k : row * k + count] for row, count in enumerate(counts)]


def _split(body: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each query under the name of its field, and the options beside them."""
    if not isinstance(body, dict) or ("query" in body) == ("queries" in body):
        raise ValueError(
            'the body must be an object with "query" (a vector or a text) or "queries" (a list).'
        )
    if "query" in body:
        return {"query": body.pop("query")}, body
    queries = body.pop("queries")
    if not isinstance(queries, list):
        raise ValueError(f"queries must be a list, not {shown(queries)}.")
    if not queries:
        raise ValueError("queries is empty.")
    check_count(len(queries), MOST_MATCHES, "queries")
    return {f"queries[{number}]": query for number, query in enumerate(queries)}, body
