"""The size of a step, in terms that hold across architectures."""

from typing import Literal, NamedTuple

Family = Literal["dense", "convolutional", "attention", "recurrent"]

# A CPU does about this many FLOPs in the time that it takes to move a byte.
_FLOPS_PER_BYTE = 5


class Work(NamedTuple):
    flops: int
    # Bytes that operators read and write.
    traffic: int
    operators: int
    # Bytes needed on the device.
    memory: int
    family: Family

    @property
    def per_operator(self) -> float:
        """A device pays more than the CPU to start an operator, and less to run it: this figure decides."""
        return max(1.0, (self.flops + _FLOPS_PER_BYTE * self.traffic) / self.operators)
