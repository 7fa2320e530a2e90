"""The differentiable rasterizer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geodgs.render.rasterizer import Rendering, View, rasterize, render_splats

__all__ = ["Rendering", "View", "rasterize", "render_splats"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `looks` can be read without torch."""
    if name not in __all__:
        raise AttributeError(f"module 'geodgs.render' has no attribute {name!r}")
    return getattr(import_module("geodgs.render.rasterizer"), name)
