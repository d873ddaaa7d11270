"""One model on a group of devices, in plain torch."""

import torchvet
from torchvet.testing.course import sgd
from torchvet.testing.device_groups import Observed


def test_a_model_on_a_device_group_trains(backend, other_device, oracle):
    """Groups share no device. With a teacher and a student on one, each stays on its own, and learns as on the CPU."""
    groups = torchvet.device_groups(backend, 2)
    members = [device for group in groups for device in group]
    assert len(set(members)) == len(members) == backend.device_count() // 2 * 2, f"the groups are {groups}"
    group, run = next((one for one in groups if backend.device() in one), groups[0]), Observed()
    run.model.place(group)
    optimizer = sgd(run.model.student.parameters())
    for inputs, _ in run.course.batches:
        optimizer.zero_grad()
        run.model(inputs.to(group[0])).backward()
        optimizer.step()
    for half, device in zip((run.model.teacher, run.model.student), group, strict=True):
        assert {parameter.device for parameter in half.parameters()} == {device}
    run.assert_right(oracle, group)
