"""Tensors of more than 2^31 elements, where a 32-bit index wraps round. They are built and sampled on the device."""

import gc

import psutil
import pytest
import torch

from torchvet.checks import level, requires, tick
from torchvet.testing.samples import require_dtype

pytestmark = [level("full"), pytest.mark.alone]

# No single dimension is large: only the count of elements is.
COLUMNS = 2**15
ROWS = 2**16 + 6
ELEMENTS = ROWS * COLUMNS
# The first row, those on both sides of element 2^31, and the last.
SAMPLED_ROWS = (0, 2**16 - 1, 2**16, ROWS - 1)


@pytest.fixture
def require_room(backend, device):
    def make_room():
        gc.collect()  # the traceback of a failed check holds on to its tensors
        if release := backend.cache_release():
            release()

    def require(nbytes):
        make_room()
        stats = backend.memory_stats()
        has_reading = stats and stats.free_and_total
        free = stats.free_and_total(device)[0] if has_reading else backend.total_memory(backend.index)
        if free is None:
            pytest.skip("the size of the device's memory is unknown")
        # Any device may keep its tensors, or staging copies of them, in host memory.
        if free < 1.5 * nbytes or psutil.virtual_memory().available < 2.5 * nbytes:
            pytest.skip(f"the device and the host do not both have {nbytes / 2**30:.0f} GiB with room to spare")

    yield require
    make_room()


def labels(dtype):
    """A column with a small number for each row, different in rows that lie 2^31 elements apart."""
    return (torch.arange(ROWS) % 61 + 1).to(dtype)[:, None]


def labelled(device, dtype):
    tensor = labels(dtype).to(device).expand(ROWS, COLUMNS).contiguous()
    tick()
    return tensor


def assert_rows(oracle, tensor, column, what):
    for row in SAMPLED_ROWS:
        oracle.assert_equal(tensor[row], column[row].expand(COLUMNS), f"row {row} of {what}")


@requires("int8")
def test_elementwise_operators_pass_31_bits(device, oracle, require_room):
    """Copies, arithmetic and fills reach the elements on both sides of 2^31, and the last."""
    require_dtype(device, torch.int8)
    require_room(2 * ELEMENTS)
    tensor, column = labelled(device, torch.int8), labels(torch.int8)
    assert_rows(oracle, tensor, column, "a copy")
    assert_rows(oracle, tensor + tensor, column * 2, "a sum")
    assert_rows(oracle, tensor.fill_(-3), torch.full_like(column, -3), "a filled tensor")


@requires("int8")
def test_cat_passes_31_bits(device, oracle, require_room):
    """A concatenation of more than 2^31 elements writes its whole result, and nothing outside it."""
    require_dtype(device, torch.int8)
    require_room(2 * ELEMENTS)
    column = labels(torch.int8)
    parts = [half.to(device).expand(-1, COLUMNS).contiguous() for half in column.chunk(2)]
    bystander = torch.ones(2**20).to(device)
    tick()
    assert_rows(oracle, torch.cat(parts), column, "the result")
    oracle.assert_equal(bystander, torch.ones(2**20), "another tensor")
    oracle.assert_equal(parts[0][0], column[0].expand(COLUMNS), "the first input")


@requires("int8")
def test_reductions_and_lookups_pass_31_bits(device, oracle, require_room):
    """A value that lies past element 2^31 is found by a reduction, and by its index."""
    require_dtype(device, torch.int8)
    require_room(2 * ELEMENTS)
    flat = labelled(device, torch.int8).view(-1)
    flat[-2:-1].fill_(99)
    peak = torch.tensor([99], dtype=torch.int8)
    oracle.assert_equal(flat.max(), peak[0], "the maximum")
    oracle.assert_equal(flat[torch.tensor([ELEMENTS - 2]).to(device)], peak, "the element at its index")


@requires("bfloat16")
def test_whole_equals_its_pieces_past_31_bits(device, oracle, require_room):
    """A bfloat16 computation on more than 2^31 elements gives each row what it gives that row alone."""
    require_dtype(device, torch.bfloat16)
    require_room(2 * ELEMENTS)
    tensor = labelled(device, torch.bfloat16)
    assert_rows(oracle, tensor, labels(torch.bfloat16), "a copy")
    weights = torch.randint(1, 4, (COLUMNS,)).bfloat16().to(device)
    alone = {row: (tensor[row] * weights).cpu() for row in SAMPLED_ROWS}
    tensor.mul_(weights)
    for row, expected in alone.items():
        oracle.assert_equal(tensor[row], expected, f"row {row}")
