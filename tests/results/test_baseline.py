import json

import pytest
from samples import backend, check

from torchvet.errors import TorchvetError
from torchvet.results.baseline import Baseline, Expectation, differs, standing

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
        "a::new": {"outcomes": ["crash"], "reason": "boom"},
    }
    assert "acme:1" in written


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"format": 1,', "", "not a torchvet baseline"),
        ('["pass"]}', '["pass"]},', "not valid JSON.*line"),
        ('["fail"]', '["failed"]', "a::known.outcomes"),
        ('["fail"]', '["error"]', "a::known.outcomes"),
        ('"reason": "written', '"raeson": "written', "raeson"),
        ("a::flaky", "a::known", "'a::known' stands twice"),
    ],
)
def test_a_bad_baseline_is_explained(path, old, new, message):
    path.write_text(FORMAT_1.replace(old, new), encoding="utf-8")
    with pytest.raises(TorchvetError, match=f"baseline.json.*{message}"):
        Baseline.read(path)
