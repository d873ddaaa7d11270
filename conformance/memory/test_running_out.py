"""Running out of memory, always under a cap: no device is really filled."""

import pytest
import torch

from torchvet.checks import requires
from torchvet.errors import is_out_of_memory
from torchvet.testing.memory import MB, quiet_memory
from torchvet.workloads.models import MODELS, loss_and_gradients

pytestmark = requires("memory_cap")

HEADROOM = 128 * MB


@pytest.fixture
def memory(backend):
    with quiet_memory(backend) as memory:
        yield memory


@pytest.fixture
def too_much(backend, device, memory):
    """Caps the device a little above what is held, and gives a size far over the cap that the device has room for."""
    warm = MODELS["mlp"]
    loss_and_gradients(warm.build().to(device), *(part.to(device) for part in warm.batch()))  # for the workspaces
    # An allocator may take a heap of 1 GiB for its first large block. That must come before the cap, and stay.
    anchor = memory.block(16 * MB)
    memory.release()
    held = max([*memory.held().values(), memory.read() if backend.memory_stats() else 0])
    size = min((backend.total_memory(backend.index) or 4096 * MB) // 2, 1280 * MB)
    if size < 2 * HEADROOM:
        pytest.skip("the device has too little memory")
    backend.memory_cap()(held + HEADROOM, device)
    yield size
    backend.memory_cap()(None, device)
    del anchor


def refusal(backend, work):
    """Whether the error says that memory ran out, and its text. The error itself would keep tensors alive."""
    try:
        backend.synchronize(work())
    except (RuntimeError, MemoryError) as error:
        return is_out_of_memory(error), f"{type(error).__name__}: {error}"
    pytest.fail("an allocation far over the cap succeeded")


def test_running_out_raises_an_error_that_says_so(backend, device, too_much):
    """An allocation over the cap raises an error that can be told from others, as batch size finders need."""
    is_clear, text = refusal(backend, lambda: torch.empty(too_much // 4, device=device))
    assert is_clear, f"the error does not say that memory ran out: {text}"


def test_training_goes_on_after_running_out(backend, device, oracle, memory, too_much):
    """After running out of memory again and again, live tensors are intact, nothing is lost, and training is right."""
    kept = memory.block(4 * MB, 7.0)
    weight = torch.ones(4 * MB).to(device).requires_grad_()

    def too_large_a_step():
        hidden = weight.tanh()
        return hidden.sum() + torch.empty(too_much // 4, device=device)[0]

    for _ in range(10):  # their activations add up to more than the headroom
        refusal(backend, too_large_a_step)
        memory.settle()
    memory.block(HEADROOM // 2)
    oracle.assert_equal(kept, torch.full((MB,), 7.0), "a tensor from before")
    model = MODELS["mlp"]
    oracle.compare(loss_and_gradients, model.build(), *model.batch(), uses=model.uses, depth=model.depth)


def test_the_cache_is_given_up_before_running_out(memory, too_much):
    """A large tensor fits under the cap where dropped small ones have left enough room, with no call to free them."""
    blocks = [memory.block(MB // 2) for _ in range(HEADROOM * 5 // 4 // MB)]
    del blocks
    memory.settle()
    assert memory.block(HEADROOM * 5 // 8)[-1].item() == 1


def test_the_cap_can_be_lifted(backend, device, too_much):
    """What was refused under the cap can be allocated once the cap is lifted."""
    stats = backend.memory_stats()
    if stats and stats.free_and_total and stats.free_and_total(device)[0] < 1.5 * too_much:
        pytest.skip("too little of the device's memory is free")
    refusal(backend, lambda: torch.empty(too_much // 4, device=device))
    backend.memory_cap()(None, device)
    torch.empty(too_much // 4, device=device)
