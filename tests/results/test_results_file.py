from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import backend, check

from torchvet.errors import TorchvetError
from torchvet.results import reader
from torchvet.results.baseline import Baseline
from torchvet.results.paths import anonymous
from torchvet.results.reader import merge, read_results, results_files
from torchvet.results.text import printable
from torchvet.results.writer import ResultsWriter

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")


def write(path, *records, status=0):
    writer = ResultsWriter(path, "check", {})
    for record in records:
        writer.write(record)
    writer.close(status)
    return path


def outcomes(*paths):
    devices = merge(run for path in paths for run in read_results(path).runs)
    return {device.backend.backend: {name: one.outcome for name, one in device.checks.items()} for device in devices}


def test_format_1_opens_whole():
    lazy, dml = merge(read_results(FORMAT_1).runs)
    assert {name: record.outcome for name, record in lazy.checks.items()} == {
        "tensors::test_arithmetic_is_right": "pass",
        "training::test_forward_pass_is_right[lstm]": "fail",
    }
    assert [bench.verdict for bench in lazy.benches.values()] == ["inconclusive"]
    assert (lazy.cut_short, dml.backend.available) == (False, False)


def test_format_1_opens_with_its_shard_attempts_reproducer_and_curves():
    [lazy] = merge(read_results(FORMAT_1.with_name("format-1-details.jsonl")).runs)
    leak, operator = lazy.checks.values()
    assert (lazy.runs[0].options["shard"], operator.attempts) == ("1/1", ("fail", "fail"))
    assert "masked_fill" in operator.reproducer
    assert leak.measured["curves"][0]["name"] == "host memory"


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\n" + text.replace("\n", "\n  \n")).encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace('{"type":"run"', '\ufeff{"type":"run"').encode(),
    ],
    ids=["CRLF", "BOM", "UTF-16", "blank lines", "no last newline", "joined with BOMs"],
)
def test_a_resaved_file_reads_the_same(tmp_path, resave):
    (path := tmp_path / "r.jsonl").write_bytes(resave(FORMAT_1.read_text(encoding="utf-8")))
    assert read_results(path) == read_results(FORMAT_1)


def test_a_file_cut_at_any_byte_keeps_its_whole_records(tmp_path):
    whole = write(
        tmp_path / "r.jsonl", backend(), check("a::x", "fail", "é€\u2028"), check("a::y", "pass")
    ).read_bytes()
    for length in range(whole.index(b"\n"), len(whole) - 1):
        (cut := tmp_path / "cut.jsonl").write_bytes(whole[:length])
        [run] = read_results(cut).runs
        assert len(run.records) == whole[: length + 1].count(b"\n") - 1
        assert not run.ended


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: [lines[0], "{oops", *lines[1:]], "line 2 is damaged"),
        (lambda lines: [*lines[:2], lines[2].replace('"pass"', '"fine"'), ""], "line 3 is damaged: check.outcome"),
        (lambda lines: [lines[0].replace('"format":1', '"format":2'), ""], "line 1 has format 2"),
        (lambda lines: lines[1:], "line 1 is not the start"),
        (lambda lines: ["[1, 2]", ""], "line 1 is not the start"),
        (lambda lines: [], "is empty"),
        (lambda lines: [*lines[:2], lines[2][:40], *lines[3:]], "line 3 is damaged: it is not JSON"),
        (lambda lines: [*lines[:3], "{oops", ""], "line 4 is damaged: it is not JSON"),
        (lambda lines: [lines[0], *lines[2:]], "line 2 belongs to device 'acme', which has no 'backend' record"),
        (lambda lines: [*lines[:2], lines[2].replace('"seed":0', '"seed":1e99'), ""], "line 3 is damaged: check.seed"),
        (lambda lines: [*lines[:2], "[" * 100_000, ""], "line 3 is damaged"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, spoil, message):
    path = write(tmp_path / "r.jsonl", backend(), check("a::x", "pass"))
    path.write_text("\n".join(spoil(path.read_text().split("\n"))))
    with pytest.raises(TorchvetError, match=f"r.jsonl.*{message}"):
        read_results(path)


def test_the_latest_run_wins_but_notrun_replaces_nothing(tmp_path):
    first = write(tmp_path / "1.jsonl", backend(), check("a::x", "fail"), check("a::y", "crash"))
    second = write(tmp_path / "2.jsonl", backend(), check("a::x", "pass"), check("a::y", "notrun"), backend("other"))
    assert (
        outcomes(first, second) == outcomes(second, first) == {"acme": {"a::x": "pass", "a::y": "crash"}, "other": {}}
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_cut_off_line_is_still_one_after_saving_gave_it_a_newline(tmp_path, encoding):
    path = write(tmp_path / "r.jsonl", backend(), check("a::x", "pass"), check("a::y", "pass"), status=None)
    path.write_text(path.read_text()[:-30] + "\n\n", encoding=encoding, newline="\r\n")
    assert read_results(path).cut_off
    ResultsWriter(path, "check", {}, resumes=read_results(path).runs[0].start.run).close(0)
    assert (outcomes(path), read_results(path).cut_off) == ({"acme": {"a::x": "pass"}}, False)


def test_a_byte_of_another_encoding_is_named_with_its_line(tmp_path):
    path = write(tmp_path / "r.jsonl", backend(), check("a::x", "fail", "h\xe4ngt"))
    path.write_text(path.read_text(encoding="utf-8"), encoding="cp1252")
    with pytest.raises(TorchvetError, match="line 3 is damaged: it is not UTF-8 or UTF-16 text"):
        read_results(path)


def test_what_is_over_a_limit_is_refused_unread(tmp_path, monkeypatch):
    def of_size(name, size):
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)  # holes take no room, and are no JSON
        return tmp_path / name

    with pytest.raises(TorchvetError, match=r"big\.jsonl is over the limit of 2 GB"):
        read_results(of_size("big.jsonl", reader.RESULTS_FILE_BYTES + 1))
    with pytest.raises(TorchvetError, match="line 1 is over the limit of 16 MB for a line"):
        read_results(of_size("big.jsonl", reader.RESULTS_FILE_BYTES))
    with pytest.raises(TorchvetError, match="the 3 results files are over the limit of 4 GB"):
        results_files([of_size(f"{name}.jsonl", reader.RESULTS_FILE_BYTES) for name in "abc"])
    with pytest.raises(TorchvetError, match="over the limit of 64 MB"):
        Baseline.read(of_size("baseline.json", 64 * 2**20 + 1))
    monkeypatch.setattr(reader, "RESULTS_FILES", 3)
    with pytest.raises(TorchvetError, match="over the limit of 3 files"):
        results_files([tmp_path])


def test_a_message_of_any_length_can_be_read_back(tmp_path):
    path = write(tmp_path / "r.jsonl", backend(), check("a::x", "fail", f"start {'x' * reader.LINE_CHARACTERS} stack"))
    message = read_results(path).runs[0].records[-1].message
    assert message.startswith("start") and "characters left out" in message and message.endswith("stack")


def test_earlier_files_are_all_kept(tmp_path):
    for outcome in ("pass", "fail", "crash"):
        write(tmp_path / "r.jsonl", backend(), check("a::x", outcome))
    kept = [outcomes(tmp_path / name)["acme"]["a::x"] for name in ("r.jsonl.1", "r.jsonl.2", "r.jsonl")]
    assert kept == ["pass", "fail", "crash"]


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_safe_to_store_and_print(text):
    safe = printable(text)
    assert safe.encode().decode() == safe
    assert not any(ord(character) < 32 and character not in "\n\t" for character in safe)


def test_paths_of_this_machine_are_shortened():
    library, own = Path(pytest.__file__), Path.home() / "work" / "job.py"
    assert anonymous(f'"{library}" and {own}') == f'"{Path("pytest/__init__.py")}" and ~/{Path("work/job.py")}'
