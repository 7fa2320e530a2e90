"""Meshes that stand in for splats where a renderer needs a surface, as to catch a shadow."""

import logging
from typing import Any, cast

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from trimesh.exchange.ply import export_ply

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.geometry.splats import Splats
from geodgs.io.bake_names import NUMBER
from geodgs.io.sampling import spread
from geodgs.progress import Progress, Reporter
from geodgs.run.playback import Run
from geodgs_export.folder import Chunks
from geodgs_export.formats.writer import Encoder, FileWriter, Writer, require_finite
from geodgs_export.layers import Part
from geodgs_export.proxy.hull import find_hull
from geodgs_export.proxy.surface import Space, find_surface

_log = logging.getLogger("geodgs.export")
_VIEWS = 16
_STATIC_VOXELS, _MOVING_VOXELS = 800_000, 200_000
_CARRIERS = 8  # splats whose motion a vertex follows


def _centres(splats: Splats) -> np.ndarray:
    return splats.position.T.cpu().numpy()


def _cameras_around(splats: Splats, near: float) -> list[Camera]:
    """A subject may turn and show sides that no camera saw at this moment."""
    low, high = np.quantile(_centres(splats), [0.01, 0.99], axis=0)
    distance = 2 * np.linalg.norm(high - low) + 2 * near
    pose = np.eye(4)
    pose[:3, 3] = (low + high) / 2 - [0, 0, distance]
    front = Camera(
        width=192,
        height=192,
        fx=340,
        fy=340,
        cx=96,
        cy=96,
        camera_to_world=cast(Any, pose),
        near=near,
    )

    return [
        front.turned(Rotation.align_vectors(direction, [0, 0, 1])[0].as_matrix(), (low + high) / 2)
        for direction in trimesh.creation.icosahedron().vertices
    ]


class _CarriedMesh:
    """It keeps its faces, and its vertices follow the nearest splats."""

    def __init__(self, mesh: trimesh.Trimesh, splats: Splats) -> None:
        self._mesh, self._vertices = mesh, np.array(mesh.vertices)
        self.file_size = 12 * len(mesh.vertices) + 13 * len(mesh.faces)
        self._rest = _centres(splats)
        opacity = splats.opacity_logit[0].cpu().numpy()
        solid = np.flatnonzero(opacity >= np.median(opacity))  # faint splats are free to wander
        ranks = range(1, min(_CARRIERS, len(solid)) + 1)
        distances, nearest = KDTree(self._rest[solid]).query(self._vertices, ranks)
        self._carriers = solid[nearest]
        weights = 1 / (distances + distances.mean())
        self._weights = weights / weights.sum(1, keepdims=True)

    def encode(self, splats: Splats) -> Chunks:
        require_finite(position=splats.position)
        moves = (_centres(splats) - self._rest)[self._carriers]
        self._mesh.vertices = self._vertices + np.einsum("vk,vkc->vc", self._weights, moves)
        return [export_ply(self._mesh, vertex_normal=False)]


class _RebuiltMesh:
    """Splats that come and go cannot carry a mesh, so each frame gets its own."""

    file_size = 1_000_000  # a generous guess

    def __init__(self, space: Space) -> None:
        self._space = space

    def encode(self, splats: Splats) -> Chunks:
        require_finite(position=splats.position, log_scale=splats.log_scale)
        return [export_ply(find_hull(splats, self._space), vertex_normal=False)]


def proxy_writer(
    run: Run, parts: list[Part], splats: Splats, turn: np.ndarray, report: Reporter
) -> Writer:
    """`splats` are the run's at one moment, in the bake's axes, to which `turn` takes the run's."""
    frame = run.record.normalisation
    space = Space(turn @ frame.origin, CAMERA_DISTANCE * frame.scale)
    chosen = spread(range(len(run.frames)), _VIEWS)
    cameras = [run.frames[index].camera.turned(turn) for index in chosen]
    meshes: dict[str, tuple[Part, Encoder]] = {}
    for done, part in enumerate(parts):
        report(Progress("proxy", done, len(parts)))
        files = f"proxy/{part.name}_{NUMBER}.ply" if part.moves else f"proxy/{part.name}.ply"
        if part.has_lifespans:
            meshes[files] = part, _RebuiltMesh(space)
            continue
        own = splats[part.rows]
        views = cameras + (_cameras_around(own, cameras[0].near) if part.moves else [])
        mesh = find_surface(own, views, space, _MOVING_VOXELS if part.moves else _STATIC_VOXELS)
        if mesh is None:
            _log.warning("The %s layer shows no solid surface, so it gets no proxy", part.name)
        else:
            meshes[files] = part, _CarriedMesh(mesh, own)
    return FileWriter({"proxies": list(meshes)}, meshes, splats)
