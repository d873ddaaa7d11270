"""Kernels that take the current device, or the first one, for that of their tensors."""

import torch

from torchvet.calls.call import Refused, Right, Wrong
from torchvet.testing.combinations import FAMILIES
from torchvet.testing.operators.trial import Trial
from torchvet.testing.subcases import check_each


def test_what_is_right_on_one_device_is_right_on_another(backend, oracle, other_device):
    """With each value of its options, an operator is right on a device that is not the current one."""
    here, there = (Trial(backend, lambda: oracle.precision, device) for device in (None, other_device))
    here.measures_errors = there.measures_errors = False

    def check(family):
        for spec in family.small_calls(backend, torch.initial_seed()):
            call = spec.make(0)
            if isinstance(finding := there(call), Wrong | Refused) and isinstance(here(call), Right):
                raise AssertionError(f"{call}: {finding.message if isinstance(finding, Wrong) else finding.reason}")

    check_each(FAMILIES, check)
