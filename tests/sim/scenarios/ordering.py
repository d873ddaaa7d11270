"""Streams, events and the host's timeline."""

import torch
from pytest import raises

sim = torch.sim


def read_after(wait: str) -> list[float]:
    """Overwrite zeros on a side stream, and read them on the default one."""
    x = torch.zeros(2, device="sim")
    sim.synchronize()
    side = sim.Stream()
    with sim.stream(side):
        x.fill_(1).add_(1)
    event = side.record_event()
    {
        "nothing": lambda: None,
        "wait_stream": lambda: sim.current_stream().wait_stream(side),
        "wait_event": lambda: sim.current_stream().wait_event(event),
        "event.wait": event.wait,
        "event.synchronize": event.synchronize,
        "stream.synchronize": side.synchronize,
        "synchronize": sim.synchronize,
    }[wait]()
    return x.tolist()


def check_a_read_sees_a_write_only_after_a_wait() -> None:
    assert read_after("nothing") == [0, 0]
    for wait in ("wait_stream", "wait_event", "event.wait", "event.synchronize", "stream.synchronize", "synchronize"):
        assert read_after(wait) == [2, 2], wait


def check_an_unawaited_result_is_garbage() -> None:
    with sim.stream(sim.Stream()):
        result = torch.arange(3.0, device="sim") * 2
    assert result.isnan().all()


def check_an_event_covers_only_earlier_work_and_waits_are_transitive() -> None:
    first, second = sim.Stream(), sim.Stream()
    with sim.stream(first):
        x = torch.ones(1, device="sim")
        event = first.record_event()
        x += 1
    second.wait_event(event)
    sim.current_stream().wait_stream(second)
    x.record_stream(second)
    assert x.item() == 1


def check_streams_may_write_different_parts_of_a_tensor() -> None:
    x = torch.zeros(2, 3, device="sim")
    sim.synchronize()
    for row in range(2):
        with sim.stream(sim.Stream()):
            x[row].add_(row + 1).mul_(2)
    sim.synchronize()
    assert x.tolist() == [[2] * 3, [4] * 3]


def check_a_download_arrives_with_the_synchronize() -> None:
    x = torch.ones(2, device="sim")
    fresh, buffer = x.to("cpu", non_blocking=True), torch.zeros(2).pin_memory()
    buffer.copy_(x, non_blocking=True)
    assert fresh.isnan().all() and buffer.tolist() == [0, 0]
    sim.synchronize()
    assert fresh.tolist() == buffer.tolist() == [1, 1]
    assert x.to("cpu", non_blocking=True).to("sim", non_blocking=True).tolist() == [1, 1]


def check_an_upload_may_outlive_its_source() -> None:
    source = torch.ones(2)
    uploaded = source.to("sim", non_blocking=True)
    source.zero_()
    assert uploaded.tolist() == [1, 1]


def check_queries_turn_true() -> None:
    stream = sim.current_stream()
    for _ in range(20):
        torch.ones(1, device="sim")
        event = stream.record_event()
        assert not event.query() and not stream.query()
        event.synchronize()
        assert event.query() and stream.query()
    late = torch.ones(1, device="sim").to("cpu", non_blocking=True)
    assert any(stream.query() for _ in range(100))
    assert late.item() == 1


def check_timing_needs_completed_events() -> None:
    start, end = sim.Event(enable_timing=True), sim.Event(enable_timing=True)
    start.record()
    torch.ones(1, device="sim")
    end.record()
    with raises(RuntimeError, match="completed"):
        start.elapsed_time(end)
    end.synchronize()
    assert start.elapsed_time(end) > 0


def check_a_stream_context_selects_and_restores() -> None:
    side = sim.Stream("sim:1")
    with sim.stream(side):
        assert (sim.current_device(), sim.current_stream()) == (1, side)
        assert sim.current_stream(0) == sim.default_stream(0)
        moved = (torch.ones(2, device="sim") * 3).to("sim:0")
    assert (sim.current_device(), sim.current_stream(1)) == (0, sim.default_stream(1))
    assert moved.tolist() == [3, 3]


def check_backward_follows_a_forward_pass_on_another_stream() -> None:
    with sim.stream(sim.Stream()):
        weight = torch.full((2,), 3.0, device="sim", requires_grad=True)
        loss = (weight * weight).sum()
    loss.backward()
    assert weight.grad.tolist() == [6, 6]
