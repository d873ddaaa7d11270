from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from samples import check, device

from torchvet.report.markdown import matrix
from torchvet.report.terminal import summary
from torchvet.results import tiers
from torchvet.results.text import printable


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


def test_nothing_but_a_pass_looks_like_one():
    cut = device({"memory::a": "pass", "memory::b": "unsupported", "device::c": "crash"}, name="cut")
    cut.cut_short, cut.planned = True, Counter(memory=3, streams=2, device=1)
    table = cells(
        matrix([cut, device({}, name="dml", available=False, reason="no DirectX"), device({}, simulated=True)])
    )
    assert table[""] == ["cut", "dml", "acme (simulated)"]
    assert table["Run"] == ["cut short", "unavailable", "finished"]
    assert table["memory"] == ["1 pass, 1 unsupported, 1 notrun", "not run", "not run"]
    assert (table["device"][0], table["streams"][0]) == ("1 crash", "2 notrun")
    assert table["Tier: inference"] == ["not established"] * 3


@given(st.text("ab _*`|\\<>[]()!&#~:/\n\x1b", min_size=1).filter(str.strip))
@example("<img src=x onerror=alert(1)> [link](http://x) **bold** a|b \\| &amp;")
def test_text_from_a_backend_stays_text(text):
    results = device({}, device_name=text)
    results.add(check("device::a", "fail", text.replace("\n", " ")))
    table = cells(matrix([results]))
    shown = " ".join(printable(text).split())
    assert table["Device"] == [shown]
    assert table["device::a"] == ["fail", shown]


def test_the_terminal_does_not_read_markup():
    assert "[bold]GPU[/x] :smile:" in summary(
        [device({"device::a": "pass"}, device_name="[bold]GPU[/x] :smile:")], colour=False
    )


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        ("pass", "earned"),
        ("fail", "not earned"),
        ("timeout", "not earned"),
        ("unsupported", "not earned"),
        ("skip", "not established"),
        ("notrun", "not established"),
    ],
)
def test_one_check_decides_its_tier_and_those_above(outcome, status):
    blocker = tiers.members("training")[-1]
    results = device(dict.fromkeys(tiers.members("mixed-precision"), "pass") | {blocker: outcome})
    assessed = tiers.assess(results.checks)
    assert [assessed[name].status for name in ("inference", "training", "mixed-precision")] == [
        "earned",
        status,
        status,
    ]
    assert (f"{outcome}: {blocker}" in summary([results], colour=False)) == (outcome not in ("pass", "notrun"))
