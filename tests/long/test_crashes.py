"""A call that kills the worker hides no other defect of its check, and is blamed only if it does so again."""

import json

import pytest
from support import needs_sim

pytestmark = needs_sim
CHECK = "operators::test_everyday_calls[geometry]"
PACKAGE = """
import os, pathlib
from torchvet import sim

sim.load()
from torchvet.sim.faults import kit

native = __import__(os.name)  # torchvet makes os._exit leave a stack
seen = []

@kit.wrap_kernel("_cdist_forward")
def _(original, *args):
    seen.append("cdist")
{cdist}
    return original(*args)

@kit.wrap_kernel("grid_sampler_3d")
def _(original, *args):
{sampler}
    return original(*args) + 1
"""
ADAPTER = """
import torchvet

class Acme(torchvet.Backend):
    name = "acme"
    device_type = "sim"

    def load(self):
        import torch_acme
"""
KILLS_BOTH = """
import os, torch
from torchvet import sim

sim.load()

def mm(left, right, mm=torch.mm, **options):
    return os.abort() if left.shape == (512, 512) and left.dtype == torch.float64 else mm(left, right, **options)

torch.mm = mm
"""
ONLY_ONCE = "if not os.path.exists('died'): pathlib.Path('died').touch(); native._exit(1)"
STOPS_THE_DEVICE = "kit.wrap_kernel('add.Tensor', 'add.out', 'mul.Tensor')(lambda *_, **__: 1 / 0); raise RuntimeError"


def vet(project, cdist="pass", sampler="pass"):
    project.write("torch_acme.py", PACKAGE.format(cdist=f"    {cdist}", sampler=f"    {sampler}"))
    run = project.vet(project.write("acme.py", ADAPTER), CHECK, env={"PYTHONPATH": "."})
    defects = json.loads(project.torchvet("defects", "out.jsonl", "--json").output)
    [record] = run.checks.values()
    return record, [(one["kind"], one["operators"]) for one in defects]


@pytest.mark.parametrize(("death", "blamed"), [("os.abort()", ["cdist"]), (ONLY_ONCE, [])], ids=["always", "once"])
def test_the_calls_after_a_crash_are_judged(project, death, blamed):
    record, defects = vet(project, cdist=death)
    assert (record["outcome"], defects) == ("crash", [("wrong", ["grid_sample"]), ("crash", blamed)])
    assert any(line.startswith("affine_grid") for line in record["right_calls"])
    assert [one.partition(":")[0] for one in record["fingerprints"]][:1] == ["crash"]
    assert ("did not happen again" in record["message"]) == (not blamed)


def test_the_script_of_a_crash_without_a_stack_makes_the_earlier_calls(project):
    record, defects = vet(project, sampler="if seen: native._exit(7)")
    assert ("crash", ["grid_sample"]) in defects
    assert project.python(project.write("bug.py", record["reproducer"])).status == 7


def test_a_call_that_stops_the_device_is_a_crash(project):
    record, defects = vet(project, cdist=STOPS_THE_DEVICE)
    assert (record["outcome"], defects) == ("fail", [("crash", ["cdist"])])


def test_a_call_that_kills_the_cpu_too_is_left_out(project):
    project.write("torch_acme.py", KILLS_BOTH)
    run = project.vet(project.write("acme.py", ADAPTER), "operators::test_pairs[mm]", env={"PYTHONPATH": "."})
    [record] = run.checks.values()
    assert (record["outcome"], record["measured"]["left_out"]) == ("pass", {"the call crashes on the CPU too": 1})
