"""Dtypes, views, resizing and serialization."""

import copy
import io
import pickle
from collections.abc import Callable

import torch
from pytest import raises
from torch import Tensor


def same_as_cpu(compute: Callable[[Tensor], Tensor]) -> None:
    expected = compute(torch.arange(24.0).reshape(2, 3, 4))
    result = compute(torch.arange(24.0, device="sim:1").reshape(2, 3, 4))
    assert str(result.device) == "sim:1"
    torch.testing.assert_close(result.cpu(), expected)
    assert (result.stride(), result.storage_offset()) == (expected.stride(), expected.storage_offset())


def check_dtypes_survive_a_round_trip() -> None:
    names = "bool uint8 int8 int16 int32 int64 uint16 float16 bfloat16 float64 complex64 complex128 float8_e5m2"
    for name in names.split():
        values = torch.tensor([0, 1, 3]).to(getattr(torch, name))
        assert values.to("sim:0").to("sim:1").cpu().tolist() == values.tolist()


def check_views_and_layouts() -> None:
    same_as_cpu(lambda x: x[1, :, ::2])
    same_as_cpu(lambda x: x.permute(2, 0, 1) * 2)
    same_as_cpu(lambda x: x.unfold(2, 2, 1).contiguous(memory_format=torch.channels_last))
    same_as_cpu(lambda x: (x[:, 1].t().mul_(2), x)[1])
    same_as_cpu(lambda x: x.view(torch.int32) >> 1)
    same_as_cpu(lambda x: torch.complex(x, x).conj().imag.clone())
    same_as_cpu(lambda x: torch.complex(x[0], x[1]).mH @ torch.complex(x[1], x[0]))
    same_as_cpu(lambda x: torch.fft.ifft(torch.fft.fft(x).conj()))


def check_python_numbers_promote_as_on_the_cpu() -> None:
    same_as_cpu(lambda x: torch.where(x > 3, x.half(), 0.5) % 2)
    same_as_cpu(lambda x: (x.int() & 3) // 2 + 2 ** x.long() * 0.5)
    same_as_cpu(lambda x: torch.xlogy(2, x[0, 0, 1]).copysign(-1))


def check_outputs_are_resized_and_views_follow() -> None:
    same_as_cpu(lambda x: torch.add(x, 1, out=x.new_empty(0)))
    same_as_cpu(lambda x: torch.max(x, 1, out=(x.new_empty(0), x.new_empty(0, dtype=torch.long)))[1])
    x = torch.arange(4.0, device="sim")
    view = x[:2]
    x.resize_(1000)[0] = 7
    assert (view.tolist(), x[:4].tolist()) == ([7, 1], [7, 1, 2, 3])


def check_fresh_memory_is_garbage() -> None:
    assert torch.empty(3, device="sim").isnan().all()


def check_an_error_leaves_the_device_usable() -> None:
    x = torch.ones(2, device="sim")
    with raises(IndexError):
        x[torch.tensor([5])]
    assert x.sum().item() == 2


def check_copies_keep_values_devices_and_sharing() -> None:
    base = torch.arange(6.0, device="sim:1")
    file = io.BytesIO()
    torch.save([base, base[2:]], file)

    def load(location: str | None) -> list[Tensor]:
        return torch.load(io.BytesIO(file.getvalue()), map_location=location)

    copies = [("sim:1", copy.deepcopy([base, base[2:]])), ("sim:1", load(None))]
    for device, (whole, part) in [*copies, ("cpu", load("cpu")), ("sim:0", load("sim:0"))]:
        whole += 1
        assert (str(part.device), part.tolist()) == (device, [3, 4, 5, 6])
    assert torch.equal(pickle.loads(pickle.dumps(base)), base)
    assert repr(base[:2]) == "tensor([0., 1.], device='sim:1')"
