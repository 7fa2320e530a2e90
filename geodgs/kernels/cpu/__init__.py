"""The CPU back end: Numba kernels with explicit vector instructions."""

from geodgs.kernels.cpu import caching  # noqa: F401
from geodgs.kernels.cpu.binning import bin_splats
from geodgs.kernels.cpu.blending import blend_backward, blend_forward
from geodgs.kernels.cpu.blurring import blur
from geodgs.kernels.cpu.programs import run_program

__all__ = ["bin_splats", "blend_backward", "blend_forward", "blur", "run_program"]
