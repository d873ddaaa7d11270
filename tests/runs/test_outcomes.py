"""What a check's behaviour is called, and what that does to the exit status."""

import json

import pytest
from support import CORE_CHECK

CHECKS = """
import pytest, torch
from torchvet.checks import may_refuse, requires

def refuse():
    raise NotImplementedError("not on this device")

def test_pass(oracle): oracle.compare(torch.neg, torch.ones(2))
def test_wrong(oracle): oracle.assert_equal(torch.ones(2), torch.zeros(2))
def test_core_refusal(): refuse()
def test_skip(other_device): pass
def test_calls_sys_exit(): raise SystemExit(0)
def test_unknown_fixture(no_such_thing): pass

def test_optional_refusal():
    with may_refuse("it"): refuse()

def test_error_that_is_no_refusal():
    with may_refuse("it"): raise RuntimeError("illegal memory access")

def test_internal_assert():
    with may_refuse("it"): raise RuntimeError("INTERNAL ASSERT FAILED: unsupported layout")

@requires("streams")
def test_absent_capability(): refuse()

@requires("cache_release")
def test_claimed_and_broken(backend): backend.cache_release()()

@requires("rng_state")
def test_claim_that_raises(): pass

@requires("stream")
def test_misspelt_requirement(): pass

@pytest.mark.parametrize("dtype", [torch.bfloat16])
def test_fatal_dtype(dtype): __import__("os").abort()

def test_broken_reference(oracle):
    calls = []
    oracle.compare(lambda x: x / (1 / (2 - len(calls.append(1) or calls))), torch.ones(1))

@pytest.fixture
def broken_teardown():
    yield
    raise RuntimeError("teardown")

def test_broken_teardown(broken_teardown): pass

def test_hostile_text():
    raise RuntimeError("\\x1b[2J<b>bold</b> [red]x \\udc80")

def divide(backend, number):
    return [backend.name, 1 / number]

def test_fresh_process(fresh_process): assert fresh_process(divide, 4, until_exit=True) == ["acme", 0.25]
def test_error_in_fresh_process(fresh_process): fresh_process(divide, 0)
"""
MEMBERS = """
def absent_dtypes(self): return {"bfloat16"}
def cache_release(self): return lambda: (_ for _ in ()).throw(RuntimeError("driver error"))
def rng_state(self): raise AttributeError("get_rng_state")
def device_name(self, index): return "Acme \\x1b[31m[bold]9000\\0"
"""
EXPECTED = {
    "test_pass": "pass",
    "test_wrong": "fail",
    "test_core_refusal": "unsupported",
    "test_skip": "skip",
    "test_calls_sys_exit": "fail",
    "test_unknown_fixture": "error",
    "test_optional_refusal": "unsupported",
    "test_error_that_is_no_refusal": "fail",
    "test_internal_assert": "fail",
    "test_absent_capability": "unsupported",
    "test_claimed_and_broken": "fail",
    "test_claim_that_raises": "fail",
    "test_misspelt_requirement": "error",
    "test_fatal_dtype[bfloat16]": "unsupported",
    "test_broken_reference": "error",
    "test_broken_teardown": "fail",
    "test_hostile_text": "fail",
    "test_fresh_process": "pass",
    "test_error_in_fresh_process": "fail",
}


@pytest.fixture(scope="module")
def mixed_run(shared_project):
    return shared_project.vet(shared_project.adapter(MEMBERS), shared_project.write("test_mixed.py", CHECKS))


def test_each_behaviour_has_its_outcome(mixed_run):
    assert mixed_run.outcomes == EXPECTED


def test_junit_passes_only_what_passed(mixed_run):
    marks = {"pass": "passed", "unsupported": "skipped", "skip": "skipped", "fail": "failure", "error": "failure"}
    assert mixed_run.junit == {name: marks[outcome] for name, outcome in EXPECTED.items()}
    assert mixed_run.status == 1


def test_text_from_a_backend_stays_text(mixed_run):
    assert "\x1b" not in mixed_run.output
    assert r"acme (on the CPU): Acme \x1b[31m[bold]9000;" in mixed_run.output
    assert r"\x1b[2J<b>bold</b> [red]x \udc80" in mixed_run.checks["test_hostile_text"]["message"]


def test_the_table_counts_each_outcome(mixed_run):
    rows = [[cell.strip() for cell in line.split("|")] for line in mixed_run.output.splitlines() if " | " in line]
    assert rows[-3:-1] == [
        ["area", "pass", "fail", "unsupported", "skip", "error"],
        ["other", "2", "9", "4", "1", "3"],
    ]


def test_every_record_names_its_run_machine_and_device(mixed_run):
    records = [json.loads(line) for line in (mixed_run.folder / "out.jsonl").read_text().splitlines()]
    assert [record["type"] for record in records] == ["run", "backend", *["check"] * len(EXPECTED), "end"]
    assert len({(record["run"], record["machine"]) for record in records}) == 1
    assert {record["device"] for record in records[1:-1]} == {records[1]["device"]} != {None}


def test_without_isolation_the_outcomes_are_the_same(project):
    run = project.vet(project.adapter(MEMBERS), project.write("test_mixed.py", CHECKS), "--vet-no-isolation")
    assert (run.status, run.outcomes) == (1, EXPECTED)


def test_pdb_stops_in_the_failing_check(project):
    checks = project.write("test_one.py", "def test_it(device):\n    secret = 6 * 7\n    assert secret == 0")
    run = project.vet("cpu", checks, "--pdb", typed="p secret + 1000\nc\n")
    assert "1042" in run.output
    assert (run.status, run.outcomes) == (1, {"test_it": "fail"})


@pytest.mark.parametrize("selection", ["test_absent_capability", "matches_nothing"])
def test_a_run_in_which_nothing_executed_is_not_a_success(project, selection):
    run = project.vet(project.adapter(MEMBERS), project.write("test_mixed.py", CHECKS), "-k", selection)
    assert run.status == 5
    assert "No check was executed" in run.output


def test_an_unavailable_backend_fails_the_run_and_spares_the_others(project):
    adapter = project.adapter("install = 'pip install torch-acme'\ndef load(self): import torch_acme")
    run = project.vet(adapter, "--backend=cpu", CORE_CHECK)
    assert run.junit == {"test_arithmetic_is_right[cpu]": "passed", "backend_is_available[acme]": "failure"}
    assert run.status == 1
    assert "No module named 'torch_acme'\nTo get it: pip install torch-acme" in run.output
    assert "Traceback" not in run.output


def test_a_backend_that_computes_wrongly_is_unavailable(project):
    adapter = project.adapter("def load(self):\n    import torch\n    torch.Tensor.__add__ = torch.Tensor.__sub__")
    [backend] = project.vet(adapter).records("backend")
    assert (backend["available"], backend["reason"][:38]) == (False, "a tiny computation gave [0.0, 0.0, 0.0")


def test_other_styles_of_test_are_no_false_passes(project):
    project.write("own/test_absent.py", "import pytest\npytest.importorskip('no_such_module')")
    project.write(
        "own/test_styles.py",
        """
        import unittest

        class Case(unittest.TestCase):
            def test_unit_fails(self): self.assertEqual(1, 2)
            def test_unit_skips(self): self.skipTest("not here")

            def test_subtest_fails(self):
                with self.subTest():
                    self.assertEqual(1, 2)
        """,
    )
    assert project.vet("cpu", "own").outcomes == {
        "test_subtest_fails": "fail",
        "test_unit_fails": "fail",
        "test_unit_skips": "skip",
        "test_absent.py": "skip",
    }


def test_a_tier_that_did_not_run_whole_is_not_earned(project):
    run = project.vet("cpu", CORE_CHECK, "--vet-require-tier=inference")
    assert (run.status, run.junit["tier_inference_is_earned[cpu]"]) == (1, "failure")
    assert "inference: not established" in run.output
