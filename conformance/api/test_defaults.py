"""The default device and dtype, and models that are built without memory and then given some."""

import copy
from contextlib import contextmanager

import torch
from torch import nn

from torchvet.checks import unsupported
from torchvet.testing.api import assert_on, common_dtypes, crossed
from torchvet.testing.samples import numbered, whole_numbers
from torchvet.testing.subcases import check_each, randomized

# Those that draw numbers or leave them open fill them in.
FACTORIES = {
    "tensor": lambda: torch.tensor([1.5, 2.0]),
    "tensor(integers)": lambda: torch.tensor([1, 2]),
    "as_tensor": lambda: torch.as_tensor([1.5, 2.0]),
    "empty": lambda: torch.empty(2, 3).fill_(1),
    "zeros": lambda: torch.zeros(2, 3),
    "full": lambda: torch.full((2, 3), 1.5),
    "arange": lambda: torch.arange(0, 2, 0.5),
    "linspace": lambda: torch.linspace(0, 2, 5),
    "rand": lambda: torch.rand(2, 3).fill_(1),
    "randn": lambda: torch.randn(2, 3).fill_(1),
    "randint": lambda: torch.randint(3, 4, (2, 3)),
    "a quotient of integers": lambda: torch.arange(4) / 2,
    "integers times a float": lambda: torch.arange(4) * 0.5,
    "Linear": lambda: nn.Linear(2, 3).weight.detach().fill_(1),
    "Embedding": lambda: nn.Embedding(4, 3).weight.detach().fill_(1),
    "LayerNorm": lambda: nn.LayerNorm(3).weight,
    "BatchNorm1d": lambda: list(nn.BatchNorm1d(3).buffers()),
}


@contextmanager
def global_default(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)
        # torch 2.4 leaves None there, on which `get_default_device` raises from then on.
        vars(torch._GLOBAL_DEVICE_CONTEXT).pop("device_context", None)


@contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


DEFAULTS = {"torch.device": torch.device, "set_default_device": global_default}


def network(**options):
    net = nn.Sequential(nn.Embedding(7, 4, **options), nn.LayerNorm(4, **options), nn.Linear(4, 3, **options))
    net[0].register_buffer("positions", torch.arange(7, **options))
    return net


def test_the_default_device_takes_every_new_tensor(device, oracle):
    """Under `set_default_device` or `with torch.device(...)`, factories and layers make their tensors on the device.

    Lightning's `init_module` and the loading of models in transformers build whole models in this way.
    """

    def check(case):
        make, default = case
        with default(device):
            made = make()
        assert_on(device, made)
        assert_on("cpu", make(), "afterwards, the result")
        oracle.assert_equal(made, make())

    check_each(crossed(FACTORIES, DEFAULTS), check)


def test_the_default_device_leaves_the_cpu_usable(device, oracle):
    """With the device as the default, tensors that are asked for on the CPU are there, and downloads still work.

    diffusers draws its noise on the CPU, and every library reads results back, whatever the default is.
    """
    values = numbered(3, 4)
    on_device = values.to(device)
    uses = {
        "device=cpu": lambda: torch.ones(3, device="cpu"),
        "a generator of the CPU": lambda: torch.randn(3, generator=torch.Generator().manual_seed(1), device="cpu"),
        "ones_like": lambda: torch.ones_like(values),
        "new_ones": lambda: values.new_ones(3),
        "from_numpy": lambda: torch.from_numpy(values.numpy()),
        "cpu": lambda: (on_device + 1).cpu(),
        "tolist": lambda: torch.tensor(on_device.tolist(), device="cpu"),
    }

    def check(case):
        use, default = case
        with default(device):
            result = use()
        assert_on("cpu", result)
        oracle.assert_equal(result, use())

    check_each(crossed(uses, DEFAULTS), check)


def test_the_default_dtype_holds_on_the_device(backend, device, oracle):
    """After `set_default_dtype`, factories, layers and promotions on the device give that dtype, as on the CPU.

    transformers and diffusers set it while they build a model in half precision, and Lightning for "16-true".
    """
    dtypes = {name: dtype for name, dtype in common_dtypes(backend).items() if dtype.itemsize == 2}
    if not dtypes:
        unsupported("the backend has no half precision")

    def check(case):
        make, dtype = case
        with default_dtype(dtype):
            with torch.device(device):
                made = make()
            expected = make()
        assert_on(device, made)
        oracle.assert_equal(made, expected)

    check_each(crossed(FACTORIES, dtypes), check)


def test_a_model_without_memory_can_be_loaded_on_the_device(device, oracle):
    """A model that was built on the meta device, or without initial values, takes its weights on the device and trains.

    transformers, diffusers, Accelerate and Lightning load large models in these ways.
    """
    original, tokens = randomized(network()), torch.tensor([3, 0, 6, 3])

    def filled(net):
        net.load_state_dict(original.state_dict())
        return net

    def assigned(net):
        net.load_state_dict(
            {name: one.to(device, copy=True) for name, one in original.state_dict().items()}, assign=True
        )
        return net

    def one_by_one(net):
        for name, old in net.state_dict(keep_vars=True).items():
            new = torch.empty_like(old, device=device).copy_(original.state_dict()[name])
            layer, _, attribute = name.rpartition(".")
            setattr(net.get_submodule(layer), attribute, nn.Parameter(new) if old.requires_grad else new)
        return net

    def under_two_defaults():
        with torch.device(device), torch.device("meta"):
            return network()

    ways = {
        "to_empty": lambda: filled(network(device="meta").to_empty(device=device)),
        "assign=True": lambda: assigned(network(device="meta")),
        "empty_like": lambda: one_by_one(network(device="meta")),
        "meta inside the device's context": lambda: filled(under_two_defaults().to_empty(device=device)),
        "to meta and back": lambda: filled(network().to(device).to("meta").to_empty(device=device)),
        "device=": lambda: filled(network(device=device)),
    }

    def step(net, tokens):
        output = net(tokens)
        output.sum().backward()
        return output, [parameter.grad for parameter in net.parameters()]

    def check(build):
        net = build()
        assert_on(device, net.state_dict().values(), "a weight")
        oracle.assert_equal(net.state_dict(), original.state_dict(), "the state")
        expected = step(copy.deepcopy(original).double(), tokens)
        oracle.assert_close(step(net, tokens.to(device)), expected, uses="matmul", depth=3)

    check_each(ways, check)


def test_layers_that_infer_their_sizes_stay_on_the_device(device, oracle):
    """A layer such as `LazyLinear` makes its weights on the device at the first call, and computes with them.

    Lightning supports such layers, and graph libraries build on them.
    """
    builders = {
        "moved": lambda: nn.LazyLinear(3).to(device),
        "device=": lambda: nn.LazyLinear(3, device=device),
    }
    inputs = whole_numbers(2, 5)

    def check(build):
        layer = build()
        output = layer(inputs.to(device))
        assert_on(device, [output, *layer.parameters()])
        weight, bias = (one.detach().cpu().double() for one in layer.parameters())
        assert weight.std() > 0.01 and weight.abs().max() < 1, f"the weights were not initialised: {weight.tolist()}"
        oracle.assert_close(output, inputs.double() @ weight.T + bias, uses="matmul")

    check_each(builders, check)
