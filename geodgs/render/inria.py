"""An adapter to Inria's diff-gaussian-rasterization, for those who have built it."""

from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs.render.looks import LOOKS, Look
from geodgs.render.rasterizer import Rendering, project_and_shade
from geodgs.render.view import View


def load_inria() -> Any:
    try:
        import diff_gaussian_rasterization
    except ImportError as error:
        raise GeodgsError(
            "--rasterizer inria needs diff-gaussian-rasterization, built from its source with the "
            f"CUDA toolkit ({error}); the default rasterizer needs neither"
        ) from error
    return diff_gaussian_rasterization


def inria_rasterizer(view: View, sh_degree: int = 0) -> Any:
    """Their rasterizer for this view, on black. Their matrices multiply row vectors."""
    module, pose = load_inria(), view.world_to_camera.detach()
    fx, fy, cx, cy = view.intrinsics
    to_clip = [  # their clip-space z is never read
        [2 * fx / view.width, 0, 2 * cx / view.width - 1, 0],
        [0, 2 * fy / view.height, 2 * cy / view.height - 1, 0],
        [0, 0, 1, 0],
        [0, 0, 1, 0],
    ]
    world_to_camera = torch.cat([pose, pose.new_tensor([[0, 0, 0, 1]])])
    settings = {
        "image_height": view.height,
        "image_width": view.width,
        "tanfovx": view.width / (2 * fx),
        "tanfovy": view.height / (2 * fy),
        "bg": pose.new_zeros(3),
        "scale_modifier": 1.0,
        "viewmatrix": world_to_camera.T.contiguous(),
        "projmatrix": (pose.new_tensor(to_clip) @ world_to_camera).T.contiguous(),
        "sh_degree": sh_degree,
        "campos": -pose[:, :3].T @ pose[:, 3],
    }
    kind = module.GaussianRasterizationSettings
    # Releases differ in their switches (prefiltered, debug, antialiasing), which all stay off.
    return module.GaussianRasterizer(kind(**dict.fromkeys(kind._fields, False) | settings))


def _centred(view: View) -> tuple[View, tuple[int, int]]:
    """A view around the axis that holds this one, and where in it this one's corner is.

    Their code clamps slopes to 1.3 half pictures from the axis, which would distort a crop.
    """
    fx, fy, cx, cy = view.intrinsics
    wider, taller = round(view.width - 2 * cx), round(view.height - 2 * cy)
    left, top = max(wider, 0), max(taller, 0)
    width, height = view.width + abs(wider), view.height + abs(taller)
    intrinsics = fx, fy, cx + left, cy + top
    return replace(view, width=width, height=height, intrinsics=intrinsics), (left, top)


def rasterize_inria(splats: Splats, view: View, look: Look) -> Rendering:
    if look.screen_filter != LOOKS["viewer"].screen_filter:
        raise GeodgsError("Inria's rasterizer has only the classic screen filter")
    ellipses, _, boxes, _, colours = project_and_shade(splats, view, look)
    # Density control reads these ellipses' gradients, so theirs are routed to a detached copy.
    ellipses = ellipses.detach().requires_grad_()
    centred, (left, top) = _centred(view)
    to_clip_units = ellipses.new_tensor([2 / centred.width, 2 / centred.height])
    unit = (ellipses[5] - ellipses[5].detach()).exp2()
    shared = {
        "means3D": splats.position.T.contiguous(),
        "means2D": functional.pad(ellipses[:2].T * to_clip_units, (0, 1)),
        "opacities": (splats.opacity_logit.sigmoid() * unit).T.contiguous(),
        "scales": splats.log_scale.exp().T.contiguous(),
        "rotations": splats.quat_wxyz.T.contiguous(),
    }
    draw, colours = inria_rasterizer(centred), colours.T.contiguous()
    image = draw(colors_precomp=colours, **shared)[0]
    alpha = draw(colors_precomp=torch.ones_like(colours), **shared)[0][:1]  # it returns no alpha
    blended = torch.cat([image, alpha])[:, top : top + view.height, left : left + view.width]
    return Rendering(blended, look, False, ellipses, boxes.detach())
