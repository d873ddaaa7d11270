"""Autograd, optimizers, mixed precision and compilation."""

import copy

import torch
from models import assert_steps_match_the_cpu, loss_of, small_models
from pytest import raises
from torch import nn
from torch.utils.checkpoint import checkpoint


def check_models_match_the_cpu() -> None:
    assert_steps_match_the_cpu("sim:1", 1e-5)


def check_a_padded_encoder_runs_in_inference() -> None:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    batch, padding = torch.randn(1, 3, 8), torch.tensor([[False, False, True]])
    expected = encoder(batch, src_key_padding_mask=padding)
    with torch.no_grad():
        result = encoder.to("sim")(batch.to("sim"), src_key_padding_mask=padding.to("sim"))
    torch.testing.assert_close(result.cpu(), expected)


def check_optimizers_match_the_cpu() -> None:
    model, batch = next(small_models())
    for options in ({}, {"foreach": True}, {"foreach": False}, {"fused": True}):
        twins = copy.deepcopy(model), copy.deepcopy(model).to("sim")
        for twin, inputs in zip(twins, (batch, batch.to("sim")), strict=True):
            optimizer = torch.optim.AdamW(twin.parameters(), **options)
            loss_of(twin, inputs).backward()
            nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
            optimizer.step()
        torch.testing.assert_close(twins[1].state_dict(), twins[0].state_dict(), check_device=False)


def check_moving_a_module_keeps_its_parameters() -> None:
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    for device in ("sim:0", "sim:1", "cpu"):
        model.to(device)
        assert model[0].weight is weight is model[1].weight
        assert str(weight.device) == device


def check_gradients_cross_devices() -> None:
    x = torch.ones(2, requires_grad=True)
    ((x.to("sim:0") * 2).to("sim:1") * 3).sum().backward()
    assert x.grad.tolist() == [6, 6]


def check_an_error_in_a_hook_reaches_the_caller() -> None:
    y = torch.ones(2, device="sim:1", requires_grad=True) * 2
    y.register_hook(lambda grad: {}["missing"])
    with raises(KeyError, match="missing"):
        y.sum().backward()


def check_an_error_in_a_custom_backward_reaches_the_caller() -> None:
    class Greedy(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, grad: grad.new_empty(2**40))

    with raises(torch.OutOfMemoryError):
        Greedy.apply(torch.ones(1, device="sim:1", requires_grad=True)).backward()


def check_checkpointing_replays_dropout() -> None:
    grads = []
    for run in (
        lambda f, x: f(x),
        lambda f, x: checkpoint(f, x, use_reentrant=False),
        lambda f, x: checkpoint(f, x, use_reentrant=True),
    ):
        torch.manual_seed(0)
        x = torch.ones(32, device="sim:1", requires_grad=True)
        run(lambda x: nn.functional.dropout(x) ** 2, x).sum().backward()
        grads.append(x.grad.tolist())
    assert grads[0] == grads[1] == grads[2]


def check_autocast_follows_the_policies_of_cuda() -> None:
    x = torch.ones(2, 2, device="sim")
    for options, low in (({}, torch.float16), ({"dtype": torch.bfloat16}, torch.bfloat16)):
        with torch.autocast("sim", **options):
            y = x @ x
            assert y.dtype == y.relu().dtype == torch.addcmul(y, y, y).dtype == y.sum(dtype=low).dtype == low
            assert y.exp().dtype == y.softmax(0).dtype == y.sum().dtype == y[0].dot(x[0]).dtype == torch.float32
            assert (x.double() @ x.double()).dtype == torch.float64
            assert (x.cpu() @ x.cpu()).dtype == torch.float32
    with torch.autocast("cpu"):
        assert (x @ x).dtype == torch.float32


def check_the_weight_cache_lasts_as_long_as_the_context() -> None:
    weight = torch.ones(1, 1, device="sim", requires_grad=True)
    with torch.autocast("sim"):
        weight @ weight
        weight.data.fill_(2)
        assert (weight @ weight).item() == 1
    with torch.autocast("sim"):
        assert (weight @ weight).item() == 4


def check_models_train_under_autocast() -> None:
    for model, batch in small_models():
        expected = loss_of(model, batch)
        with torch.autocast("sim"):
            loss = loss_of(model.to("sim"), batch.to("sim"))
        loss.backward()
        torch.testing.assert_close(loss.cpu(), expected, atol=1e-2, rtol=0)
        assert all(weight.grad.dtype == torch.float32 for weight in model.parameters())


def check_the_scaler_skips_a_step_that_overflows() -> None:
    weight = torch.ones(1, device="sim:1", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.5), torch.amp.GradScaler("sim", init_scale=8)
    for factor in (float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(weight * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == (0.5, 4)


def check_compiled_code_matches_eager() -> None:
    def compute(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast("sim"):
            y = (x @ x).to(torch.float32) + torch.tensor([1.0], device=x.device)
        return y.sum() if y.sum() > 0 else y.mean()

    x = torch.ones(2, 2, device="sim:1", requires_grad=True)
    results = [run(x) for run in (compute, torch.compile(compute, backend="aot_eager"))]
    assert [result.item() for result in results] == [12, 12]
    assert torch.equal(*(torch.autograd.grad(result, x)[0] for result in results))
