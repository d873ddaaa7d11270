"""Rules that hold for the suite as a whole, and for what is stored about it."""

import re

import pytest
from support import ROOT

from torchvet.analysis import tiers
from torchvet.backend.registry import Spec, registered
from torchvet.results.baseline import Baseline
from torchvet.results.cases import AREA, RECORDED, case_of
from torchvet.results.vocabulary import TIERS, WENT_WRONG
from torchvet.runner.check_runner import CheckRunner
from torchvet.runner.targets import Targets
from torchvet.worker.limits import Limits

BASELINES = sorted(ROOT.glob("reports/baselines/*.json"))
# Their baselines are of level quick.
EARLY = ("opencl", "torchax")


@pytest.fixture(scope="module")
def checks():
    runner = CheckRunner(Spec("cpu"), Limits.of(), Targets([]), ROOT, seed=0, echo=None)
    listed, problems = runner.checks()
    runner.close()
    assert problems == []
    return {check.id: check for check in listed}


def test_every_check_states_its_promise(checks):
    assert [name for name, check in checks.items() if not check.promise.endswith(".")] == []


def test_tiers_list_real_checks(checks):
    assert {name for tier in TIERS for name in tiers.members(tier)} <= checks.keys()


def test_level_quick_establishes_training_without_any_capability(checks):
    members = [checks[name] for name in tiers.members("training")]
    assert [check.id for check in members if check.level != "quick" or "requires" in check.markers] == []


def test_checks_know_no_vendor():
    names = "|".join(name for name in registered() if name != "cpu")
    pattern = re.compile(rf"""["']({names})["':]|torch\.({names})\b|torchvet\.sim""")
    sources = [
        *ROOT.glob("conformance/*/*.py"),
    ]
    sources += [
        path for part in ("calls", "oracle", "testing") for path in (ROOT / "src/torchvet" / part).rglob("*.py")
    ]
    assert [path.name for path in sources if pattern.search(path.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize("path", BASELINES, ids=lambda path: path.stem)
def test_a_baseline_covers_the_suite_and_confirms_each_defect(checks, path):
    [expectations] = Baseline.read(path).backends.values()
    # OpInfo's entries differ between releases of torch.
    covered = {case.template if (case := case_of(name)) else name for name in expectations}
    if path.stem in EARLY:
        wanted = {name for name, check in checks.items() if check.level == "quick"}
        assert covered == wanted | {"operators::test_forward", "operators::test_backward"}
    else:
        wanted = {name for name, check in checks.items() if check.level != "full"}
        assert covered == wanted
    for name, expected in expectations.items():
        # An operator's failure brings its own script, which `nox -s reproducers` runs.
        has_own_script = name.startswith((AREA, RECORDED)) and "defects/" not in expected.reason
        if WENT_WRONG & set(expected.outcomes) and not has_own_script:
            scripts = re.findall(r"defects/[\w/]+\.py", expected.reason)
            assert scripts and all((ROOT / "reports" / script).is_file() for script in scripts), name
