"""The tools that libraries apply to whole modules: casts, initialisers, reparametrizations, hooks and tracing."""

import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from torchvet.testing.api import assert_on, common_dtypes, crossed
from torchvet.testing.samples import numbered, whole_numbers
from torchvet.testing.subcases import check_each, compare_each, randomized


def network():
    return nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3))


def trained(net, x):
    output = net(x)
    (output * output).sum().backward()
    return output, {name: parameter.grad for name, parameter in net.named_parameters()}


def test_spellings_of_a_modules_cast_agree(backend, device, oracle):
    """Each way to cast a module converts its floating weights and buffers on the device, and leaves integers alone.

    transformers, diffusers and timm cast whole models for inference, and PEFT casts single layers back.
    """
    methods = {torch.float16: nn.Module.half, torch.bfloat16: nn.Module.bfloat16, torch.float32: nn.Module.float}
    casts = {
        "the method": lambda net, on, dtype: methods[dtype](net.to(on)),
        "to(dtype)": lambda net, on, dtype: net.to(on).to(dtype),
        "to(device, dtype)": lambda net, on, dtype: net.to(on, dtype),
        "to(tensor)": lambda net, on, dtype: net.to(torch.zeros(1, dtype=dtype).to(on)),
        "to(dtype).float()": lambda net, on, dtype: net.to(on, dtype).float(),
        "to(memory_format=)": lambda net, on, dtype: net.to(on, dtype, memory_format=torch.channels_last),
    }
    state = {"0.weight": whole_numbers(4, 3, 2, 2), "1.num_batches_tracked": torch.tensor(70_001)}

    def build():
        net = nn.Sequential(nn.Conv2d(3, 4, 2, bias=False), nn.BatchNorm2d(4))
        net.load_state_dict(state, strict=False)
        return net

    def check(case):
        cast, dtype = case
        result = cast(build(), device, dtype).state_dict()
        assert_on(device, result.values(), "a weight")
        oracle.assert_equal(result, cast(build(), "cpu", dtype).state_dict(), "the state")

    check_each(crossed(casts, {name: one for name, one in common_dtypes(backend).items() if one in methods}), check)


def test_initialisers_fill_parameters_on_the_device(backend, device):
    """The functions of `nn.init` give a parameter on the device the mean, spread and bounds that they promise.

    transformers, timm and PEFT initialise new layers where they are, often in half precision.
    """
    rows, columns = 96, 128
    # The initialiser; the mean, the deviation, and how far from the mean a value may be.
    initialisers = {
        "zeros_": (nn.init.zeros_, 0, 0, 0),
        "constant_": (partial(nn.init.constant_, val=0.5), 0.5, 0, 0),
        "normal_": (partial(nn.init.normal_, std=0.02), 0, 0.02, 0.16),
        "uniform_": (partial(nn.init.uniform_, a=-1, b=3), 1, 2 / math.sqrt(3), 2),
        "trunc_normal_": (partial(nn.init.trunc_normal_, std=0.5, a=-1, b=1), 0, 0.44, 1),
        "xavier_uniform_": (nn.init.xavier_uniform_, 0, math.sqrt(2 / 224), math.sqrt(6 / 224)),
        "kaiming_normal_": (nn.init.kaiming_normal_, 0, 0.125, 1),
    }

    def check(case):
        (initialise, mean, deviation, reach), dtype = case
        weight = nn.Parameter(torch.full((rows, columns), 9.0, dtype=dtype).to(device))
        initialise(weight)
        values = weight.detach().cpu().double() - mean
        assert values.abs().max() <= reach * 1.01, f"a value is {values.abs().max():.3g} from the mean"
        # With this many values, a tenth of the deviation is over ten standard errors.
        assert values.mean().abs() <= deviation / 10, f"the mean is {values.mean() + mean:.3g}, not {mean:.3g}"
        assert abs(values.std() - deviation) <= deviation / 10, f"the deviation is {values.std():.3g}"

    floats = {name: dtype for name, dtype in common_dtypes(backend).items() if dtype.is_floating_point}
    check_each(crossed(initialisers, floats), check)


def test_reparametrized_layers_train(oracle):
    """Layers whose weight is computed from other parameters give the CPU's output and gradients.

    The speech models of transformers use weight norm, GANs use spectral norm, and Lightning prunes.
    """
    changes = {
        "weight_norm": parametrizations.weight_norm,
        "weight_norm(dim=1)": partial(parametrizations.weight_norm, dim=1),
        "weight_norm(dim=None)": partial(parametrizations.weight_norm, dim=None),
        "the older weight_norm": nn.utils.weight_norm,
        "register_parametrization": lambda layer: parametrize.register_parametrization(layer, "weight", nn.Tanh()),
        "removed again": lambda layer: parametrize.remove_parametrizations(
            parametrize.register_parametrization(layer, "weight", nn.Tanh()), "weight"
        ),
        "prune": lambda layer: prune.custom_from_mask(layer, "weight", layer.weight > 0),
    }
    cases = {name: (change, network()) for name, change in changes.items()}
    # It draws its first vectors, so it is applied once, before the copies are made.
    cases["spectral_norm"] = (lambda layer: layer, nn.Sequential(parametrizations.spectral_norm(nn.Linear(5, 4))))

    def changed(change, net, x):
        change(net[0])
        return trained(net, x)

    check_each(cases, lambda case: oracle.compare(changed, *case, torch.randn(6, 5), uses="matmul", depth=8))


def test_utilities_for_weights_are_right(oracle):
    """Flattening, averaging and fusing a model's weights on the device give the CPU's results.

    Lightning averages weights, and timm fuses batch norms and keeps moving averages.
    """

    def flattened(net, other):
        nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(other.parameters()) * 2, net.parameters())
        return net.state_dict()

    def averaged(net, other, **options):
        average = torch.optim.swa_utils.AveragedModel(net, **options)
        for model in (net, other, other):
            average.update_parameters(model)
        return average.module.state_dict()

    utilities = {
        "parameters_to_vector": flattened,
        "AveragedModel": averaged,
        "a moving average": partial(averaged, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.75)),
        "fuse_conv_bn_eval": lambda net, other: nn.utils.fuse_conv_bn_eval(*net.eval()).state_dict(),
    }
    models = [randomized(nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4))) for _ in range(2)]
    compare_each(oracle, utilities, *models, depth=4)


def test_hooks_see_and_change_the_passes(oracle):
    """Hooks on modules, on parameters and on saved tensors run with the device's tensors, and their results count.

    Accelerate moves inputs in hooks, PEFT makes them need gradients, and offloading keeps activations on the CPU.
    """

    def hooked(register):
        def run(net, x):
            register(net)
            return trained(net, x)

        return run

    def halve_gradient(weight):
        weight.grad.mul_(0.5)

    def saved_with(hooks, net, x):
        with hooks():
            return trained(net, x)

    graph = torch.autograd.graph
    uses = {
        "forward_pre_hook": hooked(lambda net: net[2].register_forward_pre_hook(lambda _, x: x[0] * 2)),
        "forward_hook": hooked(lambda net: net[0].register_forward_hook(lambda _, x, y: y + x[0][:, :4])),
        "full_backward_hook": hooked(lambda net: net[2].register_full_backward_hook(lambda _, dx, dy: (dx[0] * 2,))),
        "post_accumulate_grad_hook": hooked(
            lambda net: net[0].weight.register_post_accumulate_grad_hook(halve_gradient)
        ),
        "saved_tensors_hooks": partial(saved_with, lambda: graph.saved_tensors_hooks(lambda x: x * 2, lambda x: x / 4)),
        "save_on_cpu": partial(saved_with, graph.save_on_cpu),
    }
    compare_each(oracle, uses, network(), torch.randn(6, 5), uses="matmul", depth=6)


class Tagged(torch.Tensor):
    pass


class TaggedParameter(nn.Parameter):
    pass


def test_subclasses_of_tensor_work_on_the_device(device, oracle):
    """A subclass of Tensor or Parameter can wrap a device tensor, and keeps its class through moves and operators.

    Quantized weights in diffusers are such subclasses, and so are torchvision's images.
    """
    values = numbered(3, 4)
    makers = {
        "as_subclass": lambda: values.to(device).as_subclass(Tagged),
        "_make_subclass": lambda: torch.Tensor._make_subclass(Tagged, values.to(device)),
        "a move": lambda: values.as_subclass(Tagged).to(device),
        "an operator": lambda: (values.to(device).as_subclass(Tagged) * 2 - values.to(device)).clone(),
        "a parameter": lambda: TaggedParameter(values.to(device)),
    }

    def check(make):
        made = make()
        assert isinstance(made, Tagged | TaggedParameter), f"it is a {type(made).__name__}"
        assert_on(device, made)
        oracle.assert_equal(made.detach().as_subclass(torch.Tensor) + 1, values + 1)

    check_each(makers, check)


def test_custom_operators_run_on_the_device(oracle):
    """An operator that is defined in Python for all devices gets the device's tensors, in both passes and in place.

    transformers, diffusers and PEFT wrap their own kernels in `torch.library.custom_op`.
    """

    @torch.library.custom_op("torchvet::scaled", mutates_args=())
    def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
        return x * factor

    @torch.library.custom_op("torchvet::double_", mutates_args=("x",))
    def double_(x: torch.Tensor) -> None:
        x.mul_(2)

    scaled.register_fake(lambda x, factor: torch.empty_like(x))
    scaled.register_autograd(lambda context, gradient: (scaled(gradient, 3.0), None))

    def both_passes(x):
        result = scaled(x.requires_grad_(), 3.0)
        result.backward(x.detach())
        return result, x.grad

    compare_each(
        oracle, {"both passes": both_passes, "in place": lambda x: (double_(x), x)}, numbered(3, 4), exact=True
    )


def activation(x):
    return x * 0.5 * (1.0 + torch.tanh(x)) + torch.ones(x.shape[1], dtype=x.dtype, device=x.device)


def test_traced_and_scripted_code_runs_on_the_device(oracle):
    """TorchScript and `torch.fx` keep a model's results on the device, also for inputs that they have not seen.

    timm and diffusers script some helpers, and timm extracts features through `torch.fx`.
    """
    if not hasattr(torch.jit, "script"):
        pytest.skip("this release of torch has no TorchScript")
    converters = {
        "jit.script": lambda net, x: torch.jit.script(activation),
        "jit.trace": lambda net, x: torch.jit.trace(net, x, check_trace=False),
        "fx.symbolic_trace": lambda net, x: torch.fx.symbolic_trace(net),
    }

    def run(convert, net, x):
        # Fusing kernels needs a compiler, whose absence is no fault of the device.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            converted = convert(net, x)
            return [converted(x * scale) for scale in (1, -2)]

    def check(convert):
        plain = activation if convert is converters["jit.script"] else None
        reference = partial(run, lambda net, x: plain or net)
        oracle.compare(partial(run, convert), network(), torch.randn(6, 5), uses="matmul", depth=3, reference=reference)

    check_each(converters, check)
