"""`--fill-memory`, and the guards that keep checks of running out from filling the host."""

import pytest
from support import needs_sim

FILL = "memory::test_a_full_device_raises_and_keeps_its_tensors"
CHECKS = """
import pytest

def test_first():
    assert 1 == 2

@pytest.mark.fills_memory
def test_fills(measured):
    assert 2 == 3
"""


def check(project, *arguments, **options):
    return project.torchvet("check", "--out=out.jsonl", *arguments, **options)


def test_without_the_option_a_check_that_fills_is_skipped_even_when_named(project):
    run = check(project, "--backend=cpu", f"{project.write('test_own.py', CHECKS)}::test_fills")
    assert run.outcomes == {"test_fills": "skip"}
    assert "--fill-memory" in run.checks["test_fills"]["message"]


def test_the_option_is_recorded_resumed_and_in_the_rerun_command(project):
    first = check(project, "--backend=cpu", project.write("test_own.py", CHECKS), "--fill-memory", "-x")
    assert first.outcomes == {"test_first": "fail", "test_fills": "notrun"}
    assert first.records("run")[0]["options"]["fill_memory"] is True
    resumed = check(project, "--resume")
    assert resumed.outcomes == {"test_first": "fail", "test_fills": "fail"}
    assert "Rerun:    torchvet check --backend cpu --fill-memory test_own.py::test_fills" in resumed.output


@needs_sim
@pytest.mark.parametrize(("profile", "outcome"), [("exact", "skip"), ("dml", "pass")])
def test_only_a_device_with_memory_of_its_own_is_filled(project, profile, outcome):
    run = project.vet("sim", FILL, "--vet-fill-memory", env={"TORCHVET_SIM_PROFILE": profile})
    [record] = run.checks.values()
    assert record["outcome"] == outcome, run.output
    assert (record["measured"].get("filled bytes", 0) > 0.9 * 2**30) == (outcome == "pass")


@needs_sim
@pytest.mark.parametrize(
    ("kind", "reason"),
    [(None, "takes its memory from the host"), ("discrete", "--max-memory")],
)
def test_filling_stops_when_it_takes_the_hosts_memory(project, kind, reason):
    # The host's figure is made up from the worker's own, so that other programs do not move it.
    adapter = project.adapter(
        f"""
        name, device_type, module = "acme", "sim", torchvet.Backend.module

        def device_kind(self, index): return {kind!r}

        def load(self):
            import psutil, types
            from torchvet import sim
            sim.load()
            psutil.virtual_memory = lambda: types.SimpleNamespace(available=2**36 - psutil.Process().memory_info().rss)
        """
    )
    cap = "1400MB" if kind else "4GB"
    [record] = check(project, f"--backend={adapter}", FILL, "--fill-memory", f"--max-memory={cap}").checks.values()
    assert (record["outcome"], reason in record["message"]) == ("skip", True), record["message"]


def test_a_backend_that_gathers_an_impossible_request_is_stopped_early(project):
    adapter = project.adapter(
        """
        def load(self):
            import torch
            empty = torch.empty

            def piece_by_piece(*size, **options):
                pieces = [torch.ones(2**24) for _ in range(48)] if size[:1] == (2**24,) else []
                return empty(*size, **options)

            torch.empty = piece_by_piece
        """
    )
    name = "memory::test_an_impossible_request_raises_and_does_no_harm[factory]"
    [record] = check(project, f"--backend={adapter}", name, "--max-memory=8GB").checks.values()
    assert record["outcome"] == "crash"
    assert "An impossible request has taken over 2048 MiB." in record["message"]
