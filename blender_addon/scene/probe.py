"""Reading a layer's splats at any frame, even if it is hidden, with the user's scene untouched."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import bpy
import numpy as np

from ..nodes.cleanup import ERASED
from ..nodes.splats import opacity_of
from ..nodes.tree import GeometryTree
from . import timing
from .bake_links import bake_of
from .playback import DRAW, layer_of

_OPACITY, _VISIBLE = "splat_opacity", 0.05


@dataclass(frozen=True)
class Reading:
    """One entry for each row."""

    positions: np.ndarray  # in the space of the sequence's root
    opacities: np.ndarray  # zero where erased
    is_erased: np.ndarray


class Probe:
    def __init__(self, scene: bpy.types.Scene, item: bpy.types.Object) -> None:
        self._scene, self._item = scene, item

    def read(self, frame: int, time: int | None = None) -> Reading:
        """At a scene frame. A `time`, in the bake's frames since its first, overrides timing."""
        root = self._item.parent
        with ExitStack() as undo:
            if time is not None:
                for curve in timing.curves(root, "source_frame"):
                    undo.callback(setattr, curve, "mute", curve.mute)
                    curve.mute = True
                undo.callback(root.__setitem__, "source_frame", root["source_frame"])
                root["source_frame"] = time + 1.0
                root.update_tag()
            self._scene.frame_set(frame)
        evaluated = self._item.evaluated_get(self._scene.view_layers[0].depsgraph)
        geometry = evaluated.evaluated_geometry()
        data = geometry.mesh or geometry.pointcloud
        count = data.attributes.domain_size("POINT") if data else 0

        def column(name: str, kind: type, field: str = "value", width: int = 1) -> np.ndarray:
            values: np.ndarray = np.zeros(count * width, kind)
            if count and name in data.attributes:
                data.attributes[name].data.foreach_get(field, values)
            return values

        local = column("position", np.float32, "vector", 3).reshape(-1, 3)
        matrix = np.array(evaluated.matrix_local)
        positions = local @ matrix[:3, :3].T + matrix[:3, 3]
        return Reading(positions, column(_OPACITY, np.float32), column(ERASED, bool))


@contextmanager
def probing(layer: bpy.types.Object) -> Iterator[Probe]:
    """Through a copy that stops short of drawing, in a scene that lasts for this block only."""
    tree = GeometryTree("geodgs Probe", geometry="Geometry")
    group = tree.finish(tree.store(tree.inputs[0], _OPACITY, opacity_of(tree), "FLOAT"))
    scene, item = bpy.data.scenes.new("geodgs Probe"), layer.copy()
    try:
        for modifier in item.modifiers[item.modifiers.find(DRAW) :]:
            item.modifiers.remove(modifier)
        item.modifiers.new("geodgs Probe", "NODES").node_group = group
        item.hide_viewport = False
        scene.collection.objects.link(item)
        yield Probe(scene, item)
    finally:
        bpy.data.batch_remove([scene, item, group])
        layer.parent.update_tag()


def visible_splats(layer: bpy.types.Object, frame: int, subject_only: bool = False) -> np.ndarray:
    """Their centres, in the space of the sequence's root."""
    with probing(layer) as probe:
        splats = probe.read(frame)
    count = layer_of(layer, bake_of(layer.parent)).subject_count if subject_only else None
    return splats.positions[:count][splats.opacities[:count] > _VISIBLE]
