"""The operators that start, stop and explain jobs."""

# Blender declares properties as annotations, which are not types.
# mypy: disable-error-code="valid-type"

from functools import partial

import bpy
from bpy.props import BoolProperty

from ..errors import Problem
from ..jobs import environment, monitor, training
from ..jobs.request import read_request
from .operators import Action


class _StartsJob(Action):
    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        cls.poll_message_set("Wait for the running job, or cancel it")
        return not monitor.is_busy()


class GEODGS_OT_set_up_trainer(_StartsJob):
    """Download Python and PyTorch into a folder of their own, and install the trainer there"""

    bl_idname = "geodgs.set_up_trainer"
    bl_label = "Set Up Trainer"

    def act(self, context: bpy.types.Context) -> None:
        if reason := environment.why_no_set_up():
            raise Problem(reason)
        monitor.start("set-up", environment.set_up)


class GEODGS_OT_remove_trainer(_StartsJob):
    """Delete what Set Up Trainer has downloaded. Your runs and bakes stay"""

    bl_idname = "geodgs.remove_trainer"
    bl_label = "Remove Trainer"

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        return context.window_manager.invoke_confirm(self, event)

    def act(self, context: bpy.types.Context) -> None:
        if environment.private_folder() is None:
            raise Problem("The trainer has not been set up")
        monitor.start("set-up", environment.remove)


class GEODGS_OT_train(_StartsJob):
    bl_idname = "geodgs.train"
    bl_label = "Train"

    resume: BoolProperty(name="Resume", options={"SKIP_SAVE", "HIDDEN"})
    overwrite: BoolProperty(name="Overwrite", options={"SKIP_SAVE", "HIDDEN"})

    @classmethod
    def description(cls, context: bpy.types.Context, options: bpy.types.OperatorProperties) -> str:
        if options.resume:
            return "Go on with the run in the output folder, with the settings that it began with"
        return "Fit moving splats to the footage, and put them on the timeline"

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if not self.overwrite:
            return self.execute(context)
        return context.window_manager.invoke_confirm(
            self,
            event,
            title="Replace the run in the output folder?",
            message="Its training is lost. Splats already on the timeline stay.",
            confirm_text="Train Again",
            icon="WARNING",
        )

    def act(self, context: bpy.types.Context) -> None:
        python = environment.required_python()
        request = read_request(context.scene, python, self.resume, self.overwrite)
        monitor.start("training", partial(training.train, request))


class GEODGS_OT_cancel(Action):
    """Stop, and keep the work so far. A second press does not wait for it to be saved"""

    bl_idname = "geodgs.cancel"
    bl_label = "Cancel"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return monitor.is_busy()

    def act(self, context: bpy.types.Context) -> None:
        assert monitor.job
        monitor.job.cancel()


class GEODGS_OT_show_log(Action):
    """Open what the job has printed"""

    bl_idname = "geodgs.show_log"
    bl_label = "Show Log"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return monitor.job is not None

    def act(self, context: bpy.types.Context) -> None:
        assert monitor.job
        # With no user, the log and its paths stay out of the saved .blend once its window is shut.
        text = bpy.data.texts.get(".geodgs log") or bpy.data.texts.new(".geodgs log")
        text.use_fake_user = False
        text.from_string(monitor.job.log.read_text("utf-8"))
        if not bpy.app.background:
            bpy.ops.wm.window_new()
            area = context.window_manager.windows[-1].screen.areas[0]
            area.type = "TEXT_EDITOR"
            editor = area.spaces.active
            editor.text, editor.show_word_wrap = text, True
            editor.top = max(0, len(text.lines) - 20)


CLASSES = (
    GEODGS_OT_set_up_trainer,
    GEODGS_OT_remove_trainer,
    GEODGS_OT_train,
    GEODGS_OT_cancel,
    GEODGS_OT_show_log,
)
