"""How results from many runs and machines become columns."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import check, matrix_of, rung, write_run

import torchvet
from torchvet.analysis.columns import MOST_COLUMNS
from torchvet.results.cases import support_map
from torchvet.results.reader import merge, read_runs
from torchvet.results.vocabulary import OUTCOMES

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")
IDS = [f"operators::test_{form}[add-{dtype}]" for form in ("forward", "out") for dtype in ("float32", "int8")]
records = st.builds(
    lambda name, outcome, placement: check(name, outcome, measured={"placement": placement}),
    st.sampled_from([*IDS, "operators::test_errors[add]", "device::a"]),
    st.sampled_from(OUTCOMES),
    st.sampled_from(["device", "fallback", "unknown"]),
)


def outcomes(matrix):
    return dict(zip(matrix.checks["id"], matrix.checks["outcome"], strict=True))


@settings(max_examples=30)
@given(st.lists(st.lists(records, max_size=8), min_size=1, max_size=3))
def test_the_table_merges_as_resuming_and_the_terminal_do(runs):
    with tempfile.TemporaryDirectory() as name:
        for run in runs:
            write_run(Path(name), records=run, planned={"operators": 6})
        matrix, [device] = matrix_of(Path(name)), merge(read_runs([Path(name)], print))
    assert outcomes(matrix) == {name: record.outcome for name, record in device.checks.items()}
    assert matrix.counts[matrix.columns[0]] == device.outcomes_by_area()
    entries = matrix.operators[["operator", "dtype", "support"]].itertuples(index=False)
    assert {(name, dtype): support for name, dtype, support in entries} == support_map(device.checks.values())


def test_shards_from_like_machines_share_a_column_and_a_missing_one_shows(tmp_path):
    def shard(number):
        facts = {"planned": {"a": 3}, "options": {"shard": f"{number}/3"}, "os": f"Linux 6.{number} x86_64"}
        write_run(tmp_path, records=[check(f"a::{number}", "pass")], machine=f"m{number}", **facts)
        matrix = matrix_of(tmp_path)
        [column] = matrix.columns
        return matrix.total(column), matrix.state(column), column.missing_shards

    shard(1)
    assert shard(3) == (Counter({"pass": 2, "notrun": 1}), "incomplete", ["2/3"])
    assert shard(2) == (Counter({"pass": 3}), "finished", [])


@pytest.mark.parametrize("order", [("fail", "pass"), ("pass", "fail")])
def test_a_pass_on_one_machine_hides_no_failure_on_another(tmp_path, order):
    for machine, outcome in enumerate(order):
        bench = rung(1, 3) if outcome == "pass" else rung(1, verdict="wrong")
        write_run(tmp_path, records=[check("a::x", outcome), check("a::y", "pass"), bench], machine=str(machine))
    matrix = matrix_of(tmp_path)
    assert outcomes(matrix) == {"a::x": "fail", "a::y": "pass"}
    assert list(matrix.checks.loc[matrix.checks["machines_differ"], "id"]) == ["a::x"]
    assert [bench.verdict for bench in matrix.columns[0].benches.values()] == ["wrong"]


def test_a_rerun_that_passes_hides_no_failure_but_a_later_run_does(tmp_path):
    write_run(tmp_path, records=[check("a::x", "fail"), check("a::x", "pass", attempt=2)])
    assert outcomes(matrix_of(tmp_path)) == {"a::x": "fail"}
    assert matrix_of(tmp_path).notices == []
    write_run(tmp_path, records=[check("a::x", "pass")])
    matrix = matrix_of(tmp_path)
    assert outcomes(matrix) == {"a::x": "pass"}
    assert matrix.notices == ["On acme, a later run with the same versions replaced the failure of a::x."]


@pytest.mark.parametrize("later", ["skip", "error"])
def test_a_later_run_without_a_result_hides_no_failure(tmp_path, later):
    files = [write_run(tmp_path, records=[check("a::x", outcome)]) for outcome in ("fail", later)]
    assert outcomes(matrix_of(tmp_path)) == {"a::x": "fail"}
    assert merge(read_runs(files, print))[0].checks["a::x"].outcome == "fail"


def test_a_column_says_how_much_was_asked_for(tmp_path):
    def scope_after(**options):
        write_run(tmp_path, options=options)
        return matrix_of(tmp_path).columns[0].scope

    assert scope_after(level="full", keyword="matmul") == "chosen checks only"
    assert scope_after(level="standard", areas=["rng"]) == "level standard, chosen areas"
    assert scope_after(level="quick") == "level quick and standard"


def test_a_backend_that_is_expected_by_its_alias_gets_no_second_column(tmp_path):
    matrix = matrix_of(write_run(tmp_path, "cuda"), expected=["ROCm", "directml"])
    assert {column.name: matrix.state(column) for column in matrix.columns} == {
        "cuda": "incomplete",
        "dml": "no results",
    }


def test_versions_systems_and_cards_get_columns_named_by_what_differs(tmp_path):
    files = [
        write_run(tmp_path, "cuda:0"),
        write_run(tmp_path, "cuda:1", device_index=1),
        write_run(tmp_path, "dml", available=False),
        write_run(tmp_path, "cpu"),
        write_run(tmp_path, "cpu", versions={"torch": "2.4.1"}),
        write_run(tmp_path, "cpu", os="Windows 11 AMD64", machine="other"),
    ]
    names = [column.name for column in matrix_of(*files).columns]
    assert names == [
        "cpu-torch-2.13.0-linux-x86_64",
        "cpu-torch-2.13.0-windows-11-amd64",
        "cpu-torch-2.4.1",
        "cuda-device-0",
        "cuda-device-1",
        "dml",
    ]
    assert [column.name for column in matrix_of(*reversed(files), tmp_path).columns] == names


def test_a_run_that_died_before_a_backend_is_said_to_have(tmp_path):
    write_run(tmp_path, "cpu", ended=False, options={"backends": ["cpu", "xpu"]})
    [notice] = matrix_of(tmp_path).notices
    assert "cut short before it reached xpu" in notice


def test_too_many_columns_are_refused(tmp_path):
    start, first, _ = write_run(tmp_path).read_text().splitlines()
    others = [json.dumps(json.loads(first) | {"backend": f"b{n}", "device": str(n)}) for n in range(MOST_COLUMNS)]
    (tmp_path / "many.jsonl").write_text("\n".join([start, *others]))
    with pytest.raises(torchvet.TorchvetError, match="501 columns, over the limit of 500"):
        matrix_of(tmp_path)


def test_load_results_gives_frames_that_join(tmp_path):
    write_run(tmp_path, records=[check(IDS[0], "pass", measured={"placement": "fallback"})])
    (tmp_path / "old.jsonl").write_bytes(FORMAT_1.read_bytes()[:-20])
    with pytest.warns(UserWarning, match=r"old\.jsonl is cut off"):
        results = torchvet.load_results(str(tmp_path))
    states = results.backends.set_index("column")["state"]
    assert states.to_dict() == {"acme": "finished", "lazy": "cut short", "dml": "unavailable"}
    failed = results.checks.merge(results.backends, on="column").query("outcome == 'fail'")
    assert failed[["id", "torch"]].values.tolist() == [["training::test_forward_pass_is_right[lstm]", "2.13.0+cpu"]]
    assert results.checks["measured"][0] == {"placement": "fallback"}
    assert results.matrix.set_index(["column", "area"]).loc[("lazy", "training"), "fail"] == 1
    assert results.operators.values.tolist() == [["acme", "add", "float32", "fallback", IDS[0]]]
    assert list(results.bench["verdict"]) == ["inconclusive"]
