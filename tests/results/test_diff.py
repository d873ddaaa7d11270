"""`torchvet diff`."""

import json

import pytest
from samples import HOSTILE, check, rung, tier_checks, torchvet, write_run

STEADY = check("a::steady", "pass")


def diff(folder, *options):
    """The exit status, and each change's kind and subject."""
    run = torchvet("diff", folder / "old", folder / "new", "--format=json", *options)
    changes = [change for column in json.loads(run.stdout)["columns"] for change in column["changes"]]
    return run.exit_code, [(change["kind"], change["subject"]) for change in changes]


def between(folder, old, new, *options, **facts):
    write_run(folder / "old", records=[STEADY, *old])
    write_run(folder / "new", records=[STEADY, *new], **{"versions": {"torch": "2.14.0"}, **facts})
    return diff(folder, *options)


@pytest.mark.parametrize(
    ("old", "new", "kind", "status"),
    [
        ("pass", "fail", "regressed", 1),
        ("pass", "unsupported", "regressed", 1),
        ("pass", "skip", "regressed", 1),
        ("fail", "crash", "regressed", 1),
        ("unsupported", "fail", "regressed", 1),
        ("pass", "notrun", "missing", 1),
        ("pass", None, "missing", 1),
        ("fail", None, "missing", 0),
        ("fail", "pass", "fixed", 0),
        ("crash", "fail", "changed", 0),
        ("fail", "unsupported", "changed", 0),
        (None, "fail", "new", 0),
        ("fail", "fail", None, 0),
    ],
)
def test_a_change_of_outcome(tmp_path, old, new, kind, status):
    sides = [[check("a::x", outcome)] if outcome else [] for outcome in (old, new)]
    assert between(tmp_path, *sides) == (status, [(kind, "a::x")] if kind else [])


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (rung(1, 4), rung(1, 2), "slower"),
        (rung(1, 2), rung(1, 4), "faster"),
        (rung(1, 4, spread=2), rung(1, 2, spread=2), None),  # within the noise
        (rung(1, 4, spread=1.001), rung(1, 3.8, spread=1.001), None),  # too small to matter
        (rung(1, 4), rung(1, 4, cpu=2), None),  # a busy machine slowed both sides
        (rung(1, 4), rung(1, 2, cpu=0.5), None),  # the CPU got faster
        (rung(1, 4), rung(1, verdict="wrong"), "regressed"),
        (rung(1, verdict="failed"), rung(1, 4), "fixed"),
    ],
)
def test_a_change_of_speed(tmp_path, old, new, kind):
    changes = [(kind, "mlp training, float32, size 1")] if kind else []
    assert between(tmp_path, [old], [new]) == (int(kind in ("slower", "regressed")), changes)


def test_a_ladder_that_stops_earlier_is_no_change_but_a_bench_that_is_gone_is(tmp_path):
    assert between(tmp_path / "1", [rung(1, 2), rung(2, 3)], [rung(1, 2)]) == (0, [])
    assert between(tmp_path / "2", [rung(1, 2)], []) == (1, [("missing", "mlp training, float32")])


def test_a_tier_that_is_lost_to_a_short_run_fails_unless_that_is_allowed(tmp_path):
    changes = [("tier lost", "training"), ("missing", tier_checks()[-1].id)]
    assert between(tmp_path, tier_checks(), tier_checks()[:-1], ended=False) == (1, changes)
    assert diff(tmp_path, "--allow-missing") == (0, changes)


def test_an_operator_that_now_falls_back_is_named(tmp_path):
    name = "operators::test_forward[add-float32]"
    sides = [[check(name, "pass", measured={"placement": place})] for place in ("device", "fallback")]
    assert between(tmp_path, *sides) == (0, [("now falls back", name)])


def test_columns_pair_up_across_versions_and_a_lost_backend_is_a_regression(tmp_path):
    for side, nightly in (("old", "2.14.0.dev1"), ("new", "2.14.0.dev2")):
        write_run(tmp_path / side, "cpu", [check("a::x", "fail")], versions={"torch": "2.4.1"})
        write_run(tmp_path / side, "cpu", [check("a::x", "pass")], versions={"torch": nightly}, machine=side)
    assert diff(tmp_path) == (0, [])
    write_run(tmp_path / "old", "dml", [STEADY])
    assert diff(tmp_path) == (1, [("backend lost", "dml")])
    assert diff(tmp_path, "--allow-missing")[0] == 0
    write_run(tmp_path / "new", "dml", available=False, device_name=None)
    assert diff(tmp_path, "--allow-missing") == (1, [("backend lost", "dml")])


def test_the_verdict_names_new_failures_though_they_are_no_regression(tmp_path):
    between(tmp_path, [], [check("a::x", "crash"), check("a::y", "pass")])
    assert torchvet("diff", tmp_path / "old", tmp_path / "new").output.endswith("1 new result went wrong.\n")


def test_nothing_in_common_is_no_success(tmp_path):
    for side in ("old", "new"):
        write_run(tmp_path / side, available=False)
    assert diff(tmp_path) == (5, [])


def test_the_text_and_the_markdown_say_what_broke_and_what_else_changed(tmp_path):
    names = [f"a::{number}" for number in range(30)]
    between(tmp_path, [check(name, "pass") for name in names], [check(name, "crash", HOSTILE) for name in names])
    text, whole, markdown = (
        torchvet("diff", tmp_path / "old", tmp_path / "new", option).output
        for option in ("--format=text", "--all", "--format=markdown")
    )
    for words in ("torch: 2.13.0 -> 2.14.0", "REGRESSED (30)", "a::0: pass -> crash", "and 5 more", "30 regressions."):
        assert words in text
    assert "a::29" in whole and "\x1b" not in whole
    assert "| a::0 | pass | crash | &lt;/script&gt;" in markdown and "<img" not in markdown
