"""Finding the steps of a script, which says nothing about them."""

from __future__ import annotations

import os
import sys
import time
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter

from torchvet.backend.patches import Patches
from torchvet.calls.sources import is_internal
from torchvet.workloads.step import BACKWARD, UPDATE

FORWARD, BETWEEN, LOADING = "the forward pass", "the script's own code", "waiting for a DataLoader"


class Observer(Protocol):
    def on_activity(self, activity: str) -> None: ...
    def on_model(self, model: nn.Module) -> None: ...
    def on_batch(self, batch: Any, loader: Any, began: float) -> None: ...
    def on_cut(self) -> None: ...
    def on_loss(self, loss: Any) -> None: ...
    def on_step(self, *, training: bool) -> None: ...


class StepFinder:
    """A step is over when a backward pass, or a model without gradients, comes from the same place again.

    So the two backward passes of a GAN are one step, and a frozen teacher inside a training step is no validation.
    """

    def __init__(self, observer: Observer, longest_epoch: float) -> None:
        self._observer, self._longest_epoch, self._pid = observer, longest_epoch, os.getpid()
        self._activity, self._depth, self.is_on = BETWEEN, 0, True
        self.has_an_optimizer = False
        # Where the step under way has been, for training and without gradients.
        self._places: dict[bool, set[Hashable]] = {True: set(), False: set()}

    def install(self, patches: Patches) -> None:
        patches.wrap(torch.autograd, "backward", self._backward)
        patches.wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)
        patches.wrap(_BaseDataLoaderIter, "__next__", self._next_batch)
        patches.enter_context(register_module_forward_pre_hook(self._enter_module))
        patches.enter_context(register_module_forward_hook(self._leave_module, always_call=True))
        patches.enter_context(register_optimizer_step_pre_hook(lambda *_: self._begin(UPDATE)))
        patches.enter_context(register_optimizer_step_post_hook(lambda *_: self._begin(BETWEEN)))

    @property
    def _is_outermost(self) -> bool:
        is_inside = self._depth or self._activity in (BACKWARD, LOADING)
        return self.is_on and not is_inside and os.getpid() == self._pid

    def _begin(self, activity: str) -> None:
        self._activity = activity
        self._observer.on_activity(activity)

    @contextmanager
    def _during(self, activity: str) -> Iterator[None]:
        before = self._activity
        self._begin(activity)
        yield  # after an error the activity stays, for the finding
        self._begin(before)

    def _comes_again(self, *, training: bool) -> bool:
        place = tuple((frame.f_code, line) for frame, line in outer_frames())
        is_again = place in self._places[training]
        self._places[training] = {place} if is_again else {*self._places[training], place}
        return is_again

    def _make_optimizer(self, init: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self.has_an_optimizer = True
        init(*args, **kwargs)

    def _backward(self, backward: Callable[..., None], loss: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_outermost:
            backward(loss, *args, **kwargs)
            return
        is_the_first = not self._places[True]
        is_a_step = self._comes_again(training=True) or is_the_first
        self._places[False].clear()
        self._observer.on_loss(loss)
        with self._during(BACKWARD):
            backward(loss, *args, **kwargs)
        if is_a_step:
            self._observer.on_step(training=True)

    def _enter_module(self, module: nn.Module, args: Any) -> None:
        if self._is_outermost:
            self._observer.on_model(module)
            # Some scripts validate with gradients switched on.
            if not (torch.is_grad_enabled() and module.training) and self._comes_again(training=False):
                self._observer.on_step(training=False)
            self._begin(FORWARD)
        self._depth += 1

    def _leave_module(self, module: nn.Module, args: Any, output: Any) -> None:
        self._depth -= 1
        if self._is_outermost and not sys.exc_info()[0]:
            self._begin(BETWEEN)

    def _next_batch(self, next_batch: Callable[..., Any], loader: Any) -> Any:
        """An epoch is cut short, so that the script gets to its validation."""
        if not self._is_outermost:
            return next_batch(loader)
        if loader._num_yielded >= self._longest_epoch:
            self._observer.on_cut()
            raise StopIteration
        began, before = time.monotonic(), self._activity
        try:
            with self._during(LOADING):
                batch = next_batch(loader)
        except StopIteration:
            self._begin(before)
            raise
        self._observer.on_batch(batch, loader, began)
        return batch


def outer_frames() -> Iterator[tuple[FrameType, int]]:
    """From the innermost, without those of torch and torchvet."""
    return (one for one in traceback.walk_stack(sys._getframe()) if not is_internal(one[0].f_code.co_filename))
