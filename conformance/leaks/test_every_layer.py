"""The whole catalogue of layers, a group in each step."""

from functools import partial

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from torchvet.checks import tick, unsupported
from torchvet.errors import one_line
from torchvet.testing.blockers import obstacle
from torchvet.testing.layers import Called, check_together, for_each_group, layers_of
from torchvet.testing.memory import assert_no_leak, on_each_side, require_device_gauges

pytestmark = on_each_side

# Tensors have some 50 KB at this size, so that losing one at each step passes the threshold of every gauge.
BATCH = 96
# In steps. A driver hands out memory in pages of up to 2 MB, which such a leak needs longer to fill.
WINDOWS = {"host": 20, "device": 40}


def exercise(device, layer, *inputs):
    """Return a function that runs the layer on the device: for inference, and then in both passes of training."""
    module = (layer if isinstance(layer, nn.Module) else Called(layer, lambda function, *xs: function(*xs))).to(device)
    placed = [one.detach().to(device).requires_grad_(one.requires_grad) for one in inputs]
    trained, is_training = [one for one in (*placed, *module.parameters()) if one.requires_grad], module.training

    def run():
        for one in trained:
            one.grad = None
        # Inputs and gradients are new at each step, or a kernel that holds on to them would cost nothing.
        fresh = [one.clone() for one in placed]
        with torch.no_grad():
            results = tree_leaves(module.eval()(*fresh))
        outputs = tree_leaves(module.train(is_training)(*fresh))
        torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])
        return [*results, *outputs, *(one.grad for one in trained if one.grad is not None)]

    return run


@for_each_group
def test_no_layer_leaks(backend, device, measured, side, group):
    """No layer, loss or common function of torch.nn leaks, in inference or in either pass of training."""
    if side == "device":
        require_device_gauges(backend)
    runs, obstacles = {}, []
    for name, call in layers_of(group, BATCH).items():
        try:
            run = exercise(device, *call)
            backend.synchronize(*run())
            runs[name] = run
        except Exception as error:  # training::test_every_layer_is_right judges that
            obstacles.append(f"{obstacle(error) or f'it does not run: {one_line(error)}'} (in {name})")
        tick()

    def follow(runs, figures, limit):
        def step(_):
            return [result for run in runs.values() for result in run()]

        assert_no_leak(backend, side, step, figures, window=WINDOWS[side], limit=limit)

    if runs:
        check_together(runs, partial(follow, figures=measured, limit=400), partial(follow, figures={}, limit=120))
    if obstacles:
        unsupported("\n".join([*obstacles, f"The other {len(runs)} layers do not leak."]))
