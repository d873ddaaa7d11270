"""Memory that is handed out again. These need no counters."""

import torch
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from torchvet.checks import level
from torchvet.testing.memory import KB, most_for, quiet_memory
from torchvet.testing.strategies import explore
from torchvet.testing.subcases import check_each

# In float32 elements, on both sides of the sizes at which allocators round up or change pools.
LENGTHS = (1, 129, 5000, 2**18, 2**18 + 1, 2**20 + 3)
a_length, a_choice = strategies.sampled_from(LENGTHS), strategies.integers(0, 7)


@level("quick")
def test_reused_memory_does_not_show_through(backend, device, oracle):
    """Tensors that must start as zeros do so on memory that other values have just left."""

    def gradient_of_one_element(like):
        like.requires_grad_()[0].backward()
        return like.grad[1:]

    makers = {
        "zeros": lambda like: torch.zeros(like.shape, device=device),
        "zeros_like": torch.zeros_like,
        "padding": lambda like: torch.nn.functional.pad(like[:1], (0, len(like) - 1))[1:],
        "an unused gradient": gradient_of_one_element,
    }

    def check(make):
        for length in (129, 2**18 + 1):
            like = torch.ones(length).to(device)
            backend.synchronize(*[torch.full((length,), torch.nan).to(device) for _ in range(3)])
            zeros = make(like)
            oracle.assert_equal(zeros, torch.zeros(zeros.shape), f"the tensor of {length} elements")

    check_each(makers, check)


class Allocations(RuleBasedStateMachine):
    """Each live tensor holds a number of its own, so two that overlap cannot both be right."""

    def __init__(self, backend, memory):
        super().__init__()
        self.backend, self.memory = backend, memory
        self.live, self.made = [], 0
        self.baseline = backend.memory_stats() and memory.read()

    @rule(length=a_length)
    def upload(self, length):
        self.made += 100
        self.live.append((torch.full((length,), float(self.made)).to(self.memory.device), self.made))

    @precondition(lambda self: self.live)
    @rule(which=a_choice)
    def compute(self, which):
        tensor, value = self.live[which % len(self.live)]
        self.live.append((tensor + 1, value + 1))

    @precondition(lambda self: self.live)
    @rule(which=a_choice)
    def drop(self, which):
        del self.live[which % len(self.live)]

    @precondition(lambda self: self.backend.cache_release())
    @rule()
    def empty_the_cache(self):
        self.backend.cache_release()()

    @precondition(lambda self: self.live)
    @rule()
    def inspect(self):
        for number, (tensor, value) in enumerate(self.live):
            assert torch.all(tensor.cpu() == value), f"live tensor {number} no longer holds {value} throughout"
        if self.backend.memory_stats():
            sizes, booked = [tensor.nbytes for tensor, _ in self.live], self.memory.read() - self.baseline
            # MPS gives a small tensor a whole cached block, up to 32 MB larger, and counts all of it.
            is_near = sum(sizes) - KB <= booked <= len(sizes) * most_for(4 * max(LENGTHS))
            assert is_near, f"live tensors take {sum(sizes):,} bytes, and {booked:,} are counted"

    def teardown(self):
        try:
            self.inspect()
        finally:
            self.live.clear()


def test_any_sequence_of_allocations_keeps_tensors_apart(backend):
    """Whatever the order of making, dropping and emptying the cache, live tensors keep their values and are counted."""
    with quiet_memory(backend) as memory:
        for length in LENGTHS:  # a first use may leave a workspace or a constant
            backend.synchronize(torch.ones(length).to(memory.device) + 1)
        explore(lambda: Allocations(backend, memory), sequences=25, steps=20)
