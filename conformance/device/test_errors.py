"""Mistakes in the user's code are reported, and the device goes on working after those that can be caught."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from torchvet.checks import Unsupported
from torchvet.errors import is_refusal
from torchvet.testing.samples import whole_numbers
from torchvet.testing.subcases import check_each
from torchvet.worker.supervisor import Died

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
        except Exception as error:
            if is_refusal(error):  # it never looked at the shapes
                raise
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


def try_lookups(backend, progress_file):
    """Note for each remaining lookup whether it returns a value for a row just past the end of its table."""
    device, progress = backend.device(backend.index), Path(progress_file)
    table, is_silent = torch.ones(4, 3).to(device), json.loads(progress.read_text())

    def look_up(name, row):
        result = LOOKUPS[name](table, torch.tensor([0, row]).to(device))
        backend.synchronize(result)
        result.cpu()
        (table + 1).cpu()  # the error may come with the next kernel

    for place, name in enumerate([name for name in LOOKUPS if name not in is_silent]):
        try:
            look_up(name, 3)
        except Exception:
            if place == 0:
                raise
            return  # on a GPU the first error ends all work, so the rest need a new process
        is_silent[name] = False
        progress.write_text(json.dumps(is_silent))
        with suppress(Exception):
            look_up(name, 4)
            is_silent[name] = True
        progress.write_text(json.dumps(is_silent))


def test_out_of_range_index_is_an_error(fresh_process, tmp_path):
    """An index past the end of a tensor ends in an error, however late, and never silently in a value."""
    progress, is_silent = tmp_path / "progress", {}
    progress.write_text("{}")
    while len(is_silent) < len(LOOKUPS):
        try:
            fresh_process(try_lookups, str(progress))
        except Unsupported:
            if any(json.loads(progress.read_text()).values()):
                break
            raise
        except Died as death:
            # Some runtimes report a failed assertion in a kernel by aborting the process.
            aborted = "SIGABRT" in death.cause or "Fatal Python error: Aborted" in death.stacks
            if not (aborted and json.loads(progress.read_text()) != is_silent):
                raise
        is_silent = json.loads(progress.read_text())
    silent = [name for name, is_so in json.loads(progress.read_text()).items() if is_so]
    assert not silent, f"row 4 of 4 is looked up without an error by {', '.join(silent)}"
