"""The subject's shape: a guess from its outline, and what its parallax adds to that."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.priors.depth import empty_map
from geodgs.priors.grids import Grid, inset, resized
from geodgs.priors.subject_points import Graph

_ROUNDNESS = 0.6  # a body's thickness over its width
_DEEPEST = 0.5  # of its size: how far its shape may be from the guess
_OWN_MOTION = 0.0014  # of a body's size, in a frame: how fast a part moves that counts half
_HALF_TRUSTED_TURN, _SLOW_TURN = np.radians([0.1, 0.4])  # in a frame
_SWEEP_GAIN = 3
_TURN_STIFFNESS, _NO_TURN = (300.0, 100.0), 0.02


def guessed_shape(camera: Camera, mask: np.ndarray, up: np.ndarray) -> Grid:
    """Log depth, less a constant, of an upright body that is rounded from its outline.

    Seen from high above, nothing says how a body leans.
    """
    grid, inside = empty_map(camera), inset(mask > 127)
    cells = resized(inside, grid.values.shape[::-1])
    reach = 2 * round(float(inside.max() / np.max(grid.step))) + 1
    radius = cv2.blur(cv2.dilate(cells, np.ones((reach, reach))), (reach, reach))
    height = cv2.GaussianBlur(np.sqrt(cells * np.maximum(2 * radius - cells, 0)), (0, 0), 0.7)
    pitch = float(camera.forward @ up)
    facing = camera.forward - np.clip(2.2 - 2 * abs(pitch), 0, 0.9) * pitch * up
    along = camera.rays(grid.centres()) @ (facing @ np.array(camera.camera_to_world)[:3, :3])
    relief = np.minimum(_ROUNDNESS * height / camera.fx, 0.3)
    return replace(grid, values=-relief - np.log(along.clip(min=0.2)))


@dataclass(frozen=True)
class Parallax:
    """For each link along a track, what its step from one frame to the next says."""

    correction: np.ndarray  # to the log depth
    weight: np.ndarray  # it grows with the angle by which the view of the body turns
    change: np.ndarray  # of the log depth on the way, less that of its whole body
    rigidity: np.ndarray  # from 0 to 1: whether it moves with its body


class Motion:
    """Each body as one that travels and turns about the upright. Its parts may do otherwise."""

    def __init__(self, graph: Graph, up: np.ndarray, flight: float) -> None:
        """`flight` is 1 for what is held up, like an arm, and so need not be upright."""
        self._graph, self._up, self._flight = graph, up, flight
        spreads = np.square(graph.bearings - graph.body_means(graph.bearings)).sum(1)
        self.sizes = 4 * np.sqrt(graph.body_means(spreads)) + 1e-3  # as angles
        self.deepest = (_DEEPEST + flight) * self.sizes

    def parallax(self, log_depths: np.ndarray) -> Parallax:
        graph, (first, second) = self._graph, self._graph.along.T
        points = graph.eyes + graph.rays * np.exp(log_depths)[:, None]
        start, end, sight = points[first], points[second], graph.bearings[second]
        distance = np.linalg.norm(end - graph.eyes[second], axis=1, keepdims=True)

        def across(vectors: np.ndarray) -> np.ndarray:
            return (vectors - sight * (vectors * sight).sum(1, keepdims=True)) / distance

        def apart(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return values - graph.body_means(values, weights, second)

        def fitted(turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Each point's step with its body, and by what angle its track goes elsewhere."""
            step = turn * arms + graph.body_means(end - start - turn * arms, rigidity, second)
            return step, apart(across(end - start - step), rigidity)

        rigidity, turn = np.ones(len(first)), np.zeros((len(first), 1))
        deeper = start - graph.eyes[first]
        sweep = np.linalg.norm(across(deeper), axis=1)
        arms = np.cross(self._up, apart(start, rigidity))
        rigidity = self._rigidity(fitted(turn)[1], sweep) + 1e-6
        turn = self._turns(fitted(turn)[1], apart(across(arms), rigidity), rigidity)
        step, misses = fitted(turn)
        slope = across(deeper + turn * np.cross(self._up, deeper))
        squares = np.square(slope).sum(1) + 1e-14
        change = ((step - (end - start)) * sight).sum(1) / distance[:, 0]
        change = apart(change + log_depths[second] - log_depths[first], rigidity)
        rigidity = self._rigidity(misses, sweep)
        weight = rigidity * squares / _HALF_TRUSTED_TURN**2
        return Parallax((misses * slope).sum(1) / squares, weight, change, rigidity)

    def _spread(
        self, values: np.ndarray, weights: np.ndarray, zero: float, stiffness: tuple[float, float]
    ) -> np.ndarray:
        """The links' values, averaged over the graph, and drawn to zero with that weight."""
        second = self._graph.along[:, 1]
        targets, trust = np.zeros((2, 2, len(self._graph)))
        targets[0, second], trust[0, second], trust[1] = values, weights, zero
        return self._graph.solve(targets, trust, stiffness)[second]

    def _rigidity(self, misses: np.ndarray, sweep: np.ndarray) -> np.ndarray:
        """Of each part over many frames: a leg is no more rigid for the moment that it is still.

        If the guess is poor and the view `sweep`s round fast, a miss is likely to be a wrong depth.
        """
        speeds = np.linalg.norm(misses, axis=1) / self.sizes[self._graph.along[:, 1]]
        speeds /= np.hypot(1, _SWEEP_GAIN * self._flight * sweep / _OWN_MOTION)
        usual = self._spread(speeds.clip(max=0.03), np.ones(len(speeds)), 1e-6, (0.5, 100))
        return 1 / (1 + (usual / _OWN_MOTION) ** 4)

    def _turns(self, misses: np.ndarray, slopes: np.ndarray, rigidity: np.ndarray) -> np.ndarray:
        """Radians in a frame, averaged over so long that the swing of limbs cancels."""
        squares = np.square(slopes).sum(1) + 1e-14
        weights = rigidity * squares / (0.05 * self.sizes[self._graph.along[:, 1]]) ** 2
        turns = self._spread((misses * slopes).sum(1) / squares, weights, _NO_TURN, _TURN_STIFFNESS)
        turns *= (1 - self._flight) * turns**2 / (turns**2 + _SLOW_TURN**2)  # most go straight
        return turns[:, None]
