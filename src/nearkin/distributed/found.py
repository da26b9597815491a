"""The answers of shards, and how they become one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin.distributed import parts
from nearkin.distributed.parts import Part
from nearkin.search import Nearest
from nearkin.search.merging import merge_nearest, merge_within


class Found(NamedTuple):
    """Neighbours, by their numbers in the whole collection, and flat arrays of what they carry."""

    answer: Any  # Nearest or Within
    carried: Part


def merged(k: int | None, found: Sequence[Found]) -> Found:
    """The best k of the answers of different shards, or with None all that are within a radius."""
    # A neighbour's place among all those offered rides below its number, where it changes no order.
    offered, first, answers = max(1, sum(each.answer.rows.size for each in found)), 0, []
    for answer, _ in found:
        places = np.arange(first, first := first + answer.rows.size).reshape(answer.rows.shape)
        answers.append(answer._replace(rows=answer.rows * offered + places))
    best = merge_within(answers, "distance") if k is None else merge_nearest(answers, k)
    numbers, places = np.divmod(best.rows, offered)
    carried = parts.joined([each.carried for each in found])
    return Found(best._replace(rows=numbers), parts.cut(carried, places.ravel()))


def no_neighbours(count: int) -> Nearest:
    return Nearest(np.empty((count, 0)), np.empty((count, 0), np.int64))
