"""Results name no user, host or home folder."""

from pathlib import Path, PureWindowsPath

import pytest
from samples import backend, check, rung

from torchvet.results import paths, privacy
from torchvet.results.reader import read_results
from torchvet.results.writer import ResultsWriter
from torchvet.runner.targets import shown_path


@pytest.fixture
def be(monkeypatch):
    def forget():
        privacy._names.cache_clear()
        paths._known_folders.cache_clear()

    def become(user, host, home):
        monkeypatch.setattr(privacy.getpass, "getuser", lambda: user)
        monkeypatch.setattr(privacy.platform, "node", lambda: host)
        monkeypatch.setattr(Path, "home", lambda: home)
        forget()

    yield become
    forget()


def test_no_field_of_a_written_file_names_them(be, tmp_path):
    be("alice", "lab-gpu7.corp.example", home := tmp_path / "h0me")
    said = f"alice@lab-gpu7: cannot write {home}, {home / 'x'} or /tmp/torchinductor_alice/a on LAB-GPU7.corp.example"
    writer = ResultsWriter(tmp_path / "r.jsonl", "check", {"backends": ["/scratch/alice/acme.py"]})
    writer.write(backend(reason=said, adapter_file="/scratch/alice/acme.py"))
    writer.write(check("a::x", "fail", said, measured={"log": [said]}, reproducer=f"load('{home}/acme.py')"))
    writer.write(check(shown_path(home / "test_own.py") + "::test_x", "pass"))
    writer.write(rung(1, verdict="failed", message=said, device="acme"))
    writer.close(0)
    written = (tmp_path / "r.jsonl").read_text().lower()
    assert [word for word in ("alice", "gpu7", "corp", "h0me") if word in written] == []
    assert "<user>@<host>: cannot write ~, ~/x or /tmp/torchinductor_<user>/a on <host>" in written
    [recorded] = read_results(tmp_path / "r.jsonl").runs[0].start.options["backends"]
    assert privacy.with_names(recorded) == "/scratch/alice/acme.py"


def test_a_name_that_is_a_word_is_hidden_only_where_it_is_a_name(be):
    be("max", "gpu", Path("/home/max"))
    said = "max error on the gpu: max@gpu, /data/max/x, /home/maxine/x"
    assert privacy.nameless(said) == "max error on the gpu: <user>@<host>, /data/<user>/x, /home/maxine/x"


@pytest.mark.parametrize("path", [r"C:\Users\Zo B\a.py", r"c:\\users\\Zo B\\a.py", "C:/Users/Zo B/a.py"])
def test_a_windows_home_is_shortened_however_it_is_spelt(be, path):
    be("zb", "pc", PureWindowsPath(r"C:\Users\Zo B"))
    assert privacy.nameless(f"in '{path}'") == "in '~/a.py'"
