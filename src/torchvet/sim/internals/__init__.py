"""The private API of torch on which the device is built. A new torch release is most likely to break this package.

    backend      claims the PrivateUse1 slot, and works round the limits of its Python device guard
    tensors      builds device storages and tensors, which torch cannot allocate without a C++ allocator
    dispatch     finds operators, and registers and calls their kernels
    overrides    replaces the few torch functions that bypass the dispatcher
    collectives  gives the device a process group

It knows nothing of the device's behaviour, which it is handed as functions.
"""

from functools import reduce

from torchvet.errors import BackendUnavailable

DEVICE_TYPE = "sim"

_NEEDED = (
    "_C._acc.DeviceGuard",
    "_C._construct_storage_from_data_pointer",
    "_C._dynamo.eval_frame.set_code_exec_strategy",
    "UntypedStorage._swap_data_ptr_",
)


def require_support() -> None:
    """Raise `BackendUnavailable` unless this torch, in this process, can host the device."""
    import torch

    for path in _NEEDED:
        try:
            reduce(getattr, path.split("."), torch)
        except AttributeError:
            raise BackendUnavailable(
                f"torch {torch.__version__} cannot host the simulated device: it lacks torch.{path}."
                " Use torch 2.13 or later."
            ) from None
    holder = torch._C._get_privateuse1_backend_name()
    if holder not in (DEVICE_TYPE, "privateuseone") or hasattr(torch, "privateuseone"):
        raise BackendUnavailable(
            f"torch has room for one plug-in device, and {holder!r} has taken it."
            " If that loads by itself, set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
        )
