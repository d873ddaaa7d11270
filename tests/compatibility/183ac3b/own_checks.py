"""A user's checks, written for commit 183ac3b. They use each of its fixtures and markers."""

import pytest
import torch

from torchvet.checks import level, may_refuse, requires, tick, unsupported


def index_of(backend, offset):
    return backend.index + offset


@level("quick")
@pytest.mark.tensors
def test_oracle(oracle, backend, device, allowance, measured):
    pair = torch.randn(4, 4), torch.randn(4, 4)
    product = oracle.compare(torch.matmul, *pair, uses="matmul", depth=2, reference=torch.mm, synchronize=True)
    oracle.compare(torch.neg, pair[0], exact=True)
    oracle.compare(lambda x: x.half().float(), pair[0], reference=torch.clone, rounded_to=torch.float16)
    oracle.assert_close(product, pair[0] @ pair[1], "the product", uses="matmul", depth=1, rounded_to=None)
    oracle.assert_equal(pair[0].to(device), pair[0], what="the copy")
    tick()
    measured["facts"] = [oracle.precision.matmul, backend.name, allowance]


def test_wrong_answer(oracle):
    oracle.compare(torch.sin, torch.ones(3), reference=torch.cos)


@requires("autocast")
@pytest.mark.autocast
def test_autocast(oracle, autocast_dtype):
    assert oracle.compare(torch.mm, torch.eye(2), torch.eye(2), autocast=autocast_dtype).dtype == autocast_dtype


@pytest.mark.device
@pytest.mark.multidevice
@pytest.mark.distributed
def test_processes(fresh_process, ranks, other_device):
    assert (other_device.index, fresh_process(index_of, 5), ranks(index_of, 5)) == (1, 5, [5, 6])


@pytest.mark.streams
@pytest.mark.memory
@pytest.mark.leaks
@pytest.mark.dataloader
@pytest.mark.freezes
@pytest.mark.training
@pytest.mark.rng
def test_refused():
    with may_refuse("magic"):
        raise NotImplementedError("no kernel")


@pytest.mark.serialization
@pytest.mark.fallback
@pytest.mark.compile
@pytest.mark.operators
@pytest.mark.frameworks
def test_lacking(examiner, case):
    unsupported("there is none")
