"""What erases a layer's splats: volumes in its Keep and Erase collections, and the lasso."""

import bmesh
import bpy
import numpy as np
from mathutils import Matrix

from ..io.bake import MAX_FRAME_INDEX, Bake
from ..nodes.tree import get_input, set_input
from . import rig
from .playback import CLEANUP, layer_of
from .probe import Probe, probing

ACTIONS = "Keep", "Erase"
_GONE = 1e-5  # the opacity below which a row is free for another splat


def volumes(layer: bpy.types.Object, action: str) -> list[bpy.types.Object]:
    collection = get_input(layer.modifiers[CLEANUP], action)
    return collection.all_objects[:] if collection else []


def new_shape(name: str, shape: str, matrix: Matrix) -> bpy.types.Object:
    """An unlinked box or sphere, from -1 to 1."""
    item, mesh = bpy.data.objects.new(name, bpy.data.meshes.new(name)), bmesh.new()
    if shape == "BOX":
        bmesh.ops.create_cube(mesh, size=2)
    else:
        bmesh.ops.create_uvsphere(mesh, u_segments=24, v_segments=16, radius=1)
    mesh.to_mesh(item.data)
    mesh.free()
    item.matrix_world = matrix
    return item


def add_volume(layer: bpy.types.Object, action: str, item: bpy.types.Object) -> None:
    """The mesh `item` stays where it is, but follows the sequence, and is no longer rendered."""
    root, modifier = layer.parent, layer.modifiers[CLEANUP]
    collection = get_input(modifier, action) or _new_collection(layer, action)
    others = [c for c in item.users_collection if c.get(rig.ROLE) == "volumes"]
    opposed = [get_input(modifier, name) for name in ACTIONS]
    rig.move_to(item, collection, *(c for c in others if c not in opposed))
    item[rig.ROLE], item.display_type, item.hide_render = "volume", "WIRE", True
    if item.parent is None:
        item.parent, item.matrix_parent_inverse = root, root.matrix_world.inverted_safe()


def remove_volume(layer: bpy.types.Object, name: str) -> None:
    for collection in filter(None, (get_input(layer.modifiers[CLEANUP], a) for a in ACTIONS)):
        if item := collection.objects.get(name):
            collection.objects.unlink(item)
            if not item.users:
                bpy.data.objects.remove(item)


def _new_collection(layer: bpy.types.Object, action: str) -> bpy.types.Collection:
    name = f"{layer.name} {action.lower()}"
    collection = rig.new_collection(name, "volumes", rig.home(layer.parent))
    set_input(layer.modifiers[CLEANUP], action, collection)
    return collection


def separate(copy: bpy.types.Object, original: bpy.types.Object) -> None:
    """Give a copied sequence its own collections for its own volumes, and its own lasso marks."""
    for layer in rig.layers(copy):
        modifier = layer.modifiers[CLEANUP]
        for action in ACTIONS:
            shared = get_input(modifier, action)
            if shared and shared not in rig.home(copy).children[:]:
                own = _new_collection(layer, action)
                for item in shared.objects[:]:
                    if item.parent == copy:
                        shared.objects.unlink(item)
                    if item.parent != original:
                        own.objects.link(item)
        if (marks := get_input(modifier, "Lassoed")) and marks.parent != copy:
            set_input(modifier, "Lassoed", rig.adopt(marks.copy(), "marks", copy, rig.home(copy)))


def lasso(
    layer: bpy.types.Object, bake: Bake, frame: int, view: Matrix, outline: np.ndarray
) -> int:
    """Erase the splats whose centres `view` projects into `outline`. Returns how many."""
    with probing(layer) as probe:
        splats = probe.read(frame)
        view = view @ layer.parent.matrix_world
        x, y, _, w = np.array(view) @ np.c_[splats.positions, np.ones(len(splats.positions))].T
        rows = np.flatnonzero((w > 0) & (splats.opacities > _GONE))
        rows = rows[_is_inside(x[rows] / w[rows], y[rows] / w[rows], outline)]
        if len(rows):
            spans = np.c_[rows, _lifespans(probe, layer, bake, frame, rows)]
            _store_spans(layer, len(w), np.r_[lassoed(layer), spans])
    return len(rows)


def _is_inside(x: np.ndarray, y: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """By how often the outline winds round each point, so a stroke may overlap itself."""
    turns = np.zeros(len(x), int)
    for (x0, y0), (x1, y1) in zip(outline, np.roll(outline, 1, 0), strict=True):
        level = np.flatnonzero((y0 <= y) != (y1 <= y))
        is_left = x[level] < x0 + (y[level] - y0) * (x1 - x0) / (y1 - y0)
        turns[level] += is_left if y1 > y0 else -1 * is_left
    return turns != 0


def _lifespans(
    probe: Probe, item: bpy.types.Object, bake: Bake, frame: int, rows: np.ndarray
) -> np.ndarray:
    """The first and last frame number in which each row holds the splat that it holds now."""
    spans, layer = np.tile([0, MAX_FRAME_INDEX], (len(rows), 1)), layer_of(item, bake)
    if not layer.moves or (bake.run and not layer.has_lifespans):
        return spans
    numbers, times = [entry.index for entry in bake.frames], bake.times
    now = numbers.index(get_input(item.modifiers[CLEANUP], "Frame"))
    count = len(probe.read(frame, times[now]).opacities)
    spans[:] = numbers[now]
    if layer.has_lifespans and bake.skips_footage:  # a row can change hands unseen
        return spans
    for end, places in enumerate((range(now - 1, -1, -1), range(now + 1, len(numbers)))):
        is_alive = np.ones(len(rows), bool)
        for place in places:
            opacities = probe.read(frame, times[place]).opacities
            if len(opacities) != count or not is_alive.any():  # another tool's rows may change
                break
            spans[is_alive, end] = numbers[place]  # the frame that it fades to is included
            is_alive &= opacities[rows] > _GONE if layer.has_lifespans else True
    return spans


def lassoed(layer: bpy.types.Object) -> np.ndarray:
    """A row, a first and a last frame number for each span that the lasso has erased."""
    marks = get_input(layer.modifiers[CLEANUP], "Lassoed")
    spans = np.zeros((3, len(marks.data.edges) if marks else 0), np.int32)
    for name, values in zip(("row", "first", "last"), spans, strict=True) if marks else ():
        marks.data.attributes[name].data.foreach_get("value", values)
    return spans.T


def restore_lassoed(layer: bpy.types.Object) -> None:
    if marks := get_input(layer.modifiers[CLEANUP], "Lassoed"):
        set_input(layer.modifiers[CLEANUP], "Lassoed", None)
        if marks.users <= len(marks.users_collection):
            bpy.data.objects.remove(marks)


def _store_spans(layer: bpy.types.Object, count: int, spans: np.ndarray) -> None:
    """As a hidden mesh: a vertex for each row, and for each span an edge to one more vertex."""
    restore_lassoed(layer)
    name, spans = f"{layer.name} lassoed", spans.astype(np.int32)
    mesh, count = bpy.data.meshes.new(name), max(count, int(spans[:, 0].max()) + 1)
    mesh.vertices.add(count + len(spans))
    mesh.edges.add(len(spans))
    mesh.edges.foreach_set("vertices", np.c_[spans[:, 0], count + np.arange(len(spans))].ravel())
    for key, values in zip(("row", "first", "last"), spans.T, strict=True):
        mesh.attributes.new(key, "INT", "EDGE").data.foreach_set("value", values.copy())
    marks = bpy.data.objects.new(name, mesh)
    marks.hide_viewport = marks.hide_render = True
    rig.adopt(marks, "marks", layer.parent, rig.home(layer.parent))
    set_input(layer.modifiers[CLEANUP], "Lassoed", marks)
