"""What the CPU that Numba compiles for can do, and the tile shape that suits it."""

from typing import NamedTuple

from numba.core.registry import cpu_target


class Target(NamedTuple):
    name: str
    register_bits: int
    panel: int  # stored rows in a register tile
    guests: int  # queries in a register tile
    code_limit: int  # stored rows are coded in -code_limit..code_limit ...
    code_bias: int  # ... plus this, where the instruction wants one side unsigned


AVX512_VNNI = Target("avx512-vnni", 512, 64, 6, 127, 128)
AVX_VNNI = Target("avx-vnni", 256, 16, 6, 127, 128)
# The byte multiply of these two saturates unless the unsigned side stays below 128.
AVX512 = Target("avx512", 512, 64, 5, 63, 64)
AVX2 = Target("avx2", 256, 16, 5, 63, 64)
ARM_DOT = Target("arm-dot", 128, 16, 5, 127, 0)
GENERIC = Target("generic", 128, 16, 2, 127, 0)


def target_for(features: str) -> Target:
    """The best target that an LLVM feature string such as "+avx2,-avx512f" allows."""
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    needs = {
        AVX512_VNNI: {"avx512vnni", "avx512bw"},
        AVX_VNNI: {"avxvnni"},
        AVX512: {"avx512bw"},
        AVX2: {"avx2"},
        ARM_DOT: {"dotprod"},
    }
    return next((target for target, needed in needs.items() if needed <= present), GENERIC)


TRIPLE, CPU, FEATURES = cpu_target.target_context.codegen().magic_tuple()
TARGET = target_for(FEATURES)
PANEL, GUESTS = TARGET.panel, TARGET.guests
