"""The operators that retime a sequence."""

# Blender declares properties as annotations, which are not types.
# mypy: disable-error-code="valid-type"

import math

import bpy
from bpy.props import FloatProperty, IntProperty

from ..scene import timing
from ..scene.bake_links import bake_of
from ..scene.bullet_time import add_bullet_time
from .sequence_operators import SequenceAction, set_up


class _Retimes(SequenceAction):
    def conclude_timing(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        end = timing.frame_range(root, bake_of(root))[1]
        late = ["Set Up Shot will lengthen the scene"] if end > context.scene.frame_end else []
        self.conclude(f"{root.name} now ends on frame {end}", late)


class GEODGS_OT_freeze(_Retimes):
    """Hold the picture from the current frame, then play on"""

    bl_idname = "geodgs.freeze"
    bl_label = "Freeze"

    length: IntProperty(name="Frames", default=24, min=1, max=10_000)

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        timing.freeze(root, context.scene.frame_current, self.length)
        self.conclude_timing(context, root)


class GEODGS_OT_ramp(_Retimes):
    """Change speed evenly from the current frame on. Later Source Frame keys are replaced"""

    bl_idname = "geodgs.ramp"
    bl_label = "Ramp"

    speed: FloatProperty(name="To Speed", default=0.25, min=0, max=100, soft_max=4)
    length: IntProperty(name="Over Frames", default=12, min=1, max=10_000)

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        timing.ramp(root, context.scene.frame_current, self.length, self.speed)
        self.conclude_timing(context, root)


class GEODGS_OT_bullet_time(SequenceAction):
    """Freeze at the current frame, swing the camera round the subject, and set up the shot"""

    bl_idname = "geodgs.bullet_time"
    bl_label = "Bullet Time"

    length: IntProperty(name="Frames", default=60, min=8, max=10_000)
    angle: FloatProperty(
        name="Widest Angle",
        description="To each side. The swing stops short where the background would not hold up",
        subtype="ANGLE",
        default=math.radians(20),
        min=math.radians(1),
        max=math.pi,
    )

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        swings = add_bullet_time(context.scene, root, bake_of(root), self.length, self.angle)
        if root.geodgs.mode == "ORIGINAL":  # which has nothing to show from another side
            root.geodgs.mode = "SPLATS"
        left, right = (abs(math.degrees(swing)) for swing in swings)
        summary = f"The camera swings {left:.0f}° left and {right:.0f}° right"
        self.conclude(summary, set_up(context, root))


CLASSES = GEODGS_OT_freeze, GEODGS_OT_ramp, GEODGS_OT_bullet_time
