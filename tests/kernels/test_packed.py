"""The Arm lowerings, which an x86 machine can compile but not run."""

import pytest
from llvmlite import binding, ir

from nearkin.kernels.target import ARM_DOT
from nearkin.kernels.vector.packed import emit_absolute_differences, emit_dot4, emit_look_up
from nearkin.kernels.vector.types import pick

TRIPLE = "aarch64-unknown-linux-gnu"


def emit_look_up_in_first_sixteen(builder, target, table, places):
    return emit_look_up(builder, target, pick(builder, table, table, range(16)), places)


@pytest.mark.parametrize(
    ("emit", "bits", "operands", "instruction"),
    [
        (emit_dot4, 32, 3, "sdot"),
        (emit_absolute_differences, 64, 2, "uabd"),
        (emit_look_up_in_first_sixteen, 8, 2, "tbl"),
    ],
)
def test_arm_gets_one_instruction_for_each_register(emit, bits, operands, instruction):
    module, vector = ir.Module(), ir.VectorType(ir.IntType(bits), 512 // bits)
    module.triple = TRIPLE
    function = ir.Function(module, ir.FunctionType(vector, [vector] * operands), "lowering")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit(builder, ARM_DOT, *function.args))
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(TRIPLE)
    except RuntimeError:
        pytest.skip("this build of LLVM cannot compile for Arm")
    assembly = target.create_target_machine(features="+neon,+dotprod").emit_assembly(
        binding.parse_assembly(str(module))
    )
    assert assembly.count(f"\t{instruction}\t") == 4, assembly
