"""Training in two processes, each with half of every batch, equals training in one."""

import pytest
import torch
from torch import distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from torchvet import to_device
from torchvet.calls.call import dtype_name
from torchvet.checks import level, may_refuse, requires, tick, unsupported
from torchvet.oracle.assertions import Oracle
from torchvet.testing.course import Course, sgd
from torchvet.testing.processes import WORLD, join

pytestmark = requires("process_group")


def assert_ranks_agree(oracle, model):
    mine = [parameter.detach().cpu() for parameter in model.parameters()]
    every = [None] * WORLD
    distributed.all_gather_object(every, mine)
    oracle.assert_equal(every[1], every[0], "rank 1's copy of the weights")


def train_with_ddp(backend):
    rank, device, oracle, course = join(backend), backend.device(), Oracle(backend), Course(steps=4)
    model = course.model()
    if rank:  # DDP must hand out the weights of rank 0
        torch.nn.init.zeros_(model[0].weight)
    # With small buckets, the sums of some gradients overlap the computing of others.
    replica = DistributedDataParallel(
        model.to(device), None if device.type == "cpu" else [device.index], bucket_cap_mb=0.002
    )
    optimizer = sgd(replica.parameters())
    batches = to_device(course.share(rank, WORLD), device)
    for first, second in zip(batches[::2], batches[1::2], strict=True):
        optimizer.zero_grad()
        with replica.no_sync():
            (functional.cross_entropy(replica(first[0]), first[1]) / 2).backward()
        (functional.cross_entropy(replica(second[0]), second[1]) / 2).backward()
        optimizer.step()
        tick()
    course.assert_learned(oracle, model.state_dict(), accumulation=2)
    assert_ranks_agree(oracle, model)


def test_ddp_equals_one_process(ranks):
    """Under DDP, with accumulation, ranks start from the same weights and take the steps of one process on the CPU."""
    ranks(train_with_ddp)


def train_sharded(backend, name):
    try:
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    except ImportError:
        pytest.skip("fully_shard needs torch 2.6")
    tick()
    rank, device, oracle, course = join(backend), backend.device(), Oracle(backend), Course()
    dtype, model, seen = getattr(torch, name), course.model().to(device), set()
    whole = course.model().state_dict()
    with may_refuse("FSDP"):
        mesh = distributed.device_mesh.init_device_mesh(device.type, (WORLD,))
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32))
    model[2].register_forward_hook(lambda _, inputs, output: seen.add((output.device, output.dtype)))
    optimizer = sgd(model.parameters())
    for inputs, labels in to_device(course.share(rank, WORLD), device):
        optimizer.zero_grad()
        functional.cross_entropy(model(inputs).float(), labels).backward()
        optimizer.step()
        tick()
    assert seen == {(device, dtype)}, f"a layer ran as {seen}, not in {name} on {device}"
    shards = {key: parameter.to_local().detach() for key, parameter in model.named_parameters()}
    for key, shard in shards.items():
        assert (shard.device, shard.dtype) == (device, torch.float32), f"{key} is {shard.dtype} on {shard.device}"
        assert len(shard) == len(whole[key]) // WORLD, f"{key} is not sharded: this rank has {len(shard)} rows"
    every = [None] * WORLD
    distributed.all_gather_object(every, {key: shard.cpu() for key, shard in shards.items()})
    course.assert_learned(oracle, {key: torch.cat([part[key] for part in every]) for key in shards}, rounded_to=dtype)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, *(pytest.param(one, marks=level("full")) for one in (torch.float16, torch.float32))]
)
def test_fsdp_equals_one_process(backend, device, ranks, dtype):
    """Under FSDP each rank holds half of each weight, layers run in the policy's dtype, and the steps are the CPU's."""
    if device.type != "cpu" and not (backend.streams() and backend.events()):
        unsupported("the backend has no streams or events, which FSDP needs")
    ranks(train_sharded, dtype_name(dtype))
