"""Footage, of one camera or a rig, is prepared once; after that its store stands in for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from geodgs.capture.footage.load import files_of, open_clip
from geodgs.capture.footage.store import Inputs, StoreManifest, find_store
from geodgs.capture.rig.types import Layout
from geodgs.capture.sources import find_rig
from geodgs.capture.types import Fingerprints, Selection, SubjectFinder
from geodgs.io.cache import digest
from geodgs.progress import Reporter

_FOR_ONE_CAMERA = "camera_motion", "floor", "subject_height", "subject_distance", "depths"


@dataclass(frozen=True)
class Preparation:
    source: Path
    selection: Selection
    fingerprints: Fingerprints
    find_subject: SubjectFinder | None
    is_thorough: bool = False

    @cached_property
    def _rig(self) -> Layout | None:
        if rig := find_rig(self.source, self.selection):
            self.selection.refuse(
                _FOR_ONE_CAMERA, f"{self.source} is a rig", "one camera's footage"
            )
        else:
            self.selection.refuse(["test_cameras"], f"{self.source} is one camera's", "a rig")
        return rig

    @cached_property
    def inputs(self) -> Inputs:
        rig, masks = self._rig, self.selection.masks
        folders = [Path(p) for p in (not rig and self.source, masks) if p and Path(p).is_dir()]
        names = [path.name for folder in folders for path in files_of(folder)]
        if rig:
            names += [*rig.names, *(path.name for path in rig.files)]
        return Inputs(
            fingerprints=self.fingerprints.replace(depths=None),
            file_names=digest(names),
            finds_subject=bool(self.find_subject) and not masks,
            is_thorough=self.is_thorough and bool(self.find_subject) and not masks,
            **self.selection.model_dump(include={"frames", "max_size", "fps", "camera_motion"}),
        )

    def store(self, folder: Path, report: Reporter) -> StoreManifest:
        """The store in `folder`, which is made first unless it is of these very inputs."""
        if manifest := find_store(folder, self.inputs):
            return manifest
        given = self.selection, self.inputs, folder, report, self.find_subject
        if self._rig:
            from geodgs.capture.rig.prepare import prepare_rig

            take = self._rig.open()
            self.selection.require_rate(self.source, take.angles[0].clip.fps)
            return prepare_rig(take, *given)
        from geodgs.capture.footage.prepare import prepare

        clip = open_clip(self.source, self.selection.fps)
        self.selection.require_rate(self.source, clip.fps)
        return prepare(clip, *given)
