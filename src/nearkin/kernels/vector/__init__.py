"""A small vector type for Numba, so that SIMD kernels read as plain Python. All LLVM IR is in here.

A `Vec` holds a fixed number of lanes, and LLVM spreads it over whatever registers the CPU has. A `Tile`
is one `Vec` for each of a few queries. Arithmetic is lane by lane and never reordered or fused; numbers
broadcast to a `Vec`, and a `Vec` to a `Tile`. A comparison gives a bit per lane, in a uint64.
"""

from nearkin.kernels.vector.arithmetic import (
    bit_count,
    convert,
    differs,
    folded_min,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    nearest_integer,
    reinterpret,
    select,
    shift_in,
    square_root,
    swap_lanes,
)
from nearkin.kernels.vector.memory import (
    HALF,
    as_pointer,
    call,
    load,
    load_first,
    local_array,
    part,
    prefetch,
    prefetch_far,
    row_of,
    spread,
    store,
    store_first,
    widen,
)
from nearkin.kernels.vector.packed import absolute_differences, compress, dot4, look_up
from nearkin.kernels.vector.reference import Reference, by_reference
from nearkin.kernels.vector.types import splat, tile_of

__all__ = [
    "HALF",
    "Reference",
    "absolute_differences",
    "as_pointer",
    "bit_count",
    "by_reference",
    "call",
    "compress",
    "convert",
    "differs",
    "dot4",
    "folded_min",
    "lane_max",
    "lane_min",
    "lane_numbers",
    "lane_sum",
    "load",
    "load_first",
    "local_array",
    "look_up",
    "lowest_bit",
    "maximum",
    "minimum",
    "multiply_add",
    "nearest_integer",
    "part",
    "prefetch",
    "prefetch_far",
    "reinterpret",
    "row_of",
    "select",
    "shift_in",
    "splat",
    "spread",
    "square_root",
    "store",
    "store_first",
    "swap_lanes",
    "tile_of",
    "widen",
]
