"""Lines over an editor."""

# mypy takes benchmarks/gpu.py for Blender's gpu module.
# mypy: disable-error-code="attr-defined"

import bpy
import gpu
import numpy as np
from gpu_extras.batch import batch_for_shader

Colour = tuple[float, float, float]
ORANGE = 1.0, 0.6, 0.15


def ui_scale() -> float:
    return bpy.context.preferences.system.ui_scale or 1


def ring(corners: np.ndarray) -> np.ndarray:
    """The ends of the lines that join these corners in turn."""
    return np.stack([corners, np.roll(corners, 1, 0)], 1).reshape(-1, 2)


def draw_lines(ends: np.ndarray, colour: Colour, width: float = 3) -> None:
    """`ends` has two rows of pixels for each line. They are rimmed, to show on any footage."""
    shader = gpu.shader.from_builtin("POLYLINE_UNIFORM_COLOR")
    gpu.state.blend_set("ALPHA")
    points = np.ascontiguousarray(np.pad(ends, ((0, 0), (0, 1))), np.float32)
    batch = batch_for_shader(shader, "LINES", {"pos": points})
    for pixels, paint in (width + 2, (0, 0, 0, 1)), (width, (*colour, 1)):
        shader.uniform_float("viewportSize", gpu.state.viewport_get()[2:])
        shader.uniform_float("lineWidth", pixels * ui_scale())
        shader.uniform_float("color", paint)
        batch.draw(shader)
    gpu.state.blend_set("NONE")
