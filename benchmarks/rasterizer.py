"""Time bin + forward + backward on two standard scenes, beside a peer if one is given.

    python benchmarks/rasterizer.py [--peer MODULE]

MODULE wraps another CPU rasterizer, built elsewhere. It has one function, which returns the
(height, width, 3) image on black:
forward_backward(xy, conic, colour, opacity, covariance, depth, width, height, grad_image),
with one row for each splat, the first pixel's centre at (0, 0), and conic as (xx, xy, yy).
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch

from geodgs import LOOKS, Camera, Splats
from geodgs.evaluate.metrics import psnr
from geodgs.render import View
from geodgs.render.rasterizer import blend, project_and_shade

SCENES = (30_000, 400), (100_000, 800)


def sphere_scene(count: int, size: int, device: torch.device) -> tuple[Splats, Camera]:
    """Splats on a unit sphere 4 away, with sigma log-normal about 0.008."""
    torch.manual_seed(0)
    attributes = (
        torch.nn.functional.normalize(torch.randn(3, count), dim=0),
        torch.randn(4, count),
        math.log(0.008) + 0.5 * torch.randn(3, count),
        torch.empty(1, count).uniform_(0.1, 0.99).logit(),
        torch.randn(3, count),
        0.1 * torch.randn(45, count),
    )
    pose = np.eye(4)
    pose[2, 3] = -4
    lens = {"fx": 1.39 * size, "fy": 1.39 * size, "cx": size / 2, "cy": size / 2}
    camera = Camera(width=size, height=size, camera_to_world=pose.tolist(), **lens)
    return Splats(*(rows.to(device) for rows in attributes)), camera


def milliseconds(job: Callable[[], object], repeats: int = 15) -> float:
    """The median, after a warm-up."""
    times = []
    for _ in range(repeats + 2):
        start = time.perf_counter()
        job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:])


def compare(count: int, size: int, peer: Any) -> str:
    cpu = torch.device("cpu")
    splats, camera = sphere_scene(count, size, cpu)
    ellipses, depth, boxes, _, colours = project_and_shade(
        splats, View.of(camera, cpu), LOOKS["viewer"]
    )
    leaves, grad = (ellipses.requires_grad_(), colours.requires_grad_()), torch.randn(4, size, size)

    def ours() -> torch.Tensor:
        image = blend(ellipses, depth, boxes, colours, size, size)
        torch.autograd.grad(image, leaves, grad)
        return image.detach()[:3]

    our_time = milliseconds(ours)
    line = f"{count:>7,} splats, {size} px: geodgs {our_time:.1f} ms"
    if peer is None:
        return line
    x, y, p, q, r, log2_opacity = ellipses.detach()
    conic = 2 * math.log(2) * torch.stack([q * q + r * r, p * q, p * p], dim=1)
    arguments = (
        torch.stack([x, y], dim=1) - 0.5,
        conic,
        colours.detach().T.contiguous(),
        log2_opacity.exp2()[:, None],
        conic[:, [0, 1, 1, 2]].view(-1, 2, 2).inverse().contiguous(),
        depth[0],
        size,
        size,
        grad[:3].permute(1, 2, 0).contiguous(),
    )
    their_time = milliseconds(lambda: peer.forward_backward(*arguments))
    agreement = psnr(peer.forward_backward(*arguments).permute(2, 0, 1), ours())
    speed = f"{their_time:.1f} ms, {their_time / our_time:.1f}x slower"
    return f"{line}; {peer.__name__} {speed}; the images agree to {agreement:.0f} dB"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peer", type=import_module, metavar="MODULE")
    peer = parser.parse_args().peer
    for count, size in SCENES:
        print(compare(count, size, peer))


if __name__ == "__main__":
    main()
