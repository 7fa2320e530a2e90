"""Keeping a .blend and its bakes connected: reporting missing files, and following Save As."""

import sys
from pathlib import Path

import bpy
from bpy.app.handlers import persistent

from ..errors import Problem
from ..io.bake import Bake
from ..io.sources import open_bake
from ..nodes.files import anchor, loaders
from ..paths import absolute, blend_path
from . import rig

# What the last check found, by the name of the sequence's root, for the panel to show.
problems: dict[str, str] = {}
_being_saved: list[tuple[bpy.types.NodeSocket, Path]] = []


def bake_of(root: bpy.types.Object) -> Bake:
    """Raises Problem if any file that the sequence plays is missing."""
    layers = rig.layers(root)
    anchors = [anchor(loader) for child in root.children for loader in loaders(child)]
    if not (layers and anchors):
        raise Problem(f"{root.name} has no splat layers left: import its bake again")
    caches = [m.cache_file for layer in layers for m in layer.modifiers if hasattr(m, "cache_file")]
    for path in *anchors, *(absolute(cache.filepath) for cache in caches if cache):
        if not path.is_file():
            raise Problem(f"{path} is missing")
    bake = open_bake(anchors[0])
    if (lost := root["frame_count"] - len(bake.frames)) > 0:
        raise Problem(f"{bake.anchor.parent} has lost {lost} of its {root['frame_count']} frames")
    return bake


def check() -> None:
    problems.clear()
    for root in {root for scene in bpy.data.scenes for root in rig.roots(scene)}:
        try:
            bake_of(root)
        except Problem as problem:
            problems[root.name] = str(problem)


def relocate(root: bpy.types.Object, bake: Bake) -> None:
    """Point a sequence, with its plate, at its bake's new place."""
    nodes = [loader for child in root.children for loader in loaders(child)]
    if not nodes or anchor(nodes[0]).name != bake.anchor.name:
        raise Problem(f"{bake.anchor.parent} does not hold the files of {root.name}")
    old = absolute(nodes[0].inputs["Beside"].default_value).parent
    for node in nodes:
        node.inputs["Beside"].default_value = blend_path(bake.anchor)
        node.inputs["Or Beside"].default_value = str(bake.anchor)
    for data in *bpy.data.cache_files, *bpy.data.images:
        if data.filepath and (path := absolute(data.filepath)).is_relative_to(old):
            data.filepath = blend_path(bake.anchor.parent / path.relative_to(old))
    for cache in bpy.data.cache_files:
        with bpy.context.temp_override(edit_cachefile=cache):
            bpy.ops.cachefile.reload()
    check()


@persistent
def _report_missing(*_: object) -> None:
    check()
    for name, problem in problems.items():
        print(f"geodgs: {name} will not render correctly: {problem}", file=sys.stderr)
    if problems and not bpy.app.background:  # a render's handlers may not touch the interface
        bpy.app.timers.register(_show_problems, first_interval=0.5)


def _show_problems() -> None:
    def draw(menu: bpy.types.UIPopupMenu, context: bpy.types.Context) -> None:
        for name, problem in problems.items():
            menu.layout.label(text=f"{name}: {problem}")
        menu.layout.label(text="Use Locate Files in the sidebar's geodgs tab")

    manager = bpy.context.window_manager
    with bpy.context.temp_override(window=manager.windows[0]):
        manager.popup_menu(draw, title="Splat files are missing", icon="ERROR")


@persistent
def _before_save(blend: str) -> None:
    """Blender 4.5 does not track a path on a node, so there Save As needs help."""
    tracked = set(bpy.utils.blend_paths())
    found = {node for item in bpy.data.objects if not item.library for node in loaders(item)}
    for node in found:
        beside, place = node.inputs["Beside"], anchor(node)
        if place.is_file() and node.inputs["Or Beside"].default_value != str(place):
            node.inputs["Or Beside"].default_value = str(place)
        if beside.default_value not in tracked:
            _being_saved.append((beside, place))
            beside.default_value = blend_path(place, blend)


@persistent
def _after_save(_: str) -> None:
    """After Save Copy, or a failure, the open file is still the old one."""
    while _being_saved:
        beside, place = _being_saved.pop()
        if beside.default_value != blend_path(place):
            beside.default_value = blend_path(place)


HANDLERS = [
    (bpy.app.handlers.load_post, _report_missing),
    (bpy.app.handlers.render_init, _report_missing),
    (bpy.app.handlers.save_pre, _before_save),
    (bpy.app.handlers.save_post, _after_save),
    (bpy.app.handlers.save_post_fail, _after_save),
]
