"""A device with several defects, and steps that must still give the CPU's answers. It prints what went wrong."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import torchvet
from torchvet.analysis.prediction import Evidence, Trigger
from torchvet.backend.patches import Patches
from torchvet.routes.api import install
from torchvet.routes.decompositions import DECOMPOSITIONS
from torchvet.routes.known import Known

backend = torchvet.get_backend("sim")
from torchvet.sim.faults import kit  # noqa: E402 - it needs the device

DEFECTS = {
    "elu": ["backward"],
    "tanh": ["non-contiguous"],
    "sigmoid": ["dtype=float16"],
    "batch_norm": [],
    "cumsum": [],
    "mul": ["in-place"],
    "lstm": [],
    "gru": [],
    "linear": ["over=16384"],
    # Its results say too little: it is wrong on contiguous tensors too.
    "sin": ["non-contiguous"],
}
for kernel, is_wrong in {
    "elu_backward": lambda *_: True,
    "tanh": lambda x: not x.is_contiguous(),
    "sigmoid": lambda x: x.dtype == torch.float16,
    "cumsum": lambda *_: True,
    "sin": lambda _: True,
    "mm": lambda left, right: left.shape[1] > 16384,
}.items():
    kit.wrap_kernel(kernel)(lambda run, *args, is_wrong=is_wrong, **more: run(*args, **more) + int(is_wrong(*args)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.tall = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)
        self.lstm, self.gru = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), nn.GRU(6, 4, bias=False)

    def forward(self, x):
        y = checkpoint(lambda x: functional.elu(self.first(x) - 1, inplace=True), x, use_reentrant=False)
        y = self.norm(y).t().tanh().t() + y.half().sigmoid().detach().float().gt(0.5) + y.t().sin().t()
        whole = y.cumsum(0)
        part = whole[1:3]
        assert part.mul_(2) is part
        sequences = self.gru(self.lstm(whole.reshape(2, 3, 4))[0])[0]
        return sequences.square().sum() + self.tall(whole.detach().repeat(3000, 1)).mean()


def answers(model, device):
    model = copy.deepcopy(model).to(device)
    loss = model(X.to(device))
    loss.backward()
    gradients = [one.grad for one in model.parameters()]
    return [one.detach().cpu() for one in (loss, model.norm.running_var, *gradients)] + [torch.rand(1)]


torch.manual_seed(0)
X, net = torch.randn(6, 4), Net()


def agrees():
    torch.manual_seed(1)
    expected = answers(net, "cpu")
    torch.manual_seed(1)
    return all(torch.allclose(*pair, atol=1e-4, rtol=1e-3) for pair in zip(answers(net, "sim"), expected, strict=True))


print("plain agrees:", agrees())
with Patches() as patches:
    triggers = [Trigger(f"{name} is wrong", "wrong", name, conditions, []) for name, conditions in DEFECTS.items()]
    costs = install(patches, backend, Known(Evidence(triggers, [])))
    print("rerouted agrees:", agrees())
print(*costs.lines(), sep="\n")
with torchvet.workarounds("sim", [], sys.argv[1:]):
    print("by hand agrees:", agrees())

half = torch.tensor([[400.0, 1, 2, 3]], dtype=torch.float16)
assert torch.allclose(DECOMPOSITIONS["layer_norm"](half, [4]), functional.layer_norm(half, [4]), atol=1e-2)
with torchvet.workarounds("sim", [], ["aten::cumsum", "aten::_to_copy", "embedding", "reciprocal"]):
    ones = torch.ones(2, device="sim")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: ones.cumsum(0).cpu().numpy().tolist()).result() == [1, 2]
    table = nn.Embedding(1, 4, max_norm=0.1).to("sim")
    table(torch.zeros(1, dtype=torch.int64, device="sim")).sum().backward()
    assert table.weight.norm().item() < 0.11
    with torch.autocast("sim"):
        assert (ones.half() * 1e-5).reciprocal().isfinite().all()

with torchvet.workarounds("sim", [], ["aten::mm"]), torch.inference_mode():
    tall = torch.ones(1, 16385, device="sim")
    assert functional.linear(tall, tall).item() == 16385
with torchvet.workarounds("sim", [], ["to"]), torch.autocast("sim"):
    narrow = torch.ones(2, device="sim", dtype=torch.float16)
    assert (narrow.float().dtype, narrow.float().type_as(narrow).dtype) == (torch.float32, torch.float16)
norm = nn.BatchNorm1d(4).to("sim")
first = norm(X.to("sim"))
with torchvet.workarounds("sim", [], ["batch_norm"]):
    (first + norm(X.to("sim"))).sum().backward()
with Patches() as patches:
    install(patches, backend, Known(Evidence([Trigger("elu is wrong", "wrong", "elu", [], [])], [])))
    for in_place in (lambda one: functional.elu(one, inplace=True), functional.elu_):
        in_place(values := torch.full((3,), -9.0, device="sim"))
        assert values.min().item() > -1
