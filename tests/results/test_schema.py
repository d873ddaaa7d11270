"""The published JSON Schema."""

import json

import pytest
from samples import backend, check, rung, torchvet
from support import ROOT

from torchvet.results.writer import ResultsWriter

jsonschema = pytest.importorskip("jsonschema")
PUBLISHED = json.loads((ROOT / "docs" / "results.schema.json").read_text(encoding="utf-8"))
VALIDATOR = jsonschema.Draft202012Validator(PUBLISHED)
SAMPLE = [
    json.loads(line)
    for name in ("format-1.jsonl", "format-1-details.jsonl")
    for line in (ROOT / "tests/results" / name).read_text(encoding="utf-8").splitlines()
]


def test_it_is_current():
    def outline(schema):
        """Not the whole, whose wording varies with pydantic's release."""
        return {
            name: (list(part.get("properties", ())), part.get("required")) for name, part in schema["$defs"].items()
        }

    VALIDATOR.check_schema(PUBLISHED)
    current = json.loads(torchvet("schema").output)
    assert outline(current) == outline(PUBLISHED), "run: torchvet schema > docs/results.schema.json"


def test_the_sample_of_format_1_and_what_is_written_today_meet_it(tmp_path):
    writer = ResultsWriter(tmp_path / "r.jsonl", "check", {})
    flaky = check("a::x", "fail", baseline="flaky", attempts=("fail", "pass"))
    for record in (backend(), flaky, rung(1, 2, device="acme")):
        writer.write(record)
    writer.close(0)
    for line in (*SAMPLE, *map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines())):
        VALIDATOR.validate(line)


@pytest.mark.parametrize(
    ("line", "change"), [(0, {"format": 2}), (3, {"outcome": "fine"}), (3, {"device": None}), (3, {"type": "end"})]
)
def test_it_refuses_what_the_reader_refuses(line, change):
    assert not VALIDATOR.is_valid(SAMPLE[line] | change)
