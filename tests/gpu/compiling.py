"""Compiles the back end's own launches for an H100, which needs no device, and prints their instructions."""

import json
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from nearkin.kernels import gpu
from nearkin.metrics import resolve_metric
from nearkin.search import EVERY_ROW, Scope
from nearkin.search.gpu.slab import Slab

H100 = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda _: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
)
CASES = {
    "euclidean": (np.float32, 200, EVERY_ROW),
    "cosine": (np.uint8, 1, Scope(np.ones(999, bool), excluded=np.zeros(1, int))),
    "manhattan": (np.float64, 20, EVERY_ROW),
}


def compile_only(run, used, *arguments, warmup, **options):
    assembly = run(*arguments, warmup=True, **options).asm
    assert assembly["cubin"]
    used.append(sorted(set(re.findall(r"^\s*(?:@!?%p\d+ )?([a-z][\w.:]+)", assembly["ptx"], re.MULTILINE))))
    for argument in arguments:
        if isinstance(argument, torch.Tensor) and argument.is_floating_point():
            argument.zero_()  # in place of the kernel's output, so that the search goes on to the next


if __name__ == "__main__":
    triton.runtime.driver.set_active(H100)
    used = {"screen": [], "measure": []}
    for name, found in used.items():
        kernel = getattr(gpu, name)
        kernel.run = partial(compile_only, kernel.run, found)
    for metric, (dtype, count, scope) in CASES.items():
        slab = Slab(np.ones((999, 100), dtype), resolve_metric(metric), torch.device("cpu"))
        slab.nearest(torch.ones((count, 100), dtype=torch.float64), 3, scope)
    print(json.dumps(used))
