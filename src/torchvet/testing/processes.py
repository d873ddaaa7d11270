"""Running a check's function in one new process, or in two that are joined by a process group over loopback."""

from __future__ import annotations

import os
import queue
import runpy
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import pytest
import torch

from torchvet.backend.contract import Backend
from torchvet.backend.registry import Spec
from torchvet.checks import Unsupported, unsupported
from torchvet.errors import BackendUnavailable, OwnFault, one_line
from torchvet.testing.blockers import is_own_fault, refusal_of
from torchvet.worker.limits import Limits
from torchvet.worker.link import Link, Message, tick
from torchvet.worker.supervisor import Child, Died
from torchvet.worker.worker import Worker

WORLD = 2
_LOOPBACK = "127.0.0.1"
_INTERFACE = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)


class FreshProcess:
    """For start-up, exit, and whatever may poison a device."""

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
        spec, request = Spec("cpu") if on_cpu else self._spec, {**place_of(function), "arguments": arguments}
        with Worker(spec, self._limits, f"{__name__}:call", **request, brief=True).start() as child:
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
    if "own_fault" in answer:
        raise OwnFault(f"{where}: {answer['own_fault']}")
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
        account = f"{one_line(error)}\n{traceback.format_exc()}"
        if is_own_fault(error):
            link.send({"own_fault": account})
        else:
            link.send({"unsupported": refusal} if (refusal := refusal_of(error)) else {"error": account})


class Ending(NamedTuple):
    rank: int
    # What the function gave, or how the process died.
    answer: Message | Died
    # The last that it left.
    breadcrumb: Any

    def result(self) -> Any:
        if isinstance(self.answer, Died):
            raise self.answer
        return result_of(self.answer, f"on rank {self.rank}")


class Ranks:
    """Each rank has a device of its own, the check's seed, and the variables that torchrun would set."""

    def __init__(self, backend: Backend, spec: Spec, limits: Limits) -> None:
        self._backend, self._spec, self._limits = backend, spec, limits

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Each rank's `function(backend, *arguments)`. The first rank to go wrong ends them all, and the check."""
        with self.endings(function, *arguments) as endings:
            results = {ending.rank: ending.result() for ending in endings}
        return [results[rank] for rank in range(WORLD)]

    @contextmanager
    def endings(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Iterator[Ending]]:
        """How each rank ends, as it does."""
        if not torch.distributed.is_available():
            unsupported("this build of torch has no torch.distributed")
        if self._backend.device().type != "cpu" and self._backend.device_count() < WORLD:
            pytest.skip("this machine has only one such device")
        with ExitStack() as stack:
            store = _store()
            request = {**place_of(function), "arguments": arguments, "port": store.port, "seed": torch.initial_seed()}
            children = self._start(request, stack)
            for child in children:
                child.send({})
            yield (
                Ending(rank, answer, children[rank].breadcrumb)
                for rank, answer in _side_by_side(lambda rank: children[rank].receive(), Died)
            )

    def _start(self, request: Message, stack: ExitStack) -> list[Child]:
        def start(rank: int) -> Child:
            spec = self._spec.at((self._backend.index + rank) % self._backend.device_count())
            worker = Worker(spec, self._limits, f"{__name__}:serve", **request, rank=rank, brief=True)
            child = stack.enter_context(worker.start())
            child.receive()
            return child

        started = dict(_side_by_side(start, Exception))
        for rank, child in started.items():
            if isinstance(child, BackendUnavailable):  # some runtimes admit one process, and ours has the device
                pytest.skip(f"rank {rank} cannot open its device beside this process: {child}")
            if isinstance(child, Exception):
                raise child
        return [started[rank] for rank in range(WORLD)]


def join(backend: Backend, seconds: float = 600) -> int:
    """In a rank: form the group, and return the rank."""
    torch.distributed.init_process_group(backend.process_group(), timeout=timedelta(seconds=seconds))
    tick()
    return int(torch.distributed.get_rank())


def indices(backend: Backend) -> list[int]:
    """In a rank: the index of each rank's device."""
    first = backend.index - int(os.environ["RANK"])
    return [(first + rank) % backend.device_count() for rank in range(WORLD)]


def serve(link: Link, backend: Backend, request: Message) -> None:
    rank = str(request["rank"])
    os.environ.update(RANK=rank, LOCAL_RANK=rank, GROUP_RANK="0", WORLD_SIZE=str(WORLD), LOCAL_WORLD_SIZE=str(WORLD))
    os.environ.update(MASTER_ADDR=_LOOPBACK, MASTER_PORT=str(request["port"]), USE_LIBUV="0")
    os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0")
    if _INTERFACE:
        os.environ.update(GLOO_SOCKET_IFNAME=_INTERFACE, NCCL_SOCKET_IFNAME=_INTERFACE)
    # After a timeout, NCCL's watchdog would sleep for a minute before it raises. Ascend's copy has its own name.
    os.environ.update(TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="250", TORCH_HCCL_WAIT_TIMEOUT_DUMP_MILSEC="250")
    torch.set_num_threads(1)
    backend.manual_seed(request["seed"])
    call(link, backend, request)
    link.receive()  # a rank that ended now might take its last message to the other with it


def _store() -> Any:
    """Where the ranks meet. Left to itself, torch would listen on every interface."""
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    if sys.platform == "win32":  # torch cannot take over a socket there
        listener.close()
    handed: dict[str, Any] = {} if sys.platform == "win32" else {"master_listen_fd": listener.detach()}
    distributed: Any = torch.distributed
    return distributed.TCPStore(_LOOPBACK, port, is_master=True, wait_for_workers=False, use_libuv=False, **handed)


def _side_by_side(work: Callable[[int], Any], expected: type[Exception]) -> Iterator[tuple[int, Any]]:
    """Each rank with what `work` gave or raised for it, the earliest first."""
    done: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

    def run(rank: int) -> None:
        try:
            done.put((rank, work(rank)))
        except Exception as error:
            done.put((rank, error))

    for rank in range(WORLD):
        threading.Thread(target=run, args=(rank,), daemon=True).start()
    for _ in range(WORLD):
        rank, outcome = done.get()
        if isinstance(outcome, Exception) and not isinstance(outcome, expected):
            raise outcome
        yield rank, outcome
