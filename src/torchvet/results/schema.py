"""The JSON Schema of a line of a results file."""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter

from torchvet.results.records import FORMAT, Record


def results_schema() -> dict[str, Any]:
    schema = TypeAdapter(Record).json_schema()
    del schema["discriminator"]  # OpenAPI's word, which strict validators refuse
    for name, definition in schema["$defs"].items():
        fields = definition["properties"]
        for field in fields.values():
            field.pop("title", None)
        if name.endswith("Record"):
            # These have defaults only because the writer fills them in.
            ids = ["type", "run", "machine", *(["device"] if "backend" in fields else [])]
            definition["required"] = [*ids, *definition["required"]]
            for one in ids:
                fields[one] = {"const": fields[one]["const"]} if one == "type" else {"type": "string"}
    schema["$defs"]["RunRecord"]["properties"]["format"] = {"const": FORMAT}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"torchvet results, format {FORMAT}",
        "description": "One line of a results file. The first line is a run record. Other fields may be added.",
        **schema,
    }
