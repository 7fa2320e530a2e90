"""What the panels edit. The scene's and objects' settings are saved in the .blend."""

# Blender declares properties as annotations, which are not types.
# mypy: disable-error-code="valid-type"

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    FloatVectorProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from ..jobs import monitor

_RELATIVE = {"PATH_SUPPORTS_BLEND_RELATIVE"}


def _on_source(settings: "TrainSettings", context: bpy.types.Context) -> None:
    monitor.forget_answers("info")


def _on_solved_clip(settings: "TrainSettings", context: bpy.types.Context) -> None:
    if settings.solved_clip:
        settings.source = settings.solved_clip.filepath


class StoredClick(bpy.types.PropertyGroup):
    """See `jobs.clicks.Click`."""

    index: IntProperty(min=0, options=set())
    x: IntProperty(min=0, options=set())
    y: IntProperty(min=0, options=set())
    is_subject: BoolProperty(options=set())


class TrainSettings(bpy.types.PropertyGroup):
    source: StringProperty(
        name="Footage",
        description="A video, any picture of an image sequence, or a dataset's folder",
        subtype="FILE_PATH",
        options=_RELATIVE,
        update=_on_source,
    )
    use_range: BoolProperty(
        name="Frame Range", description="Train on a part of the footage", options=set()
    )
    first: IntProperty(
        name="First", description="The footage's first frame is 1", min=1, default=1, options=set()
    )
    last: IntProperty(name="Last", min=1, default=100, options=set())
    masks: EnumProperty(
        name="Subject",
        description="What the shot is about. It gets a layer of its own, and the most detail",
        items=[
            ("NONE", "Automatic", "The trainer finds it by itself. Pick Subject corrects that"),
            ("FOLDER", "Folder of Masks", "One picture for each frame, white on the subject"),
            ("MASK", "Blender Mask", "A mask drawn round the subject in the Movie Clip Editor"),
        ],
        options=set(),
    )
    clicks: CollectionProperty(type=StoredClick)
    clicked_source: StringProperty(subtype="FILE_PATH", options=_RELATIVE)
    mask_folder: StringProperty(name="Folder", subtype="DIR_PATH", options=_RELATIVE)
    mask: PointerProperty(name="Mask", type=bpy.types.Mask)
    solved_clip: PointerProperty(
        name="Solve",
        description="A clip solved in Blender's tracker. If empty, the trainer solves the camera",
        type=bpy.types.MovieClip,
        update=_on_solved_clip,
    )
    quality: EnumProperty(
        name="Quality",
        items=[
            ("draft", "Draft", "A quick look"),
            ("standard", "Standard", "For most shots"),
            ("high", "High", "More steps, best on a GPU"),
        ],
        default="standard",
        options=set(),
    )
    device: EnumProperty(
        name="Device",
        items=[
            ("auto", "Automatic", "The GPU if there is one"),
            ("cuda", "GPU", ""),
            ("cpu", "CPU", ""),
        ],
        options=set(),
    )
    output: StringProperty(
        name="Output",
        description="Folder for the run and its bake. If empty, one beside the .blend or footage",
        subtype="DIR_PATH",
        options=_RELATIVE,
    )
    steps: IntProperty(
        name="Steps", description="Training steps. 0 follows Quality", min=0, options=set()
    )
    max_size: IntProperty(
        name="Max Size",
        description="Shrink the footage's longer side to this. 0 lets the trainer choose",
        min=0,
        subtype="PIXEL",
        options=set(),
    )
    camera_motion: EnumProperty(
        name="Camera",
        description="What the camera does in this shot",
        items=[
            ("auto", "Automatic", "Let the solve decide"),
            ("moving", "Moving", "It travels, so depth can be measured"),
            ("pan", "Pan", "It turns on one spot"),
            ("fixed", "Fixed", "It neither travels nor turns"),
        ],
        options=set(),
    )
    subject_distance: FloatProperty(
        name="Distance",
        description="To the subject, for pans and tripod shots, which measure no depth. 0 guesses",
        min=0,
        subtype="DISTANCE",
        options=set(),
    )
    subject_height: FloatProperty(
        name="Subject Height",
        description="How tall the subject stands. Gives the scene its real size. 0 guesses",
        min=0,
        subtype="DISTANCE",
        options=set(),
    )
    depth_folder: StringProperty(
        name="Depth Maps",
        description="A folder with a depth map for each frame: EXR, 16-bit PNG, TIFF or NPY",
        subtype="DIR_PATH",
        options=_RELATIVE,
    )
    test_cameras: StringProperty(
        name="Test Cameras",
        description="A rig's cameras that are left out of training: names, with commas",
        options=set(),
    )
    floor_source: StringProperty(subtype="FILE_PATH", options=_RELATIVE)
    floor_index: IntProperty(min=0, options=set())
    floor_corners: FloatVectorProperty(size=8, options=set())


class ShotSettings(bpy.types.PropertyGroup):
    mode: EnumProperty(
        name="Show",
        items=[
            ("SPLATS", "Splats", "Render the splats over the undistorted footage"),
            (
                "ORIGINAL",
                "Original",
                "Keep the original footage and view transform. The splats only hide CG objects "
                "and catch their shadows",
            ),
            ("SUBJECT", "Subject Only", "Put the subject in a CG set, with the world behind it"),
        ],
        options=set(),
    )
    footage: StringProperty(
        name="Footage",
        description="The video that was trained on, or any picture of the image sequence",
        subtype="FILE_PATH",
        options=_RELATIVE,
    )
    clean_plate: BoolProperty(
        name="Clean Plate",
        description="Use the footage without the subject and its shadow. Set Up Shot makes it",
        options=set(),
    )
    layer: EnumProperty(
        name="Layer",
        items=[
            ("BOTH", "Both", "New volumes and the lasso act on both layers"),
            ("MOVING", "Moving", "New volumes and the lasso act on all that moves"),
            ("STATIC", "Static", "New volumes and the lasso act on the background"),
        ],
        options=set(),
    )
    export_format: EnumProperty(
        name="Format",
        items=[
            ("web", "Web Page", "One HTML file that plays offline in a browser"),
            ("ply", "PLY", "A file for each frame, which most splat tools read"),
            ("spz", "SPZ", "The same, several times smaller"),
            ("usd", "USD", "One file, with the camera"),
        ],
        options=set(),
    )
    export_folder: StringProperty(
        name="Folder",
        description="Each export gets a new folder in this one",
        subtype="DIR_PATH",
        options=_RELATIVE,
    )
    run: StringProperty(
        name="Run",
        description="The folder of the run that was baked, if it is not beside or above the bake",
        subtype="DIR_PATH",
        options=_RELATIVE,
    )


CLASSES = StoredClick, TrainSettings, ShotSettings
