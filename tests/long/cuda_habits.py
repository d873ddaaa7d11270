"""What scripts for CUDA commonly do. Each function must hold under `torchvet exec`, on any backend."""

import io
import sys
import threading
import warnings

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

TYPE = sys.argv[1]


def is_there(*tensors):
    return all(one.device.type == TYPE for one in tensors)


def ways_to_the_device():
    x = torch.arange(3.0)
    moved = [
        x.cuda(),
        x.cuda(0),
        x.to("cuda"),
        x.to(0),
        x.to(device="cuda:0"),
        x.to(torch.device("cuda"), torch.float32),
    ]
    moved += [torch.arange(3.0, device="cuda"), x.type(torch.cuda.FloatTensor), torch.cuda.FloatTensor([0, 1, 2])]
    moved += [x.pin_memory().to("cuda", non_blocking=True), torch.tensor([0.0, 1, 2], device=torch.device(0))]
    with torch.device("cuda"):
        moved.append(torch.arange(3.0))
    assert is_there(*moved) and all(one.tolist() == [0, 1, 2] and one.is_cuda for one in moved)
    assert not x.is_cuda and x.to("cpu") is x


def questions_about_the_device():
    assert torch.cuda.is_available() and torch.cuda.device_count() >= 1 and torch.cuda.current_device() == 0
    assert torch.cuda.get_device_name(0) == torch.cuda.get_device_properties("cuda:0").name
    torch.cuda.set_device(0)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() >= 0


def events_and_streams():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.ones(2, device="cuda") * 2
    torch.cuda.current_stream().wait_stream(stream)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 0 and x.tolist() == [2, 2]


def generators():
    first, second = (torch.randn(4, generator=torch.Generator("cuda").manual_seed(1), device="cuda") for _ in range(2))
    assert is_there(first) and first.tolist() == second.tolist()
    assert isinstance(torch.default_generator, torch.Generator)


def ties_and_optimizers_outlast_a_move():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    optimizer, before = torch.optim.AdamW(model.parameters(), 0.1, fused=True), model[0].weight.tolist()
    nn.DataParallel(model)(torch.ones(1, 2)).sum().backward()
    optimizer.step()
    assert nn.DataParallel(nn.L1Loss(), [0, 1], dim=1)(torch.arange(4.0)[None], torch.zeros(1, 4)).tolist() == [
        0.5,
        2.5,
    ]
    assert model[1].weight is model[0].weight and is_there(model[0].weight) and model[0].weight.tolist() != before


def mixed_precision():
    model = nn.Linear(4, 1).to("cuda")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for scaler in (torch.amp.GradScaler("cuda", init_scale=8.0), torch.cuda.amp.GradScaler(8.0)):
        optimizer.zero_grad()
        with torch.autocast("cuda"), torch.cuda.amp.autocast():
            loss = model(torch.ones(1, 4, device="cuda")).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert model.weight.grad.tolist() == [[1, 1, 1, 1]]


def custom_functions_see_autocast():
    class Wide(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda")
        def forward(ctx, x):
            ctx.seen = torch.is_autocast_enabled()
            return x.clone()

    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    with torch.autocast("cuda", torch.bfloat16), torch.autocast("cuda"):
        assert (x @ x).dtype == (torch.bfloat16 if Wide.apply(x).grad_fn.seen else torch.float32)


def seeds_reach_the_device():
    draws = [torch.manual_seed(seed) and torch.rand(3, device="cuda").tolist() for seed in (1, 2, 1)]
    assert draws[0] == draws[2] != draws[1]


def modules_that_move_one_by_one_stay_tied():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = first.weight
    assert first.cuda().weight is second.cuda().weight and isinstance(first.weight, torch.cuda.FloatTensor)


def checkpoints():
    file = io.BytesIO()
    torch.save({"weight": torch.ones(2).cuda(), "epoch": 3}, file)
    for place, kind in (("cuda", TYPE), (torch.device("cuda", 0), TYPE), ("cpu", "cpu")):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place, weights_only=False)
        assert (loaded["weight"].device.type, loaded["weight"].tolist(), loaded["epoch"]) == (kind, [1, 1], 3)


def a_checkpoint_from_cuda():
    file = io.BytesIO()
    torch.save(torch.ones(2), file, _use_new_zipfile_serialization=False)
    loaded = torch.load(io.BytesIO(file.getvalue().replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")))
    assert is_there(loaded) and loaded.tolist() == [1, 1]


def threads_and_the_backward_pass():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(1, device="cuda")))
    thread.start()
    thread.join()
    x = made[0].requires_grad_()
    x.register_hook(lambda gradient: gradient * torch.full((1,), 3.0, device="cuda"))
    (x * x).backward()
    assert is_there(x) and x.grad.tolist() == [6]


def checkpointing_gives_the_gradient_of_the_forward_pass():
    def block(x, factor=1):
        return torch.nn.functional.dropout(x) * factor

    for options in ({"use_reentrant": True}, {"use_reentrant": False, "factor": 3}):
        x = torch.ones(40, device="cuda", requires_grad=True)
        (y := checkpoint(block, x, **options)).sum().backward()
        assert x.grad.tolist() == y.tolist() and max(y.tolist()) == 2 * options.get("factor", 1)


def a_loader_with_a_worker():
    loader = DataLoader(range(4), batch_size=2, num_workers=1, pin_memory=True)
    assert [one.cuda(non_blocking=True).tolist() for one in loader] == [[0, 1], [2, 3]]


def what_has_no_counterpart_says_so():
    for call, words in ((torch.cuda.CUDAGraph, "no counterpart"), (lambda: torch.ones(1).to("cuda:7"), "no cuda:7")):
        try:
            call()
        except Exception as error:
            assert words in str(error)
        else:
            raise AssertionError(words)


def a_warning_names_the_line_of_the_script():
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        sys.stderr, stderr = io.StringIO(), sys.stderr
        torch.tensor(torch.ones(1))
        shown, sys.stderr = sys.stderr.getvalue(), stderr
    assert "torch.tensor(torch.ones(1))" in shown, shown


HABITS = [one for one in list(vars().values()) if getattr(one, "__module__", "") == __name__ and one is not is_there]

if __name__ == "__main__":
    for habit in HABITS:
        try:
            habit()
            print("ok", habit.__name__)
        except Exception as error:
            print("FAILED", habit.__name__, repr(error))
            sys.excepthook(*sys.exc_info())
