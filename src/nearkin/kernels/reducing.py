"""What a search in fewer columns needs: the fast Hadamard transform, and true distances afterwards."""

from typing import Any

from nearkin.kernels.compiling import kernel
from nearkin.kernels.ruler import measure
from nearkin.kernels.vector import row_of


@kernel
def mix_columns(points: Any, signs: Any, kept: Any, line: Any, out: Any) -> None:
    """Flip signs, take the Walsh-Hadamard transform and keep some columns. `line` is a power of two long."""
    for row in range(len(points)):
        for column in range(len(line)):
            line[column] = points[row, column] * signs[column] if column < len(signs) else 0.0
        gap = 1
        while gap < len(line):
            for block in range(0, len(line), 2 * gap):
                for left in range(block, block + gap):
                    line[left], line[left + gap] = (
                        line[left] + line[left + gap],
                        line[left] - line[left + gap],
                    )
            gap *= 2
        for column in range(len(kept)):
            out[row, column] = line[kept[column]]


@kernel
def measure_candidates(ruler: Any, queries: Any, candidates: Any, distances: Any) -> None:
    for query in range(len(queries)):
        measure(ruler, row_of(queries, query), row_of(candidates, query), row_of(distances, query))
