"""The operators that erase splats."""

# Blender declares properties as annotations, which are not types.
# mypy: disable-error-code="valid-type"

from typing import ClassVar

import bpy
import numpy as np
from bpy.props import CollectionProperty, EnumProperty, StringProperty
from mathutils import Matrix

from ..errors import Problem
from ..scene import cleanup, rig
from ..scene.bake_links import bake_of
from ..scene.probe import visible_splats
from .drawing import ORANGE, draw_lines, ring
from .sequence_operators import SequenceAction


def chosen_layers(root: bpy.types.Object) -> list[bpy.types.Object]:
    """The layers that new volumes and the lasso act on."""
    return rig.parts(root, root.geodgs.layer.lower()) or rig.layers(root)


class GEODGS_OT_add_volume(SequenceAction):
    """Keep only the layer's splats that are inside a volume, or erase those"""

    bl_idname = "geodgs.add_volume"
    bl_label = "Add Volume"

    action: EnumProperty(name="Action", items=[(a.upper(), a, "") for a in cleanup.ACTIONS])
    shape: EnumProperty(
        name="Shape",
        items=[
            ("BOX", "Box", "", "MESH_CUBE", 0),
            ("SPHERE", "Sphere", "", "MESH_UVSPHERE", 1),
            ("SELECTED", "Selected Meshes", "Any closed meshes", "MESH_MONKEY", 2),
        ],
    )

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        layers, action = chosen_layers(root), self.action.title()
        if self.shape == "SELECTED":
            meshes = (item for item in context.selected_objects if item.type == "MESH")
            volumes = [item for item in meshes if item.get(rig.ROLE, "volume") == "volume"]
            if not volumes:
                raise Problem("Select a closed mesh first")
        else:
            name = f"{action} {self.shape.lower()}"
            volumes = [cleanup.new_shape(name, self.shape, self._placement(context, layers[0]))]
        for item in volumes:
            for layer in layers:
                cleanup.add_volume(layer, action, item)
        rig.select_only(context.view_layer, volumes[-1])

    def _placement(self, context: bpy.types.Context, layer: bpy.types.Object) -> Matrix:
        """To keep: round the subject, or most of a static layer. To erase: at the 3D cursor."""
        points = visible_splats(layer, context.scene.frame_current, subject_only=True)
        centre = np.median(points, 0) if len(points) else np.zeros(3)
        radius = np.quantile(np.linalg.norm(points - centre, axis=1), 0.8) if len(points) else 0
        size = 1.5 * radius or 1
        around = layer.parent.matrix_world @ Matrix.LocRotScale(centre, None, (size,) * 3)
        if self.action == "KEEP":
            return around
        return Matrix.LocRotScale(context.scene.cursor.location, None, around.to_scale() / 5)


class GEODGS_OT_remove_volume(SequenceAction):
    """Stop using this volume on the layer. Unless another layer uses it, it is deleted"""

    bl_idname = "geodgs.remove_volume"
    bl_label = "Remove Volume"

    name: StringProperty(name="Volume", options={"HIDDEN"})

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        rig.select_only(context.view_layer, root)
        for layer in chosen_layers(root):
            cleanup.remove_volume(layer, self.name)


class GEODGS_OT_lasso(SequenceAction):
    """Draw round some of the layer's splats, near or far, to erase them for the whole clip"""

    bl_idname = "geodgs.lasso"
    bl_label = "Lasso"
    bl_options: ClassVar[set[str]] = {"UNDO"}

    path: CollectionProperty(type=bpy.types.OperatorMousePath, options={"SKIP_SAVE", "HIDDEN"})

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if context.area is None or context.area.type != "VIEW_3D":
            return {"CANCELLED"}
        self._region = _main_region(context.area)
        self._drawing = bpy.types.SpaceView3D.draw_handler_add(
            self._draw, (), "WINDOW", "POST_PIXEL"
        )
        context.window.cursor_modal_set("CROSSHAIR")
        context.workspace.status_text_set("Drag round the splats to erase    Esc: cancel")
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        button = event.value if event.type == "LEFTMOUSE" else None
        if event.type in ("ESC", "RIGHTMOUSE") or (button == "RELEASE" and self.path):
            self.cancel(context)
            return self.execute(context) if button else {"CANCELLED"}
        if button == "PRESS" or (self.path and "MOUSEMOVE" in event.type):
            self.path.add().loc = event.mouse_x - self._region.x, event.mouse_y - self._region.y
            self._region.tag_redraw()
        is_view_move = event.type.startswith(("MIDDLEMOUSE", "WHEEL", "TRACKPAD"))
        return {"PASS_THROUGH"} if is_view_move and not self.path else {"RUNNING_MODAL"}

    def cancel(self, context: bpy.types.Context) -> None:
        bpy.types.SpaceView3D.draw_handler_remove(self._drawing, "WINDOW")
        context.window.cursor_modal_restore()
        context.workspace.status_text_set(None)
        self._region.tag_redraw()

    def _draw(self) -> None:
        if self.path and bpy.context.region == self._region:
            draw_lines(ring(np.array([point.loc for point in self.path])), ORANGE, width=1)

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        region, bake, frame = _main_region(context.area), bake_of(root), context.scene.frame_current
        pixels = np.reshape([point.loc for point in self.path], (-1, 2))
        outline = 2 * pixels / (region.width, region.height) - 1
        view, layers = context.area.spaces.active.region_3d.perspective_matrix, chosen_layers(root)
        count = sum(cleanup.lasso(layer, bake, frame, view, outline) for layer in layers)
        self.conclude(f"Erased {count:,} splats", [])


def _main_region(area: bpy.types.Area) -> bpy.types.Region:
    return [region for region in area.regions if region.type == "WINDOW"][-1]


class GEODGS_OT_restore_lassoed(SequenceAction):
    """Bring back all that the lasso has erased from the layer"""

    bl_idname = "geodgs.restore_lassoed"
    bl_label = "Restore"

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        for layer in chosen_layers(root):
            cleanup.restore_lassoed(layer)


CLASSES = GEODGS_OT_add_volume, GEODGS_OT_remove_volume, GEODGS_OT_lasso, GEODGS_OT_restore_lassoed
