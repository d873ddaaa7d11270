"""Computing on the CPU, safe from what the backend has done to this process.

Where plain torch still works here, it is used with the backend's modes switched off. Otherwise the work goes to a
clean process, which is started once.
"""

from __future__ import annotations

import base64
import io
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import cloudpickle
import torch

from torchvet.backend.contract import Backend
from torchvet.backend.modes import without_backend_modes
from torchvet.backend.registry import Spec
from torchvet.errors import OwnFault, one_line
from torchvet.worker import worker_main
from torchvet.worker.limits import Limits
from torchvet.worker.link import Link, Message
from torchvet.worker.supervisor import Child, Died
from torchvet.worker.worker import Worker, explain

_Result = TypeVar("_Result")
_clean_process: Child | None = None


def on_cpu(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Return `function(*arguments)`, which must use only the CPU. Changes to the arguments may be lost."""
    with without_backend_modes():
        if worker_main.cpu_works():
            return function(*arguments)
        result: _Result = _in_the_clean_process(function, arguments)
        return result


def _in_the_clean_process(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    global _clean_process
    _send_check_files_by_value(len(sys.modules))
    state = torch.get_rng_state(), torch.get_default_dtype(), torch.is_grad_enabled()
    order = {"work": _packed((function, arguments, state))}
    limits = worker_main.allowed or Limits.of()
    _clean_process = _clean_process or Worker(Spec("cpu"), limits, f"{__name__}:serve").start()
    _clean_process.send(order, cold=True)  # any order may be the first to import a large package
    try:
        answer = _clean_process.receive()
    except Died as death:
        _clean_process = None
        raise OwnFault(f"the CPU reference died: {explain(death)}") from death
    if "error" in answer:
        raise (NotImplementedError if answer["lacks_kernel"] else RuntimeError)(answer["error"])
    result, rng_state = _unpacked(answer["result"])
    torch.set_rng_state(rng_state)
    return result


def serve(link: Link, backend: Backend, request: Message) -> None:
    """The clean process."""
    while order := link.receive():
        try:
            function, arguments, (rng_state, dtype, has_gradients) = _unpacked(order["work"])
            torch.set_rng_state(rng_state)
            torch.set_default_dtype(dtype)
            with torch.set_grad_enabled(has_gradients):
                link.send({"result": _packed((function(*arguments), torch.get_rng_state()))})
        except Exception as error:
            message = str(error) if isinstance(error, RuntimeError) else one_line(error)
            link.send({"error": message, "lacks_kernel": isinstance(error, NotImplementedError)})


@cache
def _send_check_files_by_value(module_count: int) -> None:
    """pytest loads them by path, so another process cannot import them. It runs again when a module is added."""
    for module in list(sys.modules.values()):
        if "@pytest_ar" in getattr(module, "__dict__", ()):
            cloudpickle.register_pickle_by_value(module)


def _packed(value: Any) -> str:
    file = io.BytesIO()
    torch.save(value, file, pickle_module=cloudpickle)  # unlike a plain pickle, it keeps views of one storage together
    return base64.b64encode(file.getvalue()).decode()


def _unpacked(text: str) -> Any:
    return torch.load(io.BytesIO(base64.b64decode(text)), weights_only=False)
