"""Replaying a few steps as one CUDA graph. Launched one by one, their kernels leave a card idle."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

type Results = Sequence[Tensor]  # the steps' losses first
_LOSS_TOLERANCE = 0.05
_CHANGE_TOLERANCE = 0.5  # atomic sums are in no fixed order, and Adam magnifies the rounding
_log = logging.getLogger(__name__)


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)) or is_dataclass(value):
        for part in vars(value).values() if is_dataclass(value) else value:
            yield from _tensors_in(part)


def _cloned(value: Any) -> Any:
    """Unlike `deepcopy`, gives a tensor that appears twice two copies."""
    if isinstance(value, Tensor):
        return value.clone()
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _cloned(part) for name, part in vars(value).items()})
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(map(_cloned, value))
    return value


def _record(job: Callable[[], Results]) -> tuple[Callable[[], None], Results]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        results = job()
    return graph.replay, results


@torch.no_grad()
def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    torch._foreach_copy_([*targets], [*sources])


@torch.no_grad()
def _changes(state: Sequence[Tensor], before: Sequence[Tensor]) -> Tensor:
    return torch.stack([(new - old).norm() for new, old in zip(state, before, strict=True)])


class StepGraph[Inputs]:
    """`job` may depend only on its inputs' tensors, on its key, and on tensors that stay in place.

    `state` gives those that it changes. Call `forget` whenever any of them is replaced.
    """

    def __init__(self, job: Callable[[Inputs], Results], state: Callable[[], list[Tensor]]) -> None:
        self._job, self._state, self.is_on = job, state, True
        self._key: Hashable = None
        self._is_proven = False
        self._recorded: tuple[Callable[[], None], Results] | None = None

    def forget(self) -> None:
        self._recorded = None

    def __call__(self, key: Hashable, inputs: Inputs) -> Results:
        """The results last until the next call."""
        given = [*_tensors_in(inputs)]
        if (key := (key, *(tensor.shape for tensor in given))) != self._key:
            # A plain run compiles the kernels and makes the optimiser's state.
            self._key, self._is_proven, self._recorded = key, False, None
            self._inputs = _cloned(inputs)
            self._slots = [*_tensors_in(self._inputs)]
            return self._job(inputs)
        return self._replay(given) if self._is_proven else self._prove(inputs, given)

    def _replay(self, given: list[Tensor]) -> Results:
        self._recorded = self._recorded or _record(lambda: self._job(self._inputs))
        _copy(self._slots, given)
        replay, results = self._recorded
        replay()
        return results

    def _prove(self, inputs: Inputs, given: list[Tensor]) -> Results:
        """Runs both ways from one state, with other inputs than those recorded. The plain wins."""
        state = self._state()
        before = [tensor.detach().clone() for tensor in state]
        results, wanted = self._job(inputs), _changes(state, before)
        after = [tensor.detach().clone() for tensor in state]
        _copy(state, before)
        try:
            losses, found = self._replay(given)[0], _changes(state, before)
            agrees = torch.allclose(losses, results[0], _LOSS_TOLERANCE) and bool(
                ((found - wanted).abs() <= _CHANGE_TOLERANCE * found.maximum(wanted) + 1e-9).all()
            )
            problem = "" if agrees else "it differs from the plain steps"
        except torch.OutOfMemoryError:
            problem = "there is too little memory"
        except RuntimeError as error:
            problem = str(error).partition("\n")[0]
        _copy(state, after)
        self._is_proven = self.is_on = not problem
        if problem:
            self._recorded = None
            for tensor in state:
                tensor.grad = None
            _log.warning("training goes on more slowly, without a CUDA graph: %s", problem)
        return results
