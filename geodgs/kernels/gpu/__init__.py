"""The GPU back end: Triton kernels, which need no CUDA toolkit."""

from geodgs.kernels.gpu.binning import bin_splats
from geodgs.kernels.gpu.blending import blend_backward, blend_forward
from geodgs.kernels.gpu.blurring import blur
from geodgs.kernels.gpu.programs import run_program

__all__ = ["bin_splats", "blend_backward", "blend_forward", "blur", "run_program"]
