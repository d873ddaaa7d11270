"""A node of a fleet that is lost in the midst of its bench. The node is made up."""

from types import SimpleNamespace

import pytest

from torchvet.bench.plan import Plan
from torchvet.fleet.bench import _NodeBench
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.runner.scheduler import NodeLost

CALLS = BenchRecord(
    backend="acme", workload="calls", size=1, mode="primitive", precision="float32", verdict="inconclusive"
)


@pytest.mark.parametrize(("done", "verdict"), [([], "failed"), ([CALLS], "inconclusive")], ids=["before", "after"])
def test_the_timed_calls_stand_if_the_node_is_lost_after_them(done, verdict):
    answers = [None, *done]

    def call(*_):
        if not answers:
            raise NodeLost("its process ended")
        return answers.pop(0)

    record = BackendRecord(backend="acme", available=True)
    node = SimpleNamespace(named=None, spec=None, record=record, place="node", node_id="1", call=call)
    plan = Plan.of(["calls", "mlp"])
    records = _NodeBench(node, {name: name for name in plan.workloads}, print).measure(plan.ladders({}), plan)
    assert [(one.workload, one.verdict) for one in records] == [("calls", verdict), ("mlp", "failed")]
