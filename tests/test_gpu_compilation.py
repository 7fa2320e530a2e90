"""Every kernel that the product launches compiles for real cards."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from geodgs import LOOKS, load_run, render_splats
from geodgs.kernels import cpu, forced_backend
from geodgs.render.ssim import local_means
from reference import look_at, random_splats
from trainers import advance, toy_trainer, toy_video

TARGETS = "sm_86", "sm_75", "sm_90", "gfx1100"
HARDEST = "project_backward", "follow_nodes_backward", "update"
TYPES = {torch.float32: "*fp32", torch.int16: "*i16", torch.int32: "*i32", torch.int64: "*i64"}


def use_every_formula(toy_dataset, tiny_run):
    """Formulas are the same on both back ends, so the quick one finds them."""
    for capture, preset, settings in (
        (toy_dataset, "standard", {}),
        (toy_dataset, "draft", {"rotation": "quaternion"}),
        (toy_dataset, "paper", {"random_seeds": 200}),
        (toy_video(masks=True, frames=6), "standard", {"others_above": 0.01}),
        (toy_video(frames=6), "draft", {"sh_degree": 1, "pose_rate": 1e-4}),
    ):
        trainer = toy_trainer(capture, preset, steps=16, second_appearance=0.1, **settings)
        advance(trainer)
    run = load_run(tiny_run, "cpu")
    for target in LOOKS:
        assert run.render(run.frames[0].camera, 0, target, depth=True).rgba.any()
    assert run.splats(0).quat_wxyz.any()


def use_every_written_kernel(gpu, patch):
    splats = random_splats(2, 0)
    splats = type(splats)(*(rows.to(gpu).requires_grad_() for rows in vars(splats).values()))
    with forced_backend("gpu"):
        local_means(torch.ones(1, 4, 4, device=gpu))
        for large in 10**9, 0:
            patch.setattr("geodgs.kernels.gpu.binning._LARGE_IMAGE", large)
            for depth in False, True:
                render_splats(
                    splats, look_at((3, 1, 1), 8, 8), depth=depth
                ).blended.sum().backward()


@pytest.fixture(scope="module")
def launches(gpu, toy_dataset, tiny_run, tmp_path_factory):
    from geodgs.kernels.gpu import programs, runtime

    found, run_program, launch = set(), cpu.run_program, runtime.launch

    def types(arguments):
        return tuple(TYPES[a.dtype] if torch.is_tensor(a) else "i32" for a in arguments)

    def record_program(program, tensors, count):
        given = types(programs.arguments(program, tensors, count))
        found.add((program, given, 4, (("BLOCK", programs.BLOCK),)))
        run_program(program, tensors, count)

    def record_launch(kernel, grid, *arguments, warps=4, **constants):
        if kernel.fn.__module__ != programs.__name__:
            home = kernel.fn.__module__, kernel.fn.__name__
            found.add((home, types(arguments), warps, tuple(constants.items())))
        launch(kernel, grid, *arguments, warps=warps, **constants)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "run_program", record_program)
        patch.setattr(runtime, "launch", record_launch)
        use_every_formula(toy_dataset, tiny_run)
        use_every_written_kernel(gpu, patch)
    # One emitter writes all formulas, so the other targets get only the hardest.
    by_size = sorted(
        (x for x in found if not isinstance(x[0], tuple)), key=lambda x: len(x[0].steps)
    )
    largest = {x[0].identifier.rpartition("_")[0]: x for x in by_size}
    some = found - {*by_size} | {largest[name] for name in HARDEST}
    found -= {x for x in by_size if x[0].name == "adam"} - {largest["adam"]}  # they differ in rows
    folder = tmp_path_factory.mktemp("launches")
    for target in TARGETS:
        (folder / target).write_bytes(pickle.dumps(found if target == TARGETS[0] else some))
    return folder


@pytest.fixture(scope="module")
def compiled(launches):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}

    def compile_for(target):
        command = [
            sys.executable,
            Path(__file__).with_name("compile_ahead.py"),
            launches / target,
            target,
        ]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(TARGETS, pool.map(compile_for, TARGETS), strict=True))


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_compile_without_spills(compiled, target):
    result = compiled[target]
    assert result.returncode == 0, result.stderr[-3000:]
    spills = json.loads(result.stdout)
    more = ("faded_backward", "node_motion_backward", "adam") if target == TARGETS[0] else ()
    for name in *HARDEST, *more, "_list_pairs", "_backward ":
        assert any(key.startswith(name) for key in spills), name
    assert {name: size for name, size in spills.items() if size} == {}
