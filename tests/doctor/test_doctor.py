"""One examine from end to end. `nox -s doctor` tries each cause alone."""

import pytest
from examine import examine
from support import assert_one_clear_message, needs_sim


@pytest.fixture(scope="module")
def run(shared_project):
    options = ["--steps=18", "--slow=100"]
    return examine(shared_project, "keeps_outputs_in_validation", *options, fault="gradient-is-one-percent-off")


@needs_sim
def test_findings_come_worst_first(run):
    assert [(one["kind"], one["cause"], one["where"]) for one in run.records("finding")] == [
        ("divergence", "backend", "aten.softplus_backward.default in model.body.7"),
        ("leak", "job", "validation, on the device"),
    ]
    assert run.status == 1 and "return self.head(self.body(images))" in run.output
    assert "Use the CPU: this job gives wrong results on sim." in run.output


@needs_sim
def test_the_reproducer_fails_while_the_defect_stands(run, shared_project):
    script = shared_project.write("bug.py", shared_project.torchvet("repro", "out.jsonl", "divergence").output)
    broken = shared_project.python(script, env={"TORCHVET_SIM_FAULT": "gradient-is-one-percent-off"})
    assert broken.status == 1 and "not close" in broken.output
    assert shared_project.python(script).status == 0


@needs_sim
def test_the_report_has_the_findings_as_text(run, shared_project):
    results = shared_project.folder / "out.jsonl"
    shared_project.write("marked.jsonl", results.read_text(encoding="utf-8").replace("kept gains", "<b>kept</b> gains"))
    assert shared_project.torchvet("report", "marked.jsonl", "--out=report").status == 0
    page, summary = (
        (shared_project.folder / "report" / name).read_text("utf-8") for name in ("index.html", "matrix.md")
    )
    assert "&lt;b&gt;kept&lt;/b&gt; gains" in page and "<polyline" in page and "def run(device):" in page
    assert "2 findings" in summary


def test_views_dropout_and_running_statistics_are_no_findings_on_a_device_that_builds_graphs(project):
    run = examine(project, "healthy", "--steps=18", "--slow=100", backend="lazy")
    assert {finding["kind"] for finding in run.records("finding")} <= {"fallback"}, run.output
    assert run.records("diagnosis")[0]["complete"], run.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["resnet81", "--backend=cpu"], "Did you mean resnet18?"),
        (["matmul", "--backend=cpu"], "is no model"),
        (["absent.py:build", "--backend=cpu"], "does not exist"),
        (["job.py:build", "--backend=all"], "examines one device"),
    ],
)
def test_bad_input_is_refused_at_once(project, arguments, words):
    project.write("job.py", "")
    assert_one_clear_message(project.torchvet("doctor", *arguments), words)
