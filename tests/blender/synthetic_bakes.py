"""Tiny bakes with known contents."""

import json

import numpy as np
from plyfile import PlyData, PlyElement

from reference import looking

SH_C0 = 0.28209479177387814


def splat(position, colour=(0.8, 0.4, 0.2), sigma=0.05, opacity=0.9, rest=()):
    """One PLY row. `rest` holds an RGB triple for each SH coefficient above degree 0."""
    return {
        **dict(zip("xyz", position, strict=True)),
        **dict.fromkeys(("nx", "ny", "nz"), 0.0),
        **{f"f_dc_{i}": (value - 0.5) / SH_C0 for i, value in enumerate(colour)},
        **{f"f_rest_{i}": value for i, value in enumerate(np.transpose(rest).ravel())},
        "opacity": np.log(opacity / (1 - opacity)),
        **{f"scale_{i}": np.log(value) for i, value in enumerate(np.broadcast_to(sigma, 3))},
        **{f"rot_{i}": float(i == 0) for i in range(4)},
    }


def camera_at(position, forward=(0, 1, 0), **intrinsics):
    camera_to_world = looking(position, np.add(position, forward))
    defaults = {"width": 32, "height": 32, "fx": 64.0, "fy": 64.0, "cx": 16.0, "cy": 16.0}
    return {**defaults, **intrinsics, "camera_to_world": camera_to_world.tolist()}


def write_splats(path, splats, text=False):
    rows = np.array([tuple(s.values()) for s in splats], [(key, "<f4") for key in splats[0]])
    PlyData([PlyElement.describe(rows, "vertex")], text=text).write(path)


def write_bake(folder, splats_by_index, prefix="frame_", **overrides):
    """Write a bake whose camera is at (index, -4, 0); `overrides` replace manifest entries."""
    folder.mkdir(parents=True)
    for index, splats in splats_by_index.items():
        write_splats(folder / f"{prefix}{index:04d}.ply", splats)
    coefficients = 1 + sum(key.startswith("f_rest") for key in splats[0]) // 3
    manifest = {
        "format": "geodgs-bake",
        "version": 1,
        "run": {"name": "toy", "id": "00ff", "step": 1},
        "target": "blender",
        "fps": 24.0,
        "axes": {"up": "+Z", "handedness": "right"},
        "blending": "linear",
        "screen_filter": {"variance": 0.1, "compensated": True},
        "sh_degree": round(coefficients**0.5) - 1,
        "layers": [{"name": "splats", "files": f"{prefix}####.ply", "count": len(splats)}],
        "frames": [
            {"index": i, "source_index": i, "time": i / 24, "camera": camera_at((i, -4, 0))}
            for i in splats_by_index
        ],
        **overrides,
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, ensure_ascii=False), "utf-8")
    return folder


def write_counting_bake(folder, indices=(0, 1, 2), **options):
    """Write a bake whose only splat is at (index, 2, 3), so that it names the file on show."""
    return write_bake(folder, {index: [splat((index, 2, 3))] for index in indices}, **options)
