"""Bad input gets one clear message before any work starts, and nothing is lost."""

import pytest
from support import ADAPTER, CORE_CHECK, assert_one_clear_message

EARLIER = '{"type":"run","run":"a","format":1,"command":"check","started":"2026","versions":{},"os":"x","options":{}}\n'
FILES = {
    "raises.py": "x = 1\nraise KeyError('boom')",
    "syntax.py": "def (",
    "empty.py": "import torchvet",
    "exits.py": "raise SystemExit(0)",
    "nameless.py": "import torchvet\nclass A(torchvet.Backend): pass",
    "two.py": "import torchvet\nclass A(torchvet.Backend): name = 'a'\nclass B(torchvet.Backend): name = 'b'",
    "acme.py": ADAPTER,
    "notes.txt": "precious",
    "other.json": '{"format": 1, "backends": {"xpu": {}}}',
}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--backend=xpuu"], ["unknown backend 'xpuu'", "Did you mean xpu"]),
        (["--backend=dml:first"], ["index must be a number"]),
        (["--backend=dml:-1"], ["index must be a number"]),
        (["--backend=acme.py:3"], ["there is no acme:3", "acme:0"]),
        (["--backend=missing.py"], ["missing.py does not exist"]),
        (["--backend=raises.py"], ["raises.py raised KeyError: 'boom' (line 2)"]),
        (["--backend=syntax.py"], ["syntax.py raised SyntaxError"]),
        (["--backend=exits.py"], ["exits.py raised SystemExit"]),
        (["--backend=empty.py"], ["empty.py defines no adapter"]),
        (["--backend=nameless.py"], ["must set a name"]),
        (["--backend=two.py"], ["several adapters (A, B)"]),
        (["--backend=cpu", "--backend=empty.py"], ["empty.py defines no adapter"]),
        (["--backend=cpu", "--backend=lazy", "--no-isolation"], ["only one backend"]),
        (["--backend=cpu", "--out=notes.txt/out.jsonl"], ["notes.txt is a file, not a folder"]),
        (["--backend=cpu", "--out=."], ["cannot write ."]),
        (["--backend=cpu", "--out=notes.txt"], ["not a torchvet results file"]),
        (["--backend=cpu", "--junitxml=notes.txt/junit.xml"], ["cannot write"]),
        (["--backend=cpu", "--timeout=0"], ["positive number"]),
        (["--backend=cpu", "--max-memory=plenty"], ["not a memory size"]),
        (["--backend=cpu", "--area=autocats"], ["autocats"]),
        (["--backend=cpu", "--baseline=missing.json"], ["cannot read baseline missing.json"]),
        (["--backend=cpu", "--baseline=other.json"], ["covers xpu, not cpu"]),
        (["--backend=cpu", "--resume", "--seed=5"], ["cannot resume out.jsonl", "seed 5"]),
        (["--backend=cpu", "--update-baseline"], ["baseline file's name"]),
        (["--backend=cpu", "no_such_file.py"], ["neither a file"]),
        (["--backend=cpu", CORE_CHECK + "t"], [f"Did you mean {CORE_CHECK}?"]),
    ],
    ids=lambda value: " ".join(value),
)
def test_check_refuses(project, arguments, words):
    for name, text in {**FILES, "out.jsonl": EARLIER}.items():
        project.write(name, text)
    assert_one_clear_message(project.torchvet("check", "--out=out.jsonl", *arguments), *words)
    assert (project.folder / "out.jsonl").read_text() == EARLIER
    assert (project.folder / "notes.txt").read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--backend=vulcan"], ["Did you mean vulkan"]),
        (["run", "--out=notes.txt"], ["notes.txt is a file"]),
        (["run", "--backend=empty.py"], ["defines no adapter"]),
        (["bench", "--sizes=1,big"], ["positive whole numbers"]),
        (["bench", "--backend=raises.py"], ["raises.py raised KeyError"]),
        (["devices", "--backend=raises.py"], ["raises.py raised KeyError"]),
        (["report", "notes.txt"], ["notes.txt, line 1 is not the start of a torchvet results file"]),
        (["report", "missing.jsonl"], ["cannot read results file missing.jsonl"]),
    ],
    ids=lambda value: " ".join(value),
)
def test_other_commands_refuse(project, arguments, words):
    for name, text in FILES.items():
        project.write(name, text)
    assert_one_clear_message(project.torchvet(*arguments), *words)
    assert not list(project.folder.rglob("*.jsonl"))


def test_pytest_refuses_an_unknown_backend(project):
    assert_one_clear_message(project.vet("directm"), "Did you mean directml")


def test_a_run_is_not_resumed_under_another_driver(project):
    project.vet(project.adapter("def driver_version(self): return '1.0'"), CORE_CHECK)
    before = (project.folder / "out.jsonl").read_text()
    resumed = project.vet(project.adapter("def driver_version(self): return '2.0'"), "--vet-resume")
    assert_one_clear_message(resumed, "cannot resume out.jsonl", "1.0", "2.0")
    assert (project.folder / "out.jsonl").read_text() == before
