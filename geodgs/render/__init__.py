"""The differentiable rasterizer."""

from geodgs.render.rasterizer import Rendering, rasterize, render_splats
from geodgs.render.view import View

__all__ = ["Rendering", "View", "rasterize", "render_splats"]
