"""A process group for the device. gloo refuses its tensors, so it carries host copies of them.

Each call blocks, and is ordered on the caller's current stream.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from torchvet.sim.internals import DEVICE_TYPE

NAME = "simccl"
_c10d: Any = torch._C._distributed_c10d


def register() -> str:
    if NAME not in distributed.Backend.backend_list:
        distributed.Backend.register_backend(NAME, Group, devices=[DEVICE_TYPE, "cpu"])
    return NAME


def fetch(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def deliver(target: Tensor, values: Tensor) -> None:
    target.data.copy_(values)  # as with a native collective, autograd does not see the write


def finish(work: Any) -> None:
    work.wait()


class Group(_c10d.ProcessGroup):  # type: ignore[misc]
    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._gloo = _c10d.ProcessGroupGloo(store, rank, size, timeout)
        for device in (DEVICE_TYPE, "cpu"):  # torch looks a device's backend up, if only to ask what it supports
            self._register_backend(torch.device(device), _c10d.ProcessGroup.BackendType.CUSTOM, self._gloo)

    def getBackendName(self) -> str:
        return NAME

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> Any:
        return self._carry(tensors, tensors, lambda _, sent: self._gloo.allreduce(sent, *_given(opts)))

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> Any:
        return self._carry(tensors, tensors, lambda _, sent: self._gloo.broadcast(sent, *_given(opts)))

    def reduce(self, tensors: list[Tensor], opts: Any = None) -> Any:
        return self._carry(tensors, tensors, lambda _, sent: self._gloo.reduce(sent, *_given(opts)))

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Any:
        return self._carry(outputs[0], inputs, lambda received, sent: self._gloo.allgather([received], sent))

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        return self.allgather([list(output.view(self.size(), *tensor.shape))], [tensor])

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        whole, options = tensor.clone(), _c10d.AllreduceOptions()
        if opts is not None:
            options.reduceOp = opts.reduceOp
        self.allreduce([whole], options)
        deliver(output, whole.view(self.size(), *output.shape)[self.rank()])
        return done([output])

    def all_to_all_single(self, output: Tensor, tensor: Tensor, taken: list[int], given: list[int], opts: Any) -> Any:
        return self._carry([output], [tensor], lambda got, sent: self._gloo.alltoall_base(*got, *sent, taken, given))

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Any:
        return self._carry([], tensors, lambda _, sent: self._gloo.send(sent, peer, tag))

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> Any:
        return self._carry(tensors, [], lambda received, _: self._gloo.recv(received, peer, tag))

    def barrier(self, opts: Any = None) -> Any:
        return self._carry([], [], lambda *_: self._gloo.barrier())

    def _carry(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], start: Callable[..., Any]) -> Any:
        sent = [fetch(tensor) for tensor in inputs]
        received = sent if outputs is inputs else [torch.zeros(one.shape, dtype=one.dtype) for one in outputs]
        finish(start(received, sent))
        for target, values in zip(outputs, received, strict=True):
            deliver(target, values)
        return done(list(outputs))


def _given(options: Any) -> list[Any]:
    return [] if options is None else [options]


def done(result: list[Tensor]) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return _c10d._create_work_from_future(future)
