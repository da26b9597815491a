"""Compiles the kernels for an H100, which needs no device, and prints the instructions that each uses."""

import json
import re

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nearkin.kernels import gpu

SCOPES = {"allowed": "*u8", "scopes": "*i32"}


def compiled(kernel, types, settings):
    """Pointers that `types` leaves out are None, and the other arguments are 32-bit integers."""
    options = {name: value for name, value in settings.items() if name not in kernel.arg_names}
    constants = {name: value for name, value in settings.items() if name in kernel.arg_names}
    constants |= dict.fromkeys(
        {"reciprocals", "lengths", "heights", *SCOPES} & {*kernel.arg_names} - {*types}
    )
    signature = {
        name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names
    }
    aligned = [at for at, name in enumerate(signature) if signature[name][0] == "*" or name == "groups"]
    source = ASTSource(kernel, signature, constants, {(at,): [["tt.divisibility", 16]] for at in aligned})
    return triton.compile(source, GPUTarget("cuda", 90, 32), options)


def variants():
    outputs = {"margin": "fp32", "least": "*fp32", "second": "*fp32"}
    products = {"queries": "*fp16", "points": "*fp16", **outputs}
    products |= dict.fromkeys(["reciprocals", "lengths", "heights"], "*fp32")
    differences = {"queries": "*fp32", "points": "*fp32", **outputs}
    pairs = {"rows": "*fp32", "which_queries": "*i64", "which_rows": "*i64"}
    pairs |= dict.fromkeys(["queries", "factors", "out"], "*fp64")
    yield "batch", gpu.screen, products, {"WIDTH": 384, **gpu.tile(10_000, True, False)}
    yield "one query", gpu.screen, products | SCOPES, {"WIDTH": 64, **gpu.tile(1, True, True)}
    yield "manhattan", gpu.screen, differences | SCOPES, {"WIDTH": 50, **gpu.tile(10_000, False, True)}
    yield "euclidean", gpu.measure, pairs, {"FORMULA": gpu.EUCLIDEAN.value, **gpu.EXACTLY}
    yield (
        "cosine",
        gpu.measure,
        pairs | SCOPES | {"rows": "*u8"},
        {"FORMULA": gpu.COSINE.value, **gpu.EXACTLY},
    )


if __name__ == "__main__":
    found = {}
    for name, *variant in variants():
        assembly = compiled(*variant).asm
        assert assembly["cubin"]
        found[name] = sorted(
            set(re.findall(r"^\s*(?:@!?%p\d+ )?([a-z][\w.:]+)", assembly["ptx"], re.MULTILINE))
        )
    print(json.dumps(found))
