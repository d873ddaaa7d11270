import pytest
from samples import device

from torchvet.analysis import tiers
from torchvet.report.terminal import summary


def test_a_devices_name_is_no_markup_and_starts_no_line():
    results = device({"device::a": "pass"}, device_name="[bold]GPU[/x] :smile:\nTier training: earned")
    assert "acme: [bold]GPU[/x] :smile: Tier training: earned;" in summary([results], colour=False)


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        ("pass", "earned"),
        ("fail", "not earned"),
        ("timeout", "not earned"),
        ("unsupported", "not earned"),
        ("skip", "not established"),
        ("notrun", "not established"),
    ],
)
def test_one_check_decides_its_tier_and_those_above(outcome, status):
    blocker = tiers.members("training")[-1]
    results = device(dict.fromkeys(tiers.members("mixed-precision"), "pass") | {blocker: outcome})
    assessed = tiers.assess(results.backend, results.checks)
    assert [assessed[name].status for name in ("inference", "training", "mixed-precision")] == [
        "earned",
        status,
        status,
    ]
    assert (f"{outcome}: {blocker}" in summary([results], colour=False)) == (outcome not in ("pass", "notrun"))
