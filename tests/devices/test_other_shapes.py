"""Backends that disturb their process, lack most operators, or have stubs in their module."""

import textwrap

import pytest
from support import CORE_CHECK, needs_sim

from torchvet.results.reader import merge, read_results
from torchvet.selection.build_rules import derive

pytestmark = needs_sim
HOST = "test_the_cpu_works_beside_the_backend"
SAFE = "test_features_are_safe_to_try"
NEED_THE_CPU = (
    "tensors::test_copy_is_a_snapshot[download]",
    "tensors::test_unary_functions_are_right",
    "training::test_loss_and_gradients_are_right[cnn]",
    "training::test_steps_are_right_when_the_batch_size_changes",
    "training::test_hooks_and_custom_functions_shape_the_gradients",
    "operators::test_backward[tanh-float32]",
)
WRONG_GRADIENT = """
import torch

def gradient(x):
    x.tanh().sum().backward()
    return x.grad

def test_wrong(oracle):
    oracle.compare(lambda x: gradient(x) * 1.01, torch.ones(3, requires_grad=True), reference=gradient)
"""


def sim_with(project, planted):
    members = f"""
    name, device_type, module = "acme", "sim", torchvet.Backend.module

    def load(self):
        import os, torch
        from torchvet import sim
        sim.load()
        from torchvet.sim.faults import kit

        def raising(error):
            def fail(*args, **kwargs):
                raise error
            return fail

{textwrap.indent(textwrap.dedent(planted), " " * 8)}
    """
    return project.adapter(members)


@pytest.mark.parametrize(
    ("fault", "outcome"), [("cpu-backward-aborts", "crash"), ("global-mode-takes-cpu-calls", "fail")]
)
def test_a_backend_that_breaks_the_cpu_fails_one_check_and_spoils_no_reference(project, fault, outcome):
    checks = project.write("test_wrong.py", WRONG_GRADIENT)
    run = project.vet("sim", f"device::{HOST}", *NEED_THE_CPU, checks, env={"TORCHVET_SIM_FAULT": fault})
    outcomes = run.outcomes
    assert (outcomes.pop(HOST), outcomes.pop("test_wrong")) == (outcome, "fail")
    assert list(outcomes.values()) == ["pass"] * len(NEED_THE_CPU), run.output


def test_a_refusal_is_unsupported_everywhere_and_one_that_training_needs_fails_the_run(project):
    refusal = "NotImplementedError(\"Could not run 'aten::mm.out'\")"
    adapter = sim_with(project, f"kit.wrap_kernel('mm', 'addmm')(raising({refusal}))")
    blocked = ("leaks::test_training_does_not_leak[mlp-host]", "device::test_spawned_process_shares_the_device")
    run = project.vet(
        adapter, "tensors::test_matmul_is_right", *blocked, "streams::test_an_upload_outlives_its_source[pageable]"
    )
    checks = run.checks
    assert checks.pop("test_an_upload_outlives_its_source[pageable]")["outcome"] == "pass"
    assert {(one["outcome"], one["message"].partition(",")[0]) for one in checks.values()} == {
        ("unsupported", "blocked by aten::mm.out")
    }
    assert (run.status, run.junit["ordinary_training_is_supported[acme]"]) == (1, "failure")
    [rules] = derive(merge(read_results(project.folder / "out.jsonl").runs))
    assert rules.defects["inference"] == "unsupported in tensors::test_matmul_is_right"


def test_a_refusal_does_not_hide_a_wrong_answer_in_the_same_check(project):
    adapter = sim_with(
        project,
        """
        kit.wrap_kernel("leaky_relu", "neg")(raising(NotImplementedError()))
        kit.wrap_kernel("silu")(lambda original, *args, **kwargs: original(*args, **kwargs).mul_(1.1))
        """,
    )
    run = project.vet(
        adapter, "tensors::test_unary_functions_are_right", "training::test_layer_is_right_in_both_passes[activation]"
    )
    assert [(one["outcome"], one["message"][:4].lower()) for one in run.checks.values()] == [("fail", "silu")] * 2


def test_a_broken_prerequisite_fails_its_own_check_and_blocks_the_others(project):
    adapter = sim_with(
        project,
        """
        kit.wrap_kernel("topk")(raising(RuntimeError("topk is broken")))

        @kit.wrap(torch.autograd, "backward", "grad")
        def lose_the_graph(original, outputs, *args, **kwargs):
            if not torch.utils._pytree.tree_leaves(outputs)[0].is_cpu:
                raise RuntimeError("the graph is lost")
            return original(outputs, *args, **kwargs)
        """,
    )
    own = "training::test_loss_and_gradients_are_right[mlp]"
    others = ("memory::test_reused_memory_does_not_show_through", "operators::test_backward[tanh-float32]")
    checks = project.vet(adapter, own, "tensors::test_sorting_is_right", *others).checks
    assert [checks.pop(name)["outcome"] for name in (own.partition("::")[2], "test_sorting_is_right")] == ["fail"] * 2
    for check in checks.values():
        assert check["outcome"] == "unsupported"
        assert check["message"].startswith(f"blocked by Tensor.backward, which is broken (see {own})")


def test_a_stub_is_not_claimed_and_what_is_broken_is(project):
    adapter = sim_with(
        project,
        """
        from torchvet.sim import autocast

        kit.set_autocast_policy(autocast.unchanged)
        torch.sim.Stream = raising(NotImplementedError())
        torch.sim.get_rng_state = lambda: []
        torch.sim.empty_cache = raising(RuntimeError("driver error"))
        torch.sim.Event = lambda **options: os.abort()
        """,
    )
    run = project.vet(adapter, CORE_CHECK, "streams::test_an_event_is_complete_after_a_synchronize", f"device::{SAFE}")
    claimed = set(run.records("backend")[0]["capabilities"])
    assert claimed == {"cache_release", "current_device", "events", "float64", "memory_cap", "memory_stats"}
    assert run.checks[SAFE]["message"].partition("\n")[0].endswith(": events of acme:0")
    assert sorted(run.outcomes.values()) == ["crash", "fail", "pass"]


def test_a_trial_that_poisons_the_device_is_left_out_and_reported(project):
    adapter = sim_with(
        project,
        """
        def poison():
            kit.wrap(torch.Tensor, "cpu", "to")(raising(RuntimeError("an illegal address was used")))
            raise RuntimeError("an illegal address was used")

        torch.sim.empty_cache = poison
        """,
    )
    run = project.vet(adapter, CORE_CHECK, f"device::{SAFE}")
    assert run.outcomes == {"test_arithmetic_is_right": "pass", SAFE: "fail"}


def test_a_fatal_prerequisite_leaves_other_failures_as_they_are(project):
    adapter = sim_with(
        project,
        """
        kit.wrap_kernel("topk")(raising(RuntimeError("topk is broken in 10 places")))
        kit.wrap(torch, "save")(lambda *args, **kwargs: os.abort())
        kit.wrap(torch, "inference_mode")(lambda original, mode=True: {}[0] if mode else original(mode))
        """,
    )
    [check] = project.vet(adapter, "tensors::test_sorting_is_right").checks.values()
    assert (check["outcome"], "topk is broken" in check["message"]) == ("fail", True)


def test_a_broken_prerequisite_fails_a_run_that_lacks_its_check(project):
    adapter = sim_with(project, "kit.wrap(torch, 'save')(raising(RuntimeError('the file stays empty')))")
    saving = "import io, torch\ndef test_saving(): torch.save(1, io.BytesIO())"
    run = project.vet(adapter, CORE_CHECK, project.write("test_saving.py", saving))
    assert (run.outcomes["test_saving"], run.status) == ("unsupported", 1)
    assert run.junit["basic_features_work[acme]"] == "failure"


def test_a_refusal_under_a_claimed_autocast_is_a_defect_for_selection(project):
    adapter = sim_with(
        project,
        """
        @kit.wrap_kernel("addmm")
        def lack_half(original, *args, **kwargs):
            if args[0].dtype.itemsize < 4:
                raise RuntimeError('"addmm" not implemented for Half')
            return original(*args, **kwargs)
        """,
    )
    project.vet(adapter, "autocast::test_mixed_precision_gradients_are_right")
    [rules] = derive(merge(read_results(project.folder / "out.jsonl").runs))
    assert list(rules.defects) == ["mixed-precision"]
