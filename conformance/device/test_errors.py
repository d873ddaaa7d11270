"""Mistakes in the user's code are reported, and the device goes on working after those that can be caught."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional

from torchvet.probes.samples import whole_numbers
from torchvet.probes.subcases import check_each
from torchvet.supervisor.child import Died

LOOKUPS = {
    "index": lambda table, at: table[at],
    "index_select": lambda table, at: table.index_select(0, at),
    "embedding": lambda table, at: functional.embedding(at, table),
    "gather": lambda table, at: table.gather(0, at[:, None]),
}


def squared_and_gradient(x):
    product = x @ x
    return product, *torch.autograd.grad(product.sum(), x)


def assert_still_works(oracle):
    oracle.compare(squared_and_gradient, whole_numbers(5, 5).requires_grad_(), exact=True)


def test_mismatched_shapes_raise_and_do_no_harm(device, oracle):
    """Operands whose shapes do not fit raise an error, after which old tensors and new work are right."""
    values = whole_numbers(3, 4)
    held = values.to(device)
    mistakes = {
        "add": lambda: held + held.T,
        "matmul": lambda: held @ held,
        "cat": lambda: torch.cat([held, held.T]),
        "view": lambda: held.view(5, 3),
        "copy_": lambda: held.clone().copy_(torch.ones(5)),
        "sum": lambda: held.sum(2),
    }

    def check(mistake):
        try:
            result = mistake().cpu()
        except Exception:
            assert_still_works(oracle)
        else:
            raise AssertionError(f"it returned a tensor of shape {tuple(result.shape)}")

    check_each(mistakes, check)
    oracle.assert_equal(held, values, "an earlier tensor")


def test_error_in_backward_reaches_the_caller(device, oracle):
    """An exception raised during a backward pass comes out of `backward`, and later passes are right."""

    def interrupt(gradient):
        raise ValueError("raised on purpose")

    hidden = torch.ones(3).to(device).requires_grad_() * 2
    hidden.register_hook(interrupt)
    with pytest.raises(Exception, match="raised on purpose"):
        hidden.sum().backward()
    assert_still_works(oracle)


def silent_lookups(backend, progress_file):
    """The lookups that return a value for a row just past the end of their table."""
    device = backend.device(backend.index)
    table = torch.ones(4, 3).to(device)
    for look_up in LOOKUPS.values():
        look_up(table, torch.tensor([0, 3]).to(device)).cpu()
    silent = []
    for name, look_up in LOOKUPS.items():
        Path(progress_file).write_text(" ".join(silent))
        try:
            result = look_up(table, torch.tensor([0, 4]).to(device))
            backend.synchronize(result)
            (result.sum() + 1).cpu()
        except Exception:
            continue
        silent.append(name)
    return silent


def test_out_of_range_index_is_an_error(fresh_process, tmp_path):
    """An index past the end of a tensor ends in an error, however late, and never silently in a value."""
    progress = tmp_path / "progress"
    try:
        silent = fresh_process(silent_lookups, str(progress))
    except Died as death:
        # Some runtimes report a failed assertion in a kernel by aborting the process.
        aborted = "SIGABRT" in death.cause or "Fatal Python error: Aborted" in death.stacks
        if not (aborted and progress.exists()):
            raise
        silent = progress.read_text().split()
    assert not silent, f"row 4 of 4 is looked up without an error by {', '.join(silent)}"
