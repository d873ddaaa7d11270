"""pytest's own ways of choosing tests work on checks, and the plugin keeps out of other people's runs."""

from support import CORE_CHECK, ROOT

CORE_NODE = "conformance/tensors/test_core.py::test_arithmetic_is_right"
CHECKS = """
import os, pytest
from torchvet.checks import level

@level("quick")
@pytest.mark.memory
def test_quick(): pass

@pytest.mark.streams
def test_flaw(): assert os.path.exists("mended")

@pytest.mark.streams
def test_standard(): pass

@level("full")
def test_soak(): pass
"""
HOSTILE_SETTINGS = "[pytest]\npython_files = nothing_*.py\npython_functions = nothing_\ntestpaths = elsewhere\n"


def listed(run):
    return [line for line in run.output.splitlines() if "::" in line]


def test_levels_areas_markers_and_keywords_select(project):
    checks = project.write("test_own.py", CHECKS)

    def names(*options):
        return [
            line.partition("::")[2] for line in listed(project.vet("cpu", checks, "--collect-only", "-q", *options))
        ]

    assert names() == ["test_quick", "test_flaw", "test_standard"]
    assert names("--vet-level=quick") == ["test_quick"]
    assert names("--vet-level=full", "-m", "not memory", "-k", "not flaw") == ["test_standard", "test_soak"]
    assert names("--vet-area=streams") == ["test_flaw", "test_standard"]
    assert not (project.folder / "out.jsonl").exists()


def test_exitfirst_and_last_failed(project):
    checks = project.write("test_own.py", CHECKS)
    stopped = project.vet("cpu", checks, "-x")
    assert stopped.outcomes == {"test_quick": "pass", "test_flaw": "fail", "test_standard": "notrun"}
    project.write("mended")
    rerun = project.vet("cpu", checks, "--lf")
    assert (rerun.status, rerun.outcomes) == (0, {"test_flaw": "pass"})
    assert "is kept as out.jsonl.1" in rerun.output
    assert len(rerun.records("check", "out.jsonl.1")) == 3


def test_a_check_that_is_named_runs_whatever_its_level(project):
    assert project.vet("cpu", project.write("test_own.py", CHECKS) + "::test_soak").outcomes == {"test_soak": "pass"}


def test_node_ids_work_away_from_the_checkout_whatever_the_settings(project):
    project.write("pytest.ini", HOSTILE_SETTINGS)
    run = project.vet("CPU", CORE_NODE, "-v")
    assert f"{CORE_NODE} PASSED" in run.output
    assert [record["id"] for record in run.records("check")] == [CORE_CHECK]


def test_several_backends_get_separate_node_ids_and_equal_check_ids(project):
    run = project.vet("cpu", "--backend=lazy", "--backend=Cpu", str(ROOT / "conformance"), "-k", CORE_CHECK)
    assert run.junit == {"test_arithmetic_is_right[cpu]": "passed", "test_arithmetic_is_right[lazy]": "passed"}
    assert [(record["backend"], record["id"]) for record in run.records("check")] == [
        ("cpu", CORE_CHECK),
        ("lazy", CORE_CHECK),
    ]


def test_the_command_ignores_a_users_pytest_setup(project):
    project.write("pytest.ini", HOSTILE_SETTINGS + "addopts = --no-such-option\n")
    project.write("conftest.py", "raise RuntimeError('broken conftest')")
    env = {"PYTEST_ADDOPTS": "-k nothing", "PYTEST_PLUGINS": "no_such_plugin"}
    run = project.torchvet("check", "--backend=cpu", "--out=out.jsonl", CORE_CHECK, env=env)
    assert (run.status, run.outcomes) == (0, {"test_arithmetic_is_right": "pass"})


def test_a_project_keeps_its_own_backend_option(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--backend')")
    project.write("test_db.py", "def test_db(request): assert request.config.getoption('backend') == 'sqlite'")
    theirs = project.pytest("--backend", "sqlite")
    assert theirs.status == 0
    assert "1 passed" in theirs.output
    ours = project.pytest("--vet-backend=cpu", "--vet-out=out.jsonl", CORE_CHECK)
    assert (ours.status, ours.outcomes) == (0, {"test_arithmetic_is_right": "pass"})


def test_without_a_backend_the_plugin_loads_next_to_nothing(project):
    project.write(
        "test_plain.py",
        """
        import sys

        def test_modules():
            loaded = {name.removeprefix("torchvet.") for name in sys.modules if name.startswith("torchvet.")}
            assert loaded == {"errors", "options", "pytest_entry", "results", "results.vocabulary"}
        """,
    )
    run = project.pytest()
    assert run.status == 0, run.output


def test_help_imports_nothing_heavy(project):
    run = project.python("-X", "importtime", "-m", "torchvet", "--help")
    imported = {line.rpartition("|")[2].strip() for line in run.output.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "pytest", "pandas", "pydantic", "rich", "psutil"}
