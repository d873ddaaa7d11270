"""Running a check's function in a new process: for start-up, exit, and whatever may poison a device."""

from __future__ import annotations

import runpy
import traceback
from collections.abc import Callable
from typing import Any

import pytest

from torchvet.checks import Unsupported
from torchvet.contract.backend import Backend
from torchvet.contract.registry import Spec
from torchvet.errors import is_refusal, one_line
from torchvet.hosting.host import Host
from torchvet.probes.blockers import obstacle
from torchvet.supervisor.limits import Limits
from torchvet.supervisor.link import Link, Message


class FreshProcess:
    def __init__(self, spec: Spec, limits: Limits) -> None:
        self._spec = spec
        self._limits = limits

    def __call__(
        self, function: Callable[..., Any], *arguments: Any, on_cpu: bool = False, until_exit: bool = False
    ) -> Any:
        """Return `function(backend, *arguments)`, a top-level function whose arguments and result fit JSON.

        With `on_cpu` the process lacks the backend under test. With `until_exit` it must also end by itself.
        If it crashes or hangs, so does the check.
        """
        host = Host(Spec("cpu") if on_cpu else self._spec, self._limits)
        with host.start(f"{__name__}:call", **place_of(function), arguments=arguments, brief=True) as child:
            child.receive()
            child.send({})  # start-up is over, and the ordinary allowance begins
            answer = child.receive()
            if until_exit:
                child.await_exit()
        return result_of(answer, "in a fresh process")


def place_of(function: Callable[..., Any]) -> Message:
    return {"file": function.__code__.co_filename, "function": function.__name__}


def result_of(answer: Message, where: str) -> Any:
    if "unsupported" in answer:
        raise Unsupported(answer["unsupported"])
    if "skip" in answer:
        pytest.skip(answer["skip"])
    if "error" in answer:
        raise AssertionError(f"{where}: {answer['error']}")
    return answer["result"]


def call(link: Link, backend: Backend, request: Message) -> None:
    function = runpy.run_path(request["file"])[request["function"]]
    link.send({})
    link.receive()
    try:
        link.send({"result": function(backend, *request["arguments"])})
    except pytest.skip.Exception as reason:
        link.send({"unsupported" if isinstance(reason, Unsupported) else "skip": str(reason)})
    except (Exception, pytest.fail.Exception) as error:
        # Whether a broken prerequisite is to blame is decided in the worker, which knows the check.
        refusal = is_refusal(error) and obstacle(error)
        link.send({"unsupported": refusal} if refusal else {"error": f"{one_line(error)}\n{traceback.format_exc()}"})
