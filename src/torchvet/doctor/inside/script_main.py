"""In the worker: running a script and examining it."""

from __future__ import annotations

import math
import os
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from torchvet.backend.contract import Backend
from torchvet.backend.modes import suspended
from torchvet.backend.patches import Patches
from torchvet.backend.registry import Spec
from torchvet.calls.call import CPU
from torchvet.calls.script import ScriptWriter
from torchvet.calls.sources import is_users
from torchvet.doctor.blackbox import Blackbox
from torchvet.doctor.inside.growth import WINDOWS, name_of
from torchvet.doctor.inside.overlay import Overlay
from torchvet.doctor.inside.script_phase import ScriptPhase, variables
from torchvet.doctor.inside.script_steps import BETWEEN, FORWARD, StepFinder
from torchvet.doctor.inside.sites import Sites, quoted
from torchvet.doctor.inside.tracer import JobTracer, OperatorNotes, Rescue, scripts
from torchvet.doctor.inside.whole_calls import WholeCalls
from torchvet.doctor.job_process import error_message
from torchvet.errors import TorchvetError
from torchvet.extras import keep_frameworks_off_the_device
from torchvet.launcher.redirection import redirect
from torchvet.launcher.script import Script
from torchvet.worker.link import Link, Message, tick
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.step import BACKWARD

# Fallbacks are watched for this many steps of each phase. Their notices take memory, and would look like a leak.
_WATCHED_STEPS = 2
_MOST_MODELS = 50
# Times `--steps`, for which steps without gradients go on while training is still to come.
_LONGEST_WAIT = 200


def serve(link: Link, backend: Backend, request: Message) -> None:
    link.send({"serving": True})
    start = link.receive() or {}
    _ScriptRun(link, backend, request | start["fields"]["order"]).run()


class _ScriptRun:
    """It replies twice: when the script has taken its first steps, and at the end. It never returns."""

    def __init__(self, link: Link, backend: Backend, request: Message) -> None:
        self._link, self._backend, self._request = link, backend, request
        self._blackbox, self._pid = Blackbox(Path(request["blackbox"])), os.getpid()
        self._overlay, self._sites = Overlay(link.scratch), Sites()
        self._tracer = JobTracer(backend, self._sites, lambda one: name_of(one, variables()), self._announce)
        self._tracer.on_finding = lambda: link.send({"comparison": self._tracer.comparison()})
        self._finder = StepFinder(self, request["steps"] + _WATCHED_STEPS if request["cuts_epochs"] else math.inf)
        self._whole_calls = WholeCalls(backend, self._sites, self._tracer)
        judges: list[Any] = [self._tracer, Rescue(self._tracer), self._whole_calls]
        self._modes = [OperatorNotes(CPU, self._blackbox)] if backend.device() == CPU else judges
        # By whether they are of training.
        self._phases: dict[bool, ScriptPhase] = {}
        self._last_phase: bool | None = None
        self._activity, self._is_starting, self._models = BETWEEN, True, 0
        self._start: dict[str, tuple[float, float]] = {}
        self._mark = time.monotonic()
        self._loaders: dict[int, Message] = {}
        self._watch, self._watches = ExitStack(), list[list[str]]()
        self._unjudged_seconds, self._step_began = 0.0, 0.0
        self._is_finite = True

    def run(self) -> NoReturn:
        keep_frameworks_off_the_device()
        patches = Patches()
        for mode in self._modes:
            patches.enter_everywhere(mode, in_backward=False)
        for name in ("spawn", "start_processes"):
            patches.set(torch.multiprocessing, name, _refuse_processes)
        self._redirection = redirect(patches, self._backend, lambda _: None)
        self._finder.install(patches)
        self._overlay.install(patches)
        try:
            Script.parse(self._request["name"]).run()
        except SystemExit as exit_:
            if exit_.code:  # its own words are in the output, which the parent has of a process that ends
                self._link.send({"exit_status": exit_.code if isinstance(exit_.code, int) else 1})
                raise
        except Exception as error:
            own = [one for one in traceback.extract_tb(error.__traceback__) if is_users(one.filename)]
            line = f" (at {quoted(own[-1].filename, own[-1].lineno or 0)})" if own else ""
            self._reply({"error": error_message(error) | {"line": line}})
        self._finish(was_stopped=False)

    def on_activity(self, activity: str) -> None:
        self._activity = activity
        self._blackbox.note_activity(activity)

    def on_model(self, model: nn.Module) -> None:
        if not self._watches:
            self._note_start("import", time.monotonic())
            self._watch_fallbacks()
        if not self._sites.knows(model) and self._models < _MOST_MODELS:
            self._models += 1
            named = (name for name, value in variables() if value is model and not name.startswith("self"))
            self._sites.add(model, next(named, type(model).__name__))

    def on_batch(self, batch: Any, loader: Any, began: float) -> None:
        self._note_start("import", began)
        self._note_start("first batch", time.monotonic())
        if id(loader._dataset) not in self._loaders:
            self._loaders[id(loader._dataset)] = {
                "data": type(loader._dataset).__name__,
                "bytes": sum(one.numel() * one.element_size() for one in tensors_in(batch)),
                "workers": loader._num_workers,
                "prefetch": getattr(loader, "_prefetch_factor", 0) or 0,
            }

    def on_cut(self) -> None:
        self._link.send({"was_cut": True})

    def on_loss(self, loss: Any) -> None:
        with suspended(self._modes):
            losses = [one for one in tree_leaves(loss) if isinstance(one, Tensor)]
            self._is_finite = all(bool(one.detach().cpu().isfinite().all()) for one in losses)

    def on_step(self, *, training: bool) -> None:
        with suspended(self._modes):
            self._note_start("first step", time.monotonic())
            self._unjudged_seconds += 0 if self._tracer.judges_every_call else time.monotonic() - self._step_began
            phase = self._phases.get(training) or ScriptPhase(self._backend, self._request["steps"])
            self._phases[training], continues = phase, self._last_phase == training
            if not phase.steps and len(self._phases) > 1:
                self._watch_fallbacks()
            elif phase.steps == _WATCHED_STEPS - 1:
                self._watch.close()
                self._tracer.judges_every_call = False
                self._end_the_start()
            self._backend.end_step()
            phase.step(continues=continues)
            phase.not_finite += [phase.steps] * (training and not self._is_finite)
            self._sites.forget_nodes()
            if self._has_seen_enough(training, continues):
                self._finish(was_stopped=True)
            self._last_phase, self._step_began = training, time.monotonic()
            tick()

    def _has_seen_enough(self, training: bool, continues: bool) -> bool:
        """Training goes on until validation has come and gone, or is unlikely to come."""
        phase = self._phases[training]
        has_validated = training and not continues and False in self._phases
        most = self._request["steps"] * (_LONGEST_WAIT if not training and self._awaits_training else WINDOWS)
        return phase.steps >= most or (has_validated and phase.is_settled)

    @property
    def _awaits_training(self) -> bool:
        """An agent may play thousands of steps before it learns."""
        return self._finder.has_an_optimizer and not (True in self._phases and self._phases[True].is_settled)

    def _announce(self, operator: str) -> str:
        if os.getpid() == self._pid:
            self._blackbox.note_operator(operator)
        return self._activity

    def _note_start(self, part: str, end: float) -> None:
        if part not in self._start and "first step" not in self._start:
            self._start[part], self._mark = (self._mark, end), end
            self._link.send({"start": self._start})

    def _watch_fallbacks(self) -> None:
        self._watch.close()
        watch = self._backend.fallback_watch()
        self._watches.append(self._watch.enter_context(watch()) if watch else [])

    def _end_the_start(self) -> None:
        if self._is_starting:
            self._is_starting = False
            self._link.send({"reply": {"done": {}}})
            self._link.receive()

    def _finish(self, *, was_stopped: bool) -> NoReturn:
        with suspended([*self._modes, self._redirection]), torch.inference_mode(False), torch.enable_grad():
            self._finder.is_on = False
            for kind in filter(torch.amp.is_autocast_available, ("cpu", self._backend.device().type)):
                torch.set_autocast_enabled(kind, False)  # the script may be stopped inside a region
            self._watch.close()
            self._end_the_start()
            self._link.send({"comparison": self._tracer.comparison(), "seen": self._seen(was_stopped)})
            for call, wrong, site in self._whole_calls.wrong():
                is_a_gradient = "gradient" in wrong.subject
                self._tracer.note_wrong(call, wrong, site, BACKWARD if is_a_gradient else FORWARD)
                writer = ScriptWriter(self._backend, Spec(**self._request["spec"]))
                self._link.send({"scripts": {call.operator: writer.write(call, wrong)}})
            self._link.send({"is_compared": True})
            for operator, (call, _) in self._tracer.found.items():
                for script in scripts(self._backend, Spec(**self._request["spec"]), call):
                    self._link.send({"scripts": {operator: script}})
        self._reply({"done": {}})

    def _seen(self, was_stopped: bool) -> Message:
        names = {True: "training", False: "validation" if True in self._phases else "inference"}
        steps, tracer = sum(one.steps for one in self._phases.values()) or 1, self._tracer
        fallen = {name: name.partition(".")[0] for watch in self._watches for name in watch}
        costs = {
            name: (round(tracer.calls[one] / steps), tracer.seconds.get(one, 0) / steps) for name, one in fallen.items()
        }
        has_signal = self._backend.fallback_watch() is not None
        return {
            "phases": {names[training]: phase.growth() for training, phase in self._phases.items()},
            "steps": {names[training]: phase.steps for training, phase in self._phases.items()},
            "fallbacks": {"has_signal": has_signal, "costs": costs, "seconds": self._unjudged_seconds / steps},
            "loaders": list(self._loaders.values()),
            "written": self._overlay.files,
            "has_used_the_device": self._redirection.has_used_the_device,
            "was_stopped": was_stopped,
            "lacks_training": was_stopped and self._finder.has_an_optimizer and True not in self._phases,
        }

    def _reply(self, reply: Message) -> NoReturn:
        """Nothing more of the script runs, not even a `finally` that would save its state."""
        self._link.send({"reply": reply})
        self._link.receive()
        sys.stderr.flush()
        os._exit(0)


def _refuse_processes(*_: Any, **__: Any) -> NoReturn:
    raise TorchvetError("the doctor examines one process: call the function of one rank directly, without spawn")
