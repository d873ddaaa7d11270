"""`torchvet report`: its Markdown, CSV and badges."""

import csv
import re
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from samples import HOSTILE, check, matrix_of, rung, sound_checks, tier_checks, torchvet, write_run

from torchvet.report import answers
from torchvet.report.markdown import markdown, table
from torchvet.report.markdown import text as escaped
from torchvet.report.sentences import size_in_words
from torchvet.results.text import printable

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")


def cells(markdown):
    """The text of each table row, as a reader would see it. Fails if a cell holds any markup but bold."""
    rows = []
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            assert {child.type for child in token.children} <= {"text", "strong_open", "strong_close"}
            if token.level > 1:
                rows[-1].append("".join(child.content for child in token.children))
    return {row[0]: row[1:] for row in rows}


def badges(folder):
    return {path.stem: ElementTree.parse(path).getroot().get("aria-label") for path in folder.glob("badges/*.svg")}


def test_nothing_but_a_pass_looks_like_one(tmp_path):
    ran = [check("memory::a", "pass"), check("memory::b", "unsupported"), check("device::c", "crash")]
    write_run(tmp_path, "cut", ran, ended=False, planned={"memory": 3, "streams": 2, "device": 1})
    write_run(tmp_path, "dml", available=False, reason="no DirectX")
    write_run(tmp_path, "sim", [check("memory::a", "skip")], simulated=True)
    write_run(tmp_path, "void")
    table = cells(markdown(matrix_of(tmp_path, expected=["NPU", "dml"])))
    assert table[""] == ["cut", "void", "sim (simulated)", "dml", "npu"]
    assert table["Run"] == ["cut short", "incomplete", "finished", "unavailable", "no results"]
    assert table["memory"] == ["1 pass, 1 unsupported, 1 notrun", "not run", "1 skip", "not run", "not run"]
    assert (table["device"][0], table["streams"][0]) == ("1 crash", "2 notrun")
    assert table["Tier: inference"] == ["not established"] * 5


@pytest.mark.parametrize(
    ("records", "train", "worth"),
    [
        (sound_checks(), "Yes", "Not measured"),
        ([*tier_checks(), rung(1, 0.5), rung(2, 3)], "For basic models", "Yes"),
        ([*sound_checks(), rung(2, 3), rung(2, 0.5, workload="cnn")], "Yes", "For some models"),
        ([*sound_checks(), rung(1, 0.2), rung(2, 0.5, stopped="budget")], "Yes", "Not at these sizes"),
        ([*sound_checks(), rung(1, 0.5), rung(2, 0.2, stopped="never")], "Yes", "No"),
        ([*sound_checks(), rung(1, 0.2), rung(2, 2, spread=3)], "Yes", "No clear win"),
        ([*sound_checks(), rung(1, 3, mode="inference")], "Yes", "Not measured"),
        ([*tier_checks(), rung(1, 3), rung(2, verdict="wrong")], "In doubt", "Faster, but not shown to be right"),
        (
            [*sound_checks(), rung(1, 3, precision="autocast"), rung(2, verdict="wrong", precision="autocast")],
            "Yes, except in mixed precision",
            "Faster, but not shown to be right",
        ),
        ([*tier_checks(), check("training::test_model_learns", "fail")], "No", "Not measured"),
        (
            [*tier_checks(), check("tensors::test_matmul_is_right", "fail")],
            'For basic models, except: It fails the check "tensors::test_matmul_is_right"',
            "Not measured",
        ),
        ([*tier_checks("inference"), rung(1, 3)], "Not established", "Faster, but not shown to be right"),
        ([*tier_checks(), check(tier_checks()[-1].id, "unsupported"), rung(1, verdict="failed")], "No", "No"),
    ],
)
def test_the_two_answers(tmp_path, records, train, worth):
    matrix = matrix_of(write_run(tmp_path, records=records))
    [column] = matrix.columns
    assert (answers.can_train(matrix, column).headline, answers.is_worth_it(matrix, column).headline) == (train, worth)


def test_a_yes_names_what_else_went_wrong_and_the_crossover_skips_an_early_fluke(tmp_path):
    rungs = [rung(size, speedup) for size, speedup in ((1, 9), (2, 0.5), (4, 1), (8, 2), (16, 3), (32, 0.5))]
    table = cells(markdown(matrix_of(write_run(tmp_path, records=[*tier_checks(), check("leaks::a", "fail"), *rungs]))))
    assert "A leak in leaks::a" in table["acme"][0]
    assert table["mlp training, float32"] == ["faster from size 8 to 16, by up to 3x"]


@given(st.text("ab _*`|\\<>[]()!&#~:/\n\x1b", min_size=1).filter(str.strip))
@example(HOSTILE)
def test_text_stays_text_in_markdown(text):
    assert cells("\n".join(table(["a", "b"], [["row", escaped(text)]])))["row"] == [" ".join(printable(text).split())]


@pytest.mark.parametrize("text", [HOSTILE, "=HYPERLINK(1)", " \t@SUM(1)", '-1,"+2'])
def test_text_from_a_backend_stays_text_in_every_file(tmp_path, text):
    failure = check(text, "fail", text).model_copy(update={"area": text})
    benches = [rung(1, 3, workload=text), rung(2, verdict="failed", message=text, workload=text)]
    write_run(tmp_path, text, [failure, *benches], device_name=text, versions={"torch": text}, os=text)
    write_run(tmp_path, "off", available=False, reason=text, install=text)
    assert torchvet("report", tmp_path, "--out", tmp_path).exit_code == 0
    shown = printable(text).strip()
    table = cells((tmp_path / "matrix.md").read_text(encoding="utf-8"))
    assert (table["Device"][0], table[shown]) == (shown, ["fail", shown])
    assert len(badges(tmp_path)) == 2
    for name in ("backends", "matrix", "checks", "bench"):
        with (tmp_path / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            values = [value for row in csv.reader(file) for value in row]
        assert (shown if text == HOSTILE else f"'{shown}") in values
        assert [value for value in values if value.lstrip().startswith(("=", "+", "-", "@"))] == []


def test_markdown_fits_a_job_summary_and_says_what_it_left_out(tmp_path):
    for number in range(40):
        write_run(tmp_path, f"b{number}", [check(f"a::{n}{'&' * 300}", "fail", "<" * 300) for n in range(30)])
    text = markdown(matrix_of(tmp_path))
    assert 900_000 < len(text.encode()) < 2**20
    assert "| b9 |" in text and "The HTML page has 10 more" in text and "The rest is left out" in text


def test_results_from_wine_say_so_in_every_format(tmp_path):
    results = write_run(tmp_path, "dml", tier_checks("inference"), emulation="under Wine, in software")
    torchvet("report", results, "--out", tmp_path / "out")
    label, name = "dml (under Wine, in software)", "dml-under-wine-in-software"
    assert cells((tmp_path / "out" / "matrix.md").read_text(encoding="utf-8"))[""] == [label]
    assert badges(tmp_path / "out") == dict.fromkeys(("dml", name), f"torchvet: {label}: inference")
    for file, words in {"index.html": label, "backends.csv": "under Wine, in software", "checks.csv": name}.items():
        assert words in (tmp_path / "out" / file).read_text(encoding="utf-8")


def test_a_badge_claims_only_what_holds_in_every_column(tmp_path):
    write_run(tmp_path, "two", tier_checks("mixed-precision"))
    write_run(tmp_path, "two", [check(tier_checks()[0].id, "fail")], versions={"torch": "2.4.1"})
    write_run(tmp_path, "cut", tier_checks(), ended=False)
    write_run(tmp_path, "sim", tier_checks("inference"), simulated=True)
    gone = write_run(tmp_path, "dml", available=False)
    torchvet("report", tmp_path, "--out", tmp_path, "--format=badges")
    assert badges(tmp_path) == {
        "two": "torchvet: two: no tier earned",
        "two-torch-2.13.0": "torchvet: two (torch 2.13.0): training + mixed-precision",
        "two-torch-2.4.1": "torchvet: two (torch 2.4.1): no tier earned",
        "cut": "torchvet: cut: training (cut short)",
        "sim": "torchvet: sim (simulated): inference",
        "dml": "torchvet: dml: unavailable",
    }
    gone.unlink()
    (tmp_path / "badges" / "logo.svg").write_text("<svg/>")
    torchvet("report", tmp_path, "--out", tmp_path, "--format=badges")
    assert "dml" not in badges(tmp_path) and "logo" in badges(tmp_path)


def test_a_page_of_another_kind_is_not_overwritten(tmp_path):
    for _ in range(2):
        assert torchvet("report", FORMAT_1, "--out", tmp_path).exit_code == 0
    (tmp_path / "index.html").write_text("<h1>precious</h1>")
    run = torchvet("report", FORMAT_1, "--out", tmp_path)
    assert run.exit_code == 4 and "index.html exists and is not from a torchvet report" in run.output
    assert (tmp_path / "index.html").read_text() == "<h1>precious</h1>"


def test_a_table_of_another_kind_is_not_overwritten(tmp_path):
    (tmp_path / "matrix.csv").write_text(text := "row,column,value")
    assert torchvet("report", FORMAT_1, "--out", tmp_path).exit_code == 4
    assert (tmp_path / "matrix.csv").read_text() == text


def test_a_report_imports_no_torch(project):
    run = project.python("-X", "importtime", "-m", "torchvet", "report", str(FORMAT_1))
    imported = {line.rpartition("|")[2].strip() for line in run.output.splitlines()}
    assert (run.status, "pandas" in imported, "torch" in imported) == (0, True, False)


def test_the_speed_answer_says_how_far_each_workload_was_timed(tmp_path):
    rungs = [rung(1, 0.2), rung(16, 0.5, stopped="budget"), rung(1, 0.1, workload="cnn", stopped="budget")]
    matrix = matrix_of(write_run(tmp_path, records=rungs))
    assert "cnn only at size 1; mlp up to size 16" in answers.is_worth_it(matrix, matrix.columns[0]).detail


@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer", "lstm", "dataloader"])
def test_the_words_for_a_size_describe_the_workload(name):
    from torchvet.workloads.models import BUILDERS

    workload = BUILDERS[name](3)
    width, batch = map(int, re.findall(r"\d+", size_in_words(name, 3)))
    assert any(width in one.shape for one in workload.model.parameters())
    assert batch == (workload.train_data.batch_size if name == "dataloader" else len(workload.train_data[0][0]))
