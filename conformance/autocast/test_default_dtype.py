"""Mixed precision from end to end, in the backend's default dtype: having one reduced dtype is enough here."""

import pytest
import torch

from torchvet.checks import level, requires, tick
from torchvet.testing.samples import assert_dtype, assert_products_are_in, mixed_loss
from torchvet.workloads.models import MODELS, gradients, loss_and_gradients, mlp

pytestmark = [requires("autocast"), level("quick")]


@pytest.fixture
def dtype(backend):
    return backend.autocast_dtypes()[0]


def test_autocast_lowers_products_inside_its_region_only(device, dtype):
    """A product of float32 matrices has the reduced dtype inside an autocast region, and float32 before and after."""
    for _ in range(2):
        assert_products_are_in(torch.float32, device, "outside autocast")
        with torch.autocast(device.type, dtype):
            assert_products_are_in(dtype, device)


def test_mixed_precision_inference_is_right(oracle, dtype):
    """Under autocast ordinary models return the reduced dtype, with values close to float32's."""
    for name in ("mlp", "cnn", "transformer"):
        model = MODELS[name]
        options = {"uses": model.uses, "depth": model.depth, "autocast": dtype}
        # In eval mode the transformer takes a fused path, which some versions of torch leave only for CUDA's autocast.
        net = model.build().train(name == "transformer")
        with torch.no_grad():
            output = oracle.compare(lambda net, x: net(x), net, model.inputs(8), **options)
        assert_dtype(output, dtype, f"the output of the {name}")


def test_mixed_precision_gradients_are_right(device, oracle, dtype):
    """After a forward pass under autocast, ordinary models get float32 gradients close to those of float32."""

    def both_passes(net, inputs, labels):
        loss = mixed_loss(dtype, device)(net, inputs, labels)
        loss.backward()
        return {"loss": loss, **gradients(net)}

    for name in ("mlp", "cnn", "transformer"):
        model = MODELS[name]
        options = {"uses": model.uses, "depth": model.depth, "rounded_to": dtype, "synchronize": True}
        oracle.compare(both_passes, model.build(), *model.batch(), reference=loss_and_gradients, **options)


def test_model_learns_in_mixed_precision(backend, device, dtype, measured):
    """Thirty steps under autocast, scaled if the dtype is float16 and there is a scaler, quarter a network's loss."""
    make_scaler = backend.grad_scaler() if dtype == torch.float16 else None
    # The first steps overflow at this scale, and must be skipped.
    scaler = make_scaler(init_scale=2.0**24, backoff_factor=2.0**-6) if make_scaler else None
    net = mlp().to(device)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    batch = [part.to(device) for part in MODELS["mlp"].batch(16)]
    losses = []
    for _ in range(30):
        optimizer.zero_grad()
        loss = mixed_loss(dtype, device)(net, *batch)
        if scaler is None:
            loss.backward()
            optimizer.step()
        else:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        backend.synchronize(loss)
        losses.append(loss.item())
        tick()
    measured.update(first_loss=losses[0], last_loss=losses[-1])
    assert losses[-1] < losses[0] / 4, f"the loss went from {losses[0]:.3g} to {losses[-1]:.3g}"


def test_autocast_without_a_dtype_takes_the_default(device, dtype):
    """`torch.autocast(device_type)` lowers products to the dtype that the adapter lists first."""
    with torch.autocast(device.type):
        assert_products_are_in(dtype, device)
