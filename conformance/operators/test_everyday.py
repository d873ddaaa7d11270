"""What people write around their layers: index arithmetic, masks, distributions, many rows through a few features."""

import pytest

from torchvet.testing import everyday
from torchvet.worker.cpu_reference import on_cpu


@pytest.mark.parametrize("group", everyday.GROUPS)
def test_everyday_calls(examiner, group):
    """Each call that these ordinary lines of torch make gives the CPU's results, and its gradients."""
    examiner.examine(on_cpu(everyday.calls_of, group))
