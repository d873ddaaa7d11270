import json
from types import SimpleNamespace

import pytest
from samples import backend, check

from torchvet.errors import TorchvetError
from torchvet.results.baseline import Baseline, Conditions, Expectation, Setting, differs, standing
from torchvet.runner.messages import NOT_ASKED_TO_FILL, Verdict
from torchvet.runner.recorder import RunRecorder

FORMAT_1 = """{
  "format": 1,
  "backends": {
    "acme": {
      "a::flaky": {"outcomes": ["pass", "timeout"], "reason": "hängt manchmal"},
      "a::known": {"outcomes": ["fail"], "reason": "written by hand"},
      "a::sound": {"outcomes": ["pass"]}
    },
    "acme:1": {
      "a::sound": {"outcomes": ["crash"], "reason": "the old card"}
    }
  }
}
"""


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "baseline.json").write_text(FORMAT_1, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("allowed", "outcome", "status", "fails"),
    [
        (["fail"], "fail", "expected", False),
        (["fail"], "crash", "regressed", True),
        (["fail"], "pass", "improved", True),
        (["pass"], "unsupported", "regressed", True),
        (["pass"], "skip", "regressed", True),
        (["pass"], "notrun", "regressed", True),
        (["pass", "timeout"], "timeout", "expected", False),
        (None, "pass", "new", False),
        (None, "fail", "new", True),
    ],
)
def test_standing(allowed, outcome, status, fails):
    assert standing(allowed and Expectation(outcomes=allowed), outcome) == status
    assert differs(status, outcome) == fails


@pytest.mark.parametrize(
    ("allowed", "attempts", "status"),
    [
        (["pass"], ["fail", "pass"], "flaky"),
        (None, ["fail", "crash"], "flaky"),
        (["pass"], ["fail", "fail"], "regressed"),
        (["pass", "fail"], ["fail", "pass"], "expected"),
    ],
)
def test_attempts_that_differ_are_flaky_unless_the_baseline_allows_them_all(allowed, attempts, status):
    assert standing(allowed and Expectation(outcomes=allowed), "fail", attempts) == status
    assert differs(status, "fail") == (status != "expected")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_is_read_and_written_back_unchanged(path, encoding):
    path.write_text(FORMAT_1, encoding=encoding, newline="\r\n")
    Baseline.read(path).write(path)
    assert path.read_text(encoding="utf-8") == FORMAT_1


def test_a_device_with_its_own_section_takes_that(path):
    baseline = Baseline.read(path)
    assert baseline.section(backend("acme:1", device_index=1))["a::sound"].outcomes == ["crash"]
    assert baseline.section(backend("acme:0"))["a::sound"].outcomes == ["pass"]
    assert baseline.section(backend("other")) is None


def test_an_update_keeps_what_still_holds(path):
    baseline = Baseline.read(path)
    results = [
        check("a::known", "fail", "new words"),
        check("a::new", "crash", "boom\nstack"),
        check("a::bug", "error"),
    ]
    baseline.update(backend(), results, existing={"a::known", "a::flaky", "a::new", "a::bug"})
    baseline.write(path)
    written = json.loads(path.read_text(encoding="utf-8"))["backends"]
    assert written["acme"] == {
        "a::flaky": {"outcomes": ["pass", "timeout"], "reason": "hängt manchmal"},
        "a::known": {"outcomes": ["fail"], "reason": "written by hand"},
        "a::new": {"outcomes": ["crash"], "seen": "boom"},
    }
    assert "acme:1" in written


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 3', "has format 3"),
        ('"format": 1,', "", "not a torchvet baseline"),
        ('["pass"]}', '["pass"]},', "not valid JSON.*line"),
        ('["fail"]', '["failed"]', "a::known.outcomes"),
        ('["fail"]', '["error"]', "a::known.outcomes"),
        ('"reason": "written', '"raeson": "written', "raeson"),
        ("a::flaky", "a::known", "'a::known' stands twice"),
        ('["pass"]}', '["pass"], "when": [{"outcomes": ["fail"]}]}', "a::sound.when.0.*needs one of torch, os"),
        ('["pass"]}', '["pass"], "when": [{"outcomes": ["fail"], "os": "Windos"}]}', "'Windos' is not linux"),
        ('["pass"]}', '["pass"], "when": [{"outcomes": ["fail"], "torch": "2.4"}]}', "needs a comparison"),
        ('["pass"]}', '["pass"], "when": [{"outcomes": ["fail"], "driver": ">=new"}]}', "not a range of versions"),
        ('["pass"]}', '["pass"], "when": [{"outcomes": ["fail"], "pytorch": "<2"}]}', "pytorch"),
    ],
)
def test_a_bad_baseline_is_explained(path, old, new, message):
    path.write_text(FORMAT_1.replace(old, new), encoding="utf-8")
    with pytest.raises(TorchvetError, match=f"baseline.json.*{message}"):
        Baseline.read(path)


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        ({"torch": "==2.6.*"}, True),
        ({"torch": ">=2.6"}, True),  # a nightly counts as its release
        ({"torch": ">=2.4,<2.6"}, False),
        ({"os": "Darwin"}, True),
        ({"os": "windows"}, False),
        ({"driver": ">=25,<25.1"}, True),
        ({"driver": "<3"}, False),  # 1.4 is the API's version
        ({"driver": "vulkan 1.4*"}, True),
        ({"device": "*RX 7?00*"}, True),
        ({"torch": ">=2.6", "os": "linux"}, False),
    ],
)
def test_conditions(conditions, holds):
    setting = Setting("2.6.0a0+git1", "macos", "Vulkan 1.4, driver 25.0.7", "AMD Radeon RX 7900")
    assert Conditions(**conditions).hold(setting) == holds
    assert not Conditions(**conditions).hold(Setting("", "", "", ""))


@pytest.mark.parametrize("outcome", ["crash", "pass"])
def test_a_reason_outlives_its_outcome_and_is_named_for_review(path, outcome):
    baseline = Baseline.read(path)
    assert baseline.update(backend(), [check("a::known", outcome, "new words")], None) == ["a::known"]
    assert baseline.expectations(backend())["a::known"].model_dump(exclude_defaults=True) == {
        "outcomes": [outcome],
        "reason": "written by hand",
    }


def test_an_update_for_one_torch_leaves_the_others_alone(path):
    old, new = (backend(versions={"torch": version}) for version in ("2.4.1+cpu", "2.13.0"))
    for outcome, only_for in (("fail", ["torch"]), ("crash", ["torch"]), ("timeout", [])):
        baseline = Baseline.read(path)
        baseline.update(old, [check("a::sound", outcome, "boom")], None, only_for)
        baseline.write(path)
        assert Baseline.read(path).expectations(old)["a::sound"].outcomes == [outcome]
        assert Baseline.read(path).expectations(new)["a::sound"].outcomes == ["pass"]
    assert json.loads(path.read_text(encoding="utf-8"))["backends"]["acme"]["a::sound"] == {
        "outcomes": ["pass"],
        "when": [{"torch": "==2.4.*", "outcomes": ["timeout"], "seen": "boom"}],
    }
    with pytest.raises(TorchvetError, match="driver here, which is not known"):
        baseline.update(old, [], None, ["driver"])


def test_an_update_accepts_each_outcome_of_a_flaky_check(path):
    baseline = Baseline.read(path)
    baseline.update(backend(), [check("a::sound", "fail", attempts=("fail", "pass"))], None)
    assert baseline.expectations(backend())["a::sound"].outcomes == ["pass", "fail"]


def test_an_update_of_one_device_leaves_the_section_that_it_borrowed_alone(path):
    baseline = Baseline.read(path)
    baseline.update(backend("acme:2", device_index=2), [check("a::sound", "fail")], None)
    assert [baseline.backends[name]["a::sound"].outcomes for name in ("acme", "acme:2")] == [["pass"], ["fail"]]


def test_a_second_defect_in_a_check_that_fails_is_a_regression(tmp_path):
    baseline, path = Baseline(), tmp_path / "baseline.json"
    baseline.update(backend(), [check("a::x", "fail", fingerprints=["wrong: elu in float32"])], None)
    baseline.write(path)
    expected = Baseline.read(path).expectations(backend())["a::x"]
    assert standing(expected, "fail", (), ["wrong: elu in float32"]) == "expected"
    assert standing(expected, "fail", (), ["wrong: elu in float32", "wrong: mm in half"]) == "regressed"
    # A baseline of format 1 cannot tell.
    expected.defects = []
    assert standing(expected, "fail", (), ["wrong: mm in half"]) == "expected"


def test_a_new_failure_under_one_torch_is_not_expected_of_the_others(path):
    old, new = (backend(versions={"torch": version}) for version in ("2.4.1", "2.13.0"))
    (baseline := Baseline.read(path)).update(old, [check("a::new", "fail")], None, ["torch"])
    assert [baseline.expectations(one)["a::new"].outcomes for one in (old, new)] == [["fail"], ["pass"]]


def recorder_of(path, update, device=None):
    recorder = RunRecorder(None, False, path, update, ())
    recorder.admit(SimpleNamespace(record=device or backend()))
    return recorder


def test_an_update_keeps_what_another_run_wrote_meanwhile(path):
    devices = [backend(name) for name in ("one", "two")]
    for recorder, device in zip([recorder_of(path, True, one) for one in devices], devices, strict=True):
        recorder.settle_baseline(device, None)
    assert Baseline.read(path).backends.keys() >= {"one", "two"}


def test_checks_in_a_file_that_was_not_collected_are_not_missing(path):
    path.write_text(FORMAT_1.replace("a::known", "test_own.py::test_a"), encoding="utf-8")
    suite = ["a::flaky", "a::sound"]
    assert recorder_of(path, False).settle_baseline(backend(), suite) == []
    assert recorder_of(path, False).settle_baseline(backend(), [*suite, "test_own.py::test_b"]) == [
        "test_own.py::test_a"
    ]


@pytest.mark.parametrize("update", [False, True])
def test_a_run_without_fill_memory_says_nothing_of_such_a_check(path, update):
    recorder, known = recorder_of(path, update), SimpleNamespace(id="a::known", area="a", promise="")
    assert recorder.enter(backend(), backend(), known, [Verdict("skip", NOT_ASKED_TO_FILL)], 0).baseline == "expected"
    recorder.settle_baseline(backend(), None)
    assert Baseline.read(path).expectations(backend())["a::known"].outcomes == ["fail"]


@pytest.mark.parametrize(("found", "status"), [("raises", "expected"), ("wrong", "regressed")])
def test_a_refusal_that_loses_its_text_is_no_new_defect(found, status):
    expected = Expectation(outcomes=["fail"], defects=["missing: topk in half"])
    assert standing(expected, "fail", fingerprints=[f"{found}: topk in half"]) == status
