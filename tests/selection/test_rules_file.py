import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from machines import CROSSES_AT_8, check, device, ladder, results, rung

from torchvet import TorchvetError
from torchvet.analysis.costs import CostModel, Family, Price
from torchvet.selection.build_rules import derive
from torchvet.selection.rules import Rules, describe, read_rules, to_json
from torchvet.selection.saved_rules import save

# As format 1 stored it. This file never changes.
FORMAT_1 = Path(__file__).with_name("rules-format-1.json")


def rules_for(backend, speedups=CROSSES_AT_8, **options):
    return derive([results(device(backend), ladder(speedups), **options)])


def test_format_1_opens_whole():
    again = json.loads(to_json(read_rules(FORMAT_1)))
    assert again == json.loads(FORMAT_1.read_text()) | {"digest": again["digest"]}


def test_rules_survive_the_file(tmp_path):
    rules = derive([results(device("dml", 'GPU "Ü"\n{'), ladder(CROSSES_AT_8))])
    assert read_rules(save(rules, tmp_path / "rules.json")) == Rules(1, rules)


def test_the_threshold_lies_between_the_rungs_around_the_crossover():
    [rule] = rules_for("dml")[0].rules
    assert 4e6 < rule.loses_up_to < rule.wins_from < 8e6


@pytest.mark.parametrize(
    ("speedups", "words"),
    [
        (CROSSES_AT_8, "dense training, float32: faster than the CPU from size 8 on"),
        ({1: 0.5, 2: 0.4}, "it will not catch up"),
        ({1: 0.2, 2: 0.7}, "slower than the CPU up to size 2"),
        ({1: 2.0, 2: 2.0, 4: 0.5}, "from size 1 on, up to size 2"),
        ({1: 1.0}, "inconclusive"),
    ],
)
def test_rules_read_as_sentences(speedups, words):
    text = describe(*rules_for("dml", speedups))
    assert text.startswith("dml:0, Acme GPU, earned the tiers inference, training.")
    assert words in text


def test_simulated_rules_say_so():
    assert "(simulated)" in describe(*rules_for("sim", simulated=True))


def test_timings_from_wine_make_no_rules():
    [rules] = rules_for("dml", emulation="under Wine, in software")
    assert (rules.rules, rules.tiers) == ([], ["inference", "training"])
    assert "It ran under Wine, in software, so its timings make no rules." in describe(rules)


def test_the_default_file_keeps_the_devices_of_earlier_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    for rules in (rules_for("dml"), rules_for("xpu"), rules_for("dml", {1: 1.0})):
        path = save(rules, None)
    assert {one.backend: len(one.rules[0].measured) for one in read_rules(path).devices} == {"dml": 1, "xpu": 5}


def test_runs_that_end_at_once_keep_each_others_rules(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    names = [f"acme{number}" for number in range(12)]
    with ThreadPoolExecutor(len(names)) as threads:
        [path] = set(threads.map(lambda rules: save(rules, None), [rules_for(name) for name in names]))
    assert sorted(one.backend for one in read_rules(path).devices) == sorted(names)


def test_a_saved_defect_stays_until_its_tier_is_earned_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    [sound], defects = rules_for("cuda"), {"training": "fail in tensors::test_matmul_is_right"}
    steps = [replace(sound, tiers=[], defects=defects), replace(sound, tiers=[]), sound]
    assert [read_rules(save([one], None)).devices[0].defects for one in steps] == [defects, defects, {}]


@pytest.mark.parametrize(
    ("again", "stays"),
    [({"speedup": 2}, False), ({"speedup": 2, "family": "attention"}, True), ({"speedup": 2, "size": 1}, True)],
    ids=["the same", "another workload", "a smaller size"],
)
@pytest.mark.parametrize("emulation", ["", "under Wine"])
def test_a_benchmarks_defect_stays_until_that_size_is_right(tmp_path, monkeypatch, again, stays, emulation):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    for one in (rung(16, verdict="wrong", failure="wrong", reproduced=True), rung(**{"size": 16} | again)):
        path = save(derive([results(device("cuda"), [one], emulation=emulation)]), None)
    [saved] = read_rules(path).devices
    assert ("training" in saved.defects, any(one.defect for one in saved.rules)) == (stays, stays and not emulation)


def test_a_checks_defect_does_not_hide_a_saved_one_of_a_benchmark(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    [sound], defects = rules_for("cuda"), ["wrong in cnn training, float32, size 4 (the loss)", "fail in a::test_b"]
    for what in defects:
        path = save([replace(sound, defects={"training": what})], None)
    assert read_rules(path).devices[0].defects == {"training": defects[0]}


def test_mending_one_benchmark_clears_no_other_defect(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    wrong = [rung(1, family=one, verdict="wrong", failure="wrong", reproduced=True) for one in ("dense", "attention")]
    failed = check("tensors::test_matmul_is_right", "fail", reproduced=True)
    save(derive([results(device("cuda"), wrong, checks=[failed])]), None)
    [saved] = read_rules(save(derive([results(device("cuda"), [rung(1, 2)], tier=None)]), None)).devices
    assert [one.split()[2] for one in saved.defects_of("training")] == ["attention", failed.id]


def test_a_run_that_tries_no_tier_keeps_those_that_were_earned(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    save(rules_for("dml"), None)
    assert read_rules(save(rules_for("dml", tier=None), None)).devices[0].tiers == ["inference", "training"]


def test_timing_one_workload_keeps_the_rules_of_the_others(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    for family in ("dense", "attention"):
        path = save(derive([results(device("dml"), ladder(CROSSES_AT_8, family=family))]), None)
    assert [one.family for one in read_rules(path).devices[0].rules] == ["dense", "attention"]


@pytest.mark.parametrize(("calls", "calibrated", "kept"), [(8, ["float32"], 8), (4, ["float32"], 10), (12, [], 10)])
def test_a_short_run_does_not_replace_a_fuller_cost_model(tmp_path, monkeypatch, calls, calibrated, kept):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    for count, precisions in ((10, ["float32"]), (calls, calibrated)):
        price = Price(1, 1, 1, [[1, 1]] * count)
        costs = CostModel({"product": Family(price, price)}, calibrated=precisions)
        path = save([replace(*rules_for("dml"), costs=costs.packed())], None)
    assert CostModel.unpacked(read_rules(path).devices[0].costs).timed_calls == kept


def test_an_edit_of_a_saved_file_is_validated(tmp_path):
    path = save(rules_for("dml"), tmp_path / "rules.json")
    path.write_text(path.read_text().replace('"mode": "training"', '"mode": "fast"'))
    with pytest.raises(TorchvetError, match="mode: Input should be"):
        read_rules(path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "not JSON"),
        (lambda text: "[]", "not a torchvet rules file"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2; this torchvet reads up to 1"),
        (lambda text: text.replace('"machine"', '"other"'), r"devices.0.machine: Field required"),
        (lambda text: text.replace('"mode": "t', '"mode": "T'), r"rules.0.mode: Input should be 'training'"),
        (lambda text: text.replace('"wins_from": ', '"wins_from": -'), r"rules.0: .*finite and not negative"),
    ],
    ids=["cut short", "other JSON", "newer", "missing field", "bad mode", "bad number"],
)
def test_a_bad_file_is_named_with_its_cause_and_never_overwritten(tmp_path, damage, cause):
    path = tmp_path / "rules.json"
    path.write_text(text := damage(FORMAT_1.read_text()))
    for action in (lambda: read_rules(path), lambda: save(rules_for("dml"), path)):
        with pytest.raises(TorchvetError, match=rf"rules\.json.*{cause}"):
            action()
    assert path.read_text() == text
