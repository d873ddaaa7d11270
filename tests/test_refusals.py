"""Telling a backend that lacks something from one that has broken."""

import io

import pytest

from torchvet.errors import is_refusal, refused_operator


class OperatorNotFound(Exception):
    pass


class AcceleratorError(RuntimeError):
    pass


def raised_by(mistake):
    with pytest.raises(TypeError) as caught:
        mistake()
    return caught.value


@pytest.mark.parametrize(
    ("error", "operator"),
    [
        (NotImplementedError(), ""),
        (NotImplementedError("Could not run 'aten::mm.out' with arguments from the 'acme' backend."), "aten::mm.out"),
        (OperatorNotFound("Operator with name aten::neg_ has no lowering"), "aten::neg_"),
        (RuntimeError("\"addmm_cuda\" not implemented for 'Long'"), "addmm_cuda"),
        (RuntimeError("GET was unable to find an engine to execute this computation"), ""),
        (RuntimeError("Divisor override isn't supported for DirectML."), ""),
        (RuntimeError("DirectML scatter doesn't allow partially modified dimensions."), ""),
        (RuntimeError("makeDeviceForHostname(): unsupported gloo device"), ""),
        (RuntimeError("UntypedStorage.resize_: got unexpected device type mps"), ""),
        (TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64."), ""),
    ],
)
def test_refusals(error, operator):
    assert is_refusal(error)
    assert refused_operator(error) == operator


@pytest.mark.parametrize(
    "error",
    [
        AcceleratorError("CUDA error: operation not supported"),
        RuntimeError("CUDA error: operation not supported"),
        RuntimeError("unsupported operation: more than one element of the written-to tensor refers to a single"),
        io.UnsupportedOperation("fileno"),
        AssertionError("the result is unsupported"),
        NotImplementedError("INTERNAL ASSERT FAILED"),
        RuntimeError("Invalid parameter."),
        RuntimeError("out of memory: a block of this size is not supported"),
        raised_by(lambda: object() >= 0),
        raised_by(lambda: None + 1),
        raised_by(lambda: exec("(1,)[0] = 2")),
    ],
    ids=repr,
)
def test_errors_that_only_sound_like_refusals(error):
    assert not is_refusal(error)
