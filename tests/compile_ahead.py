"""Compiles recorded launches for one GPU, without that GPU, and prints each kernel's spills.

A process of its own, since Triton cannot compile once its interpreter is switched on.
"""

import json
import pickle
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from geodgs.kernels.gpu.programs import kernel_for
from geodgs.kernels.gpu.runtime import OPTIONS


def spilled_bytes(cubin):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(cubin)
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True
        )
    return int(re.search(r"STACK:(\d+)", usage)[1])


def main(launches, name):
    is_amd = name.startswith("gfx")
    target = GPUTarget("hip", name, 32) if is_amd else GPUTarget("cuda", int(name[3:]), 32)
    spills = {}
    for home, types, warps, constants in pickle.loads(Path(launches).read_bytes()):
        kernel = (
            getattr(import_module(home[0]), home[1])
            if isinstance(home, tuple)
            else kernel_for(home)
        )
        signature = dict(zip(kernel.arg_names, types, strict=False)) | dict.fromkeys(
            dict(constants), "constexpr"
        )
        source = ASTSource(kernel, signature, dict(constants))
        binary = triton.compile(source, target, {"num_warps": warps, **OPTIONS}).asm[
            "hsaco" if is_amd else "cubin"
        ]
        spills[f"{kernel.__name__} {types[3:4]} {constants}"] = (
            0 if is_amd else spilled_bytes(binary)
        )
    print(json.dumps(spills))


if __name__ == "__main__":
    main(*sys.argv[1:])
