"""Finding the device, and keeping rows on it or streaming them through it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
import triton
from numpy.typing import NDArray

from nearkin.metrics import Metric
from nearkin.search.gpu.slab import MOST_ROWS, Slab
from nearkin.threads import spans

_MOST_SLAB_VALUES = 1 << 30  # the screen counts values in 32 bits
_SLAB_SHARE = 1 / 8  # of the device's memory
_WORKING_BYTES = 1 << 30
_ROW_OVERHEAD_BYTES = 256


@cache
def the_device() -> torch.device:
    """The CUDA device that is current at the first call. Triton's interpreter runs kernels on the CPU."""
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    if not torch.cuda.is_available() or torch.version.cuda is None:
        cause = "PyTorch finds no GPU" if torch.version.cuda else f"PyTorch {torch.__version__} has no CUDA"
        raise ValueError(f"the device 'cuda' needs an NVIDIA GPU, and {cause}. 'cpu' gives the same answers.")
    if torch.cuda.get_device_capability() < (8, 0):
        raise ValueError(
            f"the device 'cuda' needs an Ampere GPU or later, unlike {torch.cuda.get_device_name()}"
        )
    return torch.device("cuda", torch.cuda.current_device())


def _memory() -> tuple[int, int]:
    """The bytes that are free, counting those that PyTorch keeps for reuse, and the bytes in all."""
    if (device := the_device()).type == "cpu":
        return 1 << 34, 1 << 34
    free, total = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device), total


class Residence:
    """Some rows as slabs, which are sent when they are first searched."""

    def __init__(self, rows: NDArray[Any], metric: Metric) -> None:
        self._rows, self._metric, width = rows, metric, rows.shape[1]
        self._row_bytes = width * (rows.itemsize + 4) + _ROW_OVERHEAD_BYTES
        most = min(int(_memory()[1] * _SLAB_SHARE) // self._row_bytes, _MOST_SLAB_VALUES // (width + 64))
        self._runs = spans(len(rows), 1, min(most, MOST_ROWS))
        self._resident: dict[int, Slab] = {}

    def slabs(self) -> Iterator[tuple[slice, Slab]]:
        """A slab stays if it leaves room to stream others, which are sent again for each search."""
        for run in self._runs:
            if (slab := self._resident.get(run.start)) is None:
                slab = Slab(self._rows[run], self._metric, the_device())
                if _memory()[0] > _WORKING_BYTES + 3 * (run.stop - run.start) * self._row_bytes:
                    self._resident[run.start] = slab
            yield run, slab
