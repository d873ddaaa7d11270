"""Collectives between two processes, through the adapter's process group."""

import os

import pytest
import torch
from torch import distributed

from torchvet.checks import level, may_refuse, requires
from torchvet.oracle.assertions import Oracle
from torchvet.testing.processes import WORLD, join
from torchvet.testing.samples import whole_numbers
from torchvet.testing.subcases import check_each
from torchvet.worker.link import leave_breadcrumb
from torchvet.worker.supervisor import Died

pytestmark = requires("process_group")


def reducing(op, combine, dtype=torch.float32):
    def collective(mine, every, rank):
        mine = mine.to(dtype)
        distributed.all_reduce(mine, op)
        return mine, combine(torch.stack(every), 0).to(dtype)

    return collective


def large_integers(mine, every, rank):
    mine = (every[rank].long() + 2**40).to(mine.device)
    distributed.all_reduce(mine)
    return mine, sum(every).long() + WORLD * 2**40


def part_of_a_buffer(mine, every, rank):
    distributed.all_reduce(mine[2:4])
    return mine, torch.cat([every[rank][:2], sum(every)[2:4], every[rank][4:]])


def between_queued_work(mine, every, rank):
    for _ in range(8):
        mine = mine + 1
    distributed.all_reduce(mine, async_op=True).wait()
    return mine * 2, (sum(every) + 8 * WORLD) * 2


def broadcast(mine, every, rank):
    distributed.broadcast(mine, src=1)
    return mine, every[1]


def all_gather(mine, every, rank):
    gathered = [torch.zeros_like(mine) for _ in every]
    distributed.all_gather(gathered, mine)
    return gathered, every


def all_gather_object(mine, every, rank):
    gathered = [None] * WORLD
    distributed.all_gather_object(gathered, every[rank].tolist())
    return [torch.tensor(values) for values in gathered], every


def all_gather_into_tensor(mine, every, rank):
    gathered = torch.zeros(WORLD * len(mine), mine.shape[1]).to(mine.device)
    distributed.all_gather_into_tensor(gathered, mine)
    return gathered, torch.cat(every)


def reduce_scatter(mine, every, rank):
    share = torch.zeros(len(mine) // WORLD, mine.shape[1]).to(mine.device)
    distributed.reduce_scatter_tensor(share, mine)
    return share, sum(every).chunk(WORLD)[rank]


def reduce(mine, every, rank):
    distributed.reduce(mine, dst=1)
    return mine if rank == 1 else sum(every), sum(every)  # the sender's copy is unspecified


def all_to_all(mine, every, rank):
    received = torch.zeros_like(mine)
    distributed.all_to_all_single(received, mine)
    return received, torch.cat([values.chunk(WORLD)[rank] for values in every])


def send_and_receive(mine, every, rank):
    (distributed.send if rank == 0 else distributed.recv)(mine, 1 - rank)
    return mine, every[0]


# What DDP needs, and every process group has.
CORE = {
    "sum": reducing(distributed.ReduceOp.SUM, torch.sum),
    "maximum": reducing(distributed.ReduceOp.MAX, torch.amax),
    "minimum": reducing(distributed.ReduceOp.MIN, torch.amin),
    "sum of int32": reducing(distributed.ReduceOp.SUM, torch.sum, torch.int32),
    **{one.__name__: one for one in (part_of_a_buffer, between_queued_work, broadcast, all_gather, all_gather_object)},
}
FURTHER = {
    one.__name__: one
    for one in (large_integers, all_gather_into_tensor, reduce_scatter, reduce, all_to_all, send_and_receive)
}


def run_collectives(backend, kind):
    rank, oracle, refusals = join(backend), Oracle(backend), []

    def check(collective):
        every = [whole_numbers(6, 1000) for _ in range(WORLD)]
        try:
            with may_refuse(collective.__name__):
                result, expected = collective(every[rank].clone().to(backend.device()), every, rank)
        except pytest.skip.Exception as refusal:
            assert kind == "further", str(refusal)
            refusals.append(refusal)  # a wrong answer from a later one counts for more
        else:
            oracle.assert_equal(result, expected)

    check_each(CORE if kind == "core" else FURTHER, check)
    distributed.barrier()
    if refusals:
        raise refusals[0]


def test_core_collectives_are_right(ranks):
    """All-reduce, broadcast and all-gather give each rank the right values, in order with the work around them."""
    ranks(run_collectives, "core")


@level("full")
def test_further_collectives_are_right(ranks):
    """Reduce, reduce-scatter, all-to-all, sending, gathering into one tensor, and sums of int64 are right."""
    ranks(run_collectives, "further")


def lose_a_rank(backend, seconds):
    rank, values = join(backend, seconds), torch.ones(8).to(backend.device())
    distributed.all_reduce(values)
    assert values.cpu().tolist() == [WORLD] * 8, "the sum was wrong while all ranks were alive"
    leave_breadcrumb("joined")
    distributed.barrier()
    if rank == 1:
        os._exit(1)
    try:
        distributed.all_reduce(values)
        return f"an all-reduce with a dead rank returned {values.cpu().tolist()}"
    except Exception:
        return None


def test_a_dead_rank_is_an_error_and_not_a_hang(ranks, allowance):
    """When one rank dies, the other's next collective raises, or ends its process, by the group's timeout."""
    with ranks.endings(lose_a_rank, allowance / 4) as endings:
        for ending in endings:
            # A watchdog that aborts the process is as good as an exception. So is an error from the barrier.
            has_crashed = isinstance(ending.answer, Died) and ending.answer.outcome == "crash"
            has_raised = not isinstance(ending.answer, Died) and "error" in ending.answer and ending.rank == 0
            if not (ending.breadcrumb == "joined" and (has_crashed or has_raised)):
                complaint = ending.result()
                assert complaint is None, complaint
