"""The list of operator cases: their ids, their cache and their shards."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchvet.errors import TorchvetError
from torchvet.results.cases import case_of
from torchvet.runner.messages import Check
from torchvet.runner.targets import Shard
from torchvet.testing.operators.catalogue import Entry, cases, entries_of

ENTRIES = [
    Entry("add", ["bool", "float32"], ["float32"], True, True, True),
    Entry("bitwise_and", ["int64", "uint8"], [], False, False, False),
    Entry("nn.functional.interpolate.nearest-exact", ["float32"], [], False, False, False),
]


def test_levels_take_common_operators_then_every_entry_then_every_dtype():
    levels = {case.id.removeprefix("operators::test_"): level for case, level in cases(ENTRIES)}
    assert [name for name, level in levels.items() if level == "quick"] == [
        "forward[add-float32]",
        "backward[add-float32]",
    ]
    assert {levels[name] for name in ("out[add-float32]", "errors[add]", "forward[bitwise_and-int64]")} == {"standard"}
    assert {levels[name] for name in ("forward[add-float32-all]", "in_place[add-bool]")} == {"full"}


def test_every_id_names_its_case():
    assert [case for case, _ in cases(ENTRIES) if case_of(case.id) != case] == []


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace("add", "sub"), lambda _: "[]"])
def test_the_list_of_entries_is_kept_for_each_torch_and_read_again_if_damaged(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))
    assert entries_of("2.9", lambda: ENTRIES) == entries_of("2.9", list) == ENTRIES
    [kept] = tmp_path.iterdir()
    assert entries_of("2.10", list) == []
    kept.write_text(damage(kept.read_text()))
    assert entries_of("2.9", lambda: ENTRIES[1:]) == ENTRIES[1:]


@given(st.integers(1, 40), st.sampled_from([case for case, _ in cases(ENTRIES)]))
def test_each_case_is_in_one_shard_with_the_rest_of_its_operator(count, case):
    def shards(case):
        check = Check(case.id, "", 0, "", "standard", "", [])
        return [index for index in range(1, count + 1) if Shard(index, count).holds(check)]

    assert len(shards(case)) == 1
    assert shards(case) == shards(case._replace(form="out", dtype="int8"))


@pytest.mark.parametrize("text", ["0/2", "3/2", "1/0", "2", "a/b", "1/2/3", ""])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(TorchvetError, match="write I/N"):
        Shard.parse(text)
