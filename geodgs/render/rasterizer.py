"""Project, shade, bin and blend."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from geodgs.geometry.camera import Camera
from geodgs.geometry.splats import Splats
from geodgs.kernels import CHANNELS, Backend, backend_for
from geodgs.kernels.fused import Rows, fused
from geodgs.kernels.pair_room import PairRoom
from geodgs.render.looks import LOOKS, Look
from geodgs.render.projection import project
from geodgs.render.shading import shade, straight_srgb
from geodgs.render.view import View


@dataclass(frozen=True)
class Rendering:
    """Images are (channels, height, width)."""

    blended: Tensor  # weighted sums of colour, extra channels and depth if asked for; then alpha
    look: Look
    has_depth: bool
    ellipses: Tensor  # (6, N) and (4, N), as `project` describes them
    boxes: Tensor

    @property
    def alpha(self) -> Tensor:
        return self.blended[-1:]

    @property
    def rgba(self) -> Tensor:
        """sRGB with straight alpha, as image files hold it."""
        linear = self.look.blending == "linear"
        return _rgba(self.blended.flatten(1), linear=linear)[0].view(4, *self.blended.shape[1:])

    @property
    def extra(self) -> Tensor:
        """The extra channels, premultiplied by alpha."""
        return self.blended[3 : -2 if self.has_depth else -1]

    @property
    def depth(self) -> Tensor:
        """The mean distance along the camera's axis of what each pixel shows; zero if nothing."""
        if not self.has_depth:
            raise ValueError("render with depth=True to get depth")
        return self.blended[-2:-1] / self.alpha.clamp_min(1e-4)


@fused
def _rgba(blended: Rows, *, linear: bool) -> list[Rows]:
    return [[*straight_srgb(blended, linear), blended[-1]]]


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Backend, bins: Any, ellipses: Tensor, values: Tensor) -> Tensor:
        image, saved = backend.blend_forward(bins, ellipses.detach(), values.detach().contiguous())
        ctx.backend, ctx.bins, ctx.saved = backend, bins, saved
        ctx.save_for_backward(image)
        return image

    @staticmethod
    def backward(ctx: Any, grad_image: Tensor) -> tuple[Tensor | None, ...]:
        image = ctx.saved_tensors[0].detach()
        rows = ctx.backend.blend_backward(ctx.bins, ctx.saved, image, grad_image.contiguous())
        return None, None, rows[:6], rows[6 : 5 + len(image)]


def blend(
    ellipses: Tensor,
    depth: Tensor,
    boxes: Tensor,
    channels: Tensor,
    width: int,
    height: int,
    room: PairRoom | None = None,
) -> Tensor:
    """Blends (C, N) channels, nearest splat first, into C planes and alpha."""
    backend = backend_for(ellipses.device)
    bins = backend.bin_splats(boxes.detach(), depth.detach()[0], width, height, room)
    if len(channels) <= CHANNELS:
        return _Blend.apply(backend, bins, ellipses, channels)
    passes = [_Blend.apply(backend, bins, ellipses, part) for part in channels.split(CHANNELS)]
    return torch.cat([*(image[:-1] for image in passes), passes[0][-1:]])


def project_and_shade(splats: Splats, view: View, look: Look) -> tuple[Tensor, ...]:
    """Ellipses, depths, boxes, order and colours."""
    pose = view.world_to_camera.flatten()
    geometry = project(
        splats.position,
        splats.rotation,
        splats.log_scale,
        splats.opacity_logit,
        pose,
        view.lens,
        filter_variance=look.screen_filter.variance,
        compensated=look.screen_filter.compensated,
        by_distance=look.order == "distance",
    )
    linear = look.blending == "linear"
    position = splats.position if len(splats.sh_rest) else splats.position.detach()
    (colours,) = shade(position, splats.sh_dc, splats.sh_rest, pose, linear=linear)
    return *geometry, colours


def rasterize(
    splats: Splats,
    view: View,
    look: Look,
    *,
    extra: Tensor | None = None,
    depth: bool = False,
    room: PairRoom | None = None,
    order_noise: Tensor | None = None,
) -> Rendering:
    """Gradients reach the splats, the (C, N) `extra` channels and `view.world_to_camera`.

    With (N,) `order_noise`, each splat is sorted as if it were further away by that many of its
    spreads, which `project` describes.
    """
    ellipses, depths, boxes, order, channels = project_and_shade(splats, view, look)
    if more := [rows for rows in (extra, depths if depth else None) if rows is not None]:
        channels = torch.cat([channels, *more])
    keys, spreads = order.detach().split(1)
    if order_noise is not None:
        keys = torch.addcmul(keys, spreads, order_noise).clamp_min_(0)
    blended = blend(ellipses, keys, boxes, channels, view.width, view.height, room)
    return Rendering(blended, look, depth, ellipses, boxes.detach())


def render_splats(
    splats: Splats,
    camera: Camera,
    look: Look = LOOKS["blender"],
    *,
    extra: Tensor | None = None,
    depth: bool = False,
) -> Rendering:
    """Draws splats through a camera that is in the same coordinates."""
    view = View.of(camera, splats.position.device)
    return rasterize(splats, view, look, extra=extra, depth=depth)
