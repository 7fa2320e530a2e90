"""One pass through the encoder, shared by a group of steps."""

from torch import Tensor

from geodgs.model.scene import SceneModel


class SharedFeatures:
    def __init__(self, model: SceneModel) -> None:
        self._model = model
        self._encoded: Tensor | None = None
        self._copy: Tensor | None = None  # gathers the group's gradients

    def get(self) -> Tensor | None:
        if self._copy is None and (encoded := self._model.encode()) is not None:
            self._encoded, self._copy = encoded, encoded.detach().requires_grad_()
        return self._copy

    def backpropagate(self) -> None:
        """Ends the group."""
        if self._encoded is not None and self._copy is not None:
            self._encoded.backward(self._copy.grad)
        self._encoded = self._copy = None
