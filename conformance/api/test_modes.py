"""torch's switches and function transforms, which change how the same operators run."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from torchvet.testing.api import crossed
from torchvet.testing.samples import assert_dtype, whole_numbers
from torchvet.testing.subcases import check_each, compare_each


@contextmanager
def deterministic(**options):
    torch.use_deterministic_algorithms(True, **options)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def gradient_of(function, x):
    x = x.detach().requires_grad_()
    function(x).square().sum().backward()
    return x.grad


# Many contributions go to few places, which a GPU adds up in any order unless it is told not to.
ACCUMULATIONS = {
    "index_add": lambda x, at: x.new_zeros(4, 8).index_add(0, at, x),
    "index_put": lambda x, at: x.new_zeros(4, 8).index_put((at,), x, accumulate=True),
    "scatter_add": lambda x, at: torch.zeros_like(x).scatter_add(0, at[:, None].repeat(1, 8), x),
    "the gradient of an embedding": lambda x, at: gradient_of(lambda w: functional.embedding(at, w) * x, x[:4]),
    "the gradient of index_select": lambda x, at: gradient_of(lambda w: w.index_select(0, at) * x, x[:4]),
    "sum": lambda x, at: x.sum(0),
}


def test_deterministic_mode_repeats_or_raises(device, oracle):
    """In deterministic mode an operator that accumulates gives the same bits each time, or says that it cannot.

    Lightning's `deterministic=True` switches it on, as `enable_full_determinism` does in transformers and diffusers.
    """
    values, places = torch.randn(1024, 8), torch.randint(4, (1024,))

    def check(accumulate):
        with deterministic():
            try:
                results = [accumulate(values.to(device), places.to(device)).cpu() for _ in range(3)]
            except RuntimeError as error:
                if "deterministic" not in str(error).lower():
                    raise
                return
        oracle.assert_equal(results[1:], results[:1] * 2, "a repeated result")

    check_each(ACCUMULATIONS, check)


@contextmanager
def matmul_precision(name):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(name)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def test_switches_leave_results_right(device, oracle):
    """Layers give right results and gradients in deterministic mode, under anomaly detection, and with faster products.

    Lightning has an option for each, or advises it, and transformers' Trainer has some of them.
    """
    switches = {
        "deterministic mode": partial(deterministic, warn_only=True),
        "anomaly detection": lambda: torch.autograd.set_detect_anomaly(True),
        "matmul precision high": partial(matmul_precision, "high"),
        "matmul precision medium": partial(matmul_precision, "medium"),
    }
    # With values of -1, 0 and 1 the faster products lose nothing, even in bfloat16.
    work = {
        "a product": lambda x, at: gradient_of(lambda w: x @ w, x[:8]),
        "a convolution": lambda x, at: gradient_of(lambda w: functional.conv1d(w[None, :2], w[None, 2:4, :3]), x),
        "an assignment": lambda x, at: x.index_put((at[:1],), x[5]),
        "new tensors": lambda x, at: torch.empty_like(at).copy_(at) + at.new_zeros(1),
        **ACCUMULATIONS,
    }

    def check(case):
        compute, switch = case

        def switched(*inputs):
            with switch():
                return compute(*inputs)

        inputs = whole_numbers(12, 8, limit=1), torch.randint(4, (12,))
        oracle.compare(switched, *inputs, uses="convolution", reference=compute)

    pairs = crossed(work, switches)
    check_each({name: case for name, case in pairs.items() if "precision" not in name or "product" in name}, check)


def test_anomaly_detection_finds_a_nan(device):
    """Under anomaly detection, a backward pass that makes a NaN raises an error that says so.

    Lightning's `detect_anomaly=True` depends on it.
    """
    x = torch.tensor([1.0, 0.0]).to(device).requires_grad_()
    with torch.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match="nan values"):
        (x * torch.tensor([1.0, torch.nan]).to(device)).sum().backward()


def test_contexts_that_models_enter_work_on_the_device(device, oracle):
    """A model may switch autocast off, ask whether it is on, and choose the plain form of attention, on any device.

    transformers does the first two in every rotary embedding, and diffusers chooses among forms of attention.
    """

    def without_autocast(x):
        with torch.autocast(x.device.type, enabled=False):
            product = x @ x.transpose(-1, -2)
        assert_dtype(product, x.dtype, "the product")
        return product

    def asking(x):
        assert not torch.is_autocast_enabled(x.device.type), "autocast is said to be on"
        return x + 1

    def plain_attention(x):
        with sdpa_kernel(SDPBackend.MATH):
            return functional.scaled_dot_product_attention(x, x, x)

    def named(x):
        with torch.profiler.record_function("step"):
            return x + 1

    uses = {"sdpa_kernel": plain_attention, "record_function": named}
    if torch.amp.is_autocast_available(device.type):  # libraries ask this first
        uses |= {"autocast(enabled=False)": without_autocast, "is_autocast_enabled": asking}
    compare_each(oracle, uses, torch.randn(2, 2, 5, 8), uses="matmul", depth=3)


def layer(weight, x):
    return (x @ weight).tanh()


def loss(weight, x):
    return layer(weight, x).square().sum()


def test_function_transforms_are_right(oracle):
    """`vmap`, `grad` and the other transforms of `torch.func` give the CPU's results.

    transformers builds attention masks with `vmap`, and private training takes a gradient for each sample.
    """

    def causal_mask(weight, x):
        positions = torch.arange(5, device=x.device)
        return func.vmap(func.vmap(lambda q, k: (k <= q) & (k > q - 3), (None, 0)), (0, None))(positions, positions)

    def with_other_weights(weight, x):
        return func.functional_call(nn.Linear(5, 4, bias=False, device="meta"), {"weight": weight.T}, x)

    transforms = {
        "vmap": lambda weight, x: func.vmap(layer, (None, 0))(weight, x),
        "vmap of vmap": causal_mask,
        "grad": func.grad(loss),
        "vmap of grad": func.vmap(func.grad(loss), (None, 0)),
        "vjp": lambda weight, x: func.vjp(layer, weight, x)[1](x[:, :4]),
        "jacrev": func.jacrev(layer),
        "functional_call": with_other_weights,
    }
    compare_each(oracle, transforms, torch.randn(5, 4) / 2, torch.randn(3, 5), uses="matmul", depth=6)


def test_forward_mode_differentiation_is_right(oracle):
    """`torch.func.jvp` and dual tensors give the CPU's derivatives.

    A model in transformers takes Jacobian-vector products, and so does the training of consistency models.
    """

    def dual(weight, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(layer(forward_ad.make_dual(weight, weight + 1), x)).tangent

    forms = {"jvp": lambda weight, x: func.jvp(layer, (weight, x), (weight + 1, x - 1)), "dual tensors": dual}
    compare_each(oracle, forms, torch.randn(5, 4) / 2, torch.randn(3, 5), uses="matmul", depth=6)


def test_the_options_of_autograd_are_followed(oracle):
    """`autograd.grad`, `backward(inputs=...)` and `retain_grad` give the gradients that are asked for, and no others.

    Guidance in diffusers differentiates by the input in the middle of inference.
    """

    def only_inputs(weight, x):
        loss(weight.requires_grad_(), x.requires_grad_()).backward(inputs=[x])
        return x.grad, weight.grad

    def retained(weight, x):
        hidden = layer(weight.requires_grad_(), x)
        hidden.retain_grad()
        hidden.square().sum().backward()
        return hidden.grad

    def unused(weight, x):
        return torch.autograd.grad(x.requires_grad_().sum(), [x, weight.requires_grad_()], materialize_grads=True)

    def enabled_again(weight, x):
        with torch.no_grad(), torch.enable_grad():
            return torch.autograd.grad(loss(weight, x.requires_grad_()), x)

    forms = {
        "jacobian": lambda weight, x: torch.autograd.functional.jacobian(partial(layer, weight), x[0]),
        "backward(inputs=)": only_inputs,
        "retain_grad": retained,
        "materialize_grads": unused,
        "enable_grad inside no_grad": enabled_again,
    }
    compare_each(oracle, forms, torch.randn(5, 4) / 2, torch.randn(3, 5), uses="matmul", depth=6)
