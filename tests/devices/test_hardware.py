"""What real hardware does and our test devices do not. None of it is a defect, so none may raise an alarm."""

import sys

import pytest
from support import needs_sim

pytestmark = needs_sim


def on_sim(project, profile, *arguments, fault=""):
    return project.vet("sim", *arguments, env={"TORCHVET_SIM_PROFILE": profile, "TORCHVET_SIM_FAULT": fault})


def test_a_device_that_cannot_tell_its_free_memory_keeps_its_other_checks(project):
    checks = ("leaks::test_transfers_do_not_leak[device]", "memory::test_the_cap_can_be_lifted")
    run = on_sim(project, "xpu", *checks, "memory::test_free_memory_falls_by_what_is_taken")
    assert sorted(run.outcomes.values()) == ["pass", "pass", "unsupported"], run.output


def test_either_form_of_gelu_is_right_in_the_fused_encoder_and_nowhere_else(project):
    checks = project.write(
        "test_gelu.py",
        """
        import pytest, torch
        from torch import nn
        from torchvet.oracle.call_policy import CallPolicy
        from torchvet.calls.observation import observe
        from torchvet.calls.call import Call
        from torchvet.oracle.fused_encoder import OPERATOR

        def layer(**options):
            made = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True, **options).eval()
            made.linear2.weight.data *= 30  # so that the two forms are far apart
            return made.requires_grad_(False)

        @pytest.mark.parametrize("norm_first", [False, True])
        def test_fused(device, oracle, norm_first):
            net, x = layer(norm_first=norm_first), torch.randn(3, 6, 16)
            result = oracle.compare(lambda net, x: net(x), net, x, uses="matmul", depth=8)
            assert (result.cpu() - net(x)).abs().max() > 5e-4

        def test_wrong(oracle):
            inputs = layer(), torch.randn(3, 6, 16)
            oracle.compare(lambda net, x: net(x) * 1.002, *inputs, reference=lambda net, x: net(x))

        def test_doctor(backend, device, oracle):
            net = layer()
            norms = (net.norm1.weight, net.norm1.bias, net.norm2.weight, net.norm2.bias)
            linears = (*net.linear1.parameters(), *net.linear2.parameters())
            weights = (*net.self_attn.parameters(), True, False, 1e-5, *norms, *linears)
            call = Call(str(OPERATOR), OPERATOR, (torch.randn(3, 6, 16), 16, 2, *weights))
            seen, policy = observe(call, device, backend.synchronize), CallPolicy(call, lambda: oracle.precision)
            assert not policy.judge(seen)
            seen.fetched["the result"] *= 1.002
            assert policy.judge(seen)
        """,
    )
    assert on_sim(project, "cuda", checks).outcomes == {
        "test_fused[False]": "pass",
        "test_fused[True]": "pass",
        "test_wrong": "fail",
        "test_doctor": "pass",
    }


def test_cudas_limits_on_layouts_dtypes_and_solvers_are_no_defects(project):
    expected = {
        "test_forward[torch._scaled_mm-float8_e4m3fn]": "pass",
        "test_out[torch._scaled_mm-float8_e4m3fn]": "pass",
        "test_forward[linalg.lstsq-float32]": "pass",
        "test_forward[nn.functional.conv2d-int64]": "unsupported",
    }
    assert on_sim(project, "cuda", *(f"operators::{name}" for name in expected)).outcomes == expected


def test_an_error_that_ends_all_work_does_not_hide_a_later_silent_lookup(project):
    adapter = project.write(
        "acme.py",
        """
        import torchvet

        class Acme(torchvet.Backend):
            name = "sim"

            def load(self):
                from torchvet import sim
                sim.load()
                from torchvet.sim.faults import kit

                @kit.wrap_kernel("gather")
                def clamped(original, table, dim, at, **options):
                    return original(table, dim, at.clamp(max=3), **options)
        """,
    )
    run = project.vet(adapter, "device::test_out_of_range_index_is_an_error", env={"TORCHVET_SIM_PROFILE": "cuda"})
    [check] = run.checks.values()
    assert check["message"].startswith("row 4 of 4 is looked up without an error by gather\n")


def test_a_complex_tensor_between_real_ones_never_reaches_a_device_that_dies_of_it(project):
    names = ("stft", "fft.irfft", "fft.hfft")
    run = on_sim(project, "dml", *(f"operators::test_forward[{name}-float32]" for name in names))
    assert [check["message"] for check in run.checks.values()] == ["the backend has no complex64"] * 3


@pytest.mark.skipif(sys.platform == "win32", reason="Windows shares tensors in another way")
def test_the_socket_that_torch_keeps_for_each_spawned_worker_is_no_leak_of_the_backend(project):
    adapter = project.adapter(
        """
        def load(self):
            import torch.multiprocessing
            torch.multiprocessing.set_sharing_strategy("file_system")
            torch.multiprocessing.set_start_method("spawn")
        """
    )
    run = project.vet(adapter, "dataloader::test_memory_is_flat_over_epochs[new-workers-host]")
    assert run.status == 0, run.output


def test_ranks_keep_nccls_watchdog_from_sleeping_past_the_timeout(project):
    checks = project.write(
        "test_ranks.py",
        """
        import os

        def sleep(backend):
            return 4 * int(os.environ["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"])

        def test_ranks(ranks):
            assert max(ranks(sleep)) <= 1000
        """,
    )
    assert project.vet("cpu", checks).outcomes == {"test_ranks": "pass"}
