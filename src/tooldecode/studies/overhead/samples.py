"""The tools and calls that masks are timed on."""

import random
from dataclasses import dataclass
from typing import Any

from tooldecode.base.schemas import validator
from tooldecode.base.tools import name_of, parameters_of
from tooldecode.base.types import Call, Json, Tool
from tooldecode.runs.bfcl import load_category

SENTENCE = "Please move the design review to the large room on Friday"
_ZONES = [f"zone-{number}" for number in range(100)]
_POINT = {
    "type": "object",
    "properties": {"x": {"type": "number"}, "y": {"type": "number"}},
    "required": ["x", "y"],
}

# A schema for one argument, and a value that meets it.
ORDINARY_FEATURES: dict[str, tuple[Json, Any]] = {
    "free string": ({"type": "string"}, SENTENCE),
    "integer range": ({"type": "integer", "minimum": 1, "maximum": 65535}, 8080),
    "enum of 100": ({"type": "string", "enum": _ZONES}, "zone-42"),
    "date": ({"type": "string", "format": "date"}, "2026-02-28"),
    "array of objects": ({"type": "array", "items": _POINT}, [{"x": 1.5, "y": -2.25}] * 2),
}
# These count characters, which XGrammar cannot work out ahead of time for each token.
# SENTENCE nearly fills the first bound and stays far from the others.
BOUNDED_FEATURES: dict[str, tuple[Json, Any]] = {
    "maxLength 60": ({"type": "string", "maxLength": 60}, SENTENCE),
    "maxLength 200": ({"type": "string", "maxLength": 200}, SENTENCE),
    "pattern {1,200}": ({"type": "string", "pattern": "^[A-Za-z ]{1,200}$"}, SENTENCE),
}


@dataclass(frozen=True)
class Sample:
    """The tools of a request, and the valid call that is replayed against them."""

    name: str
    tools: list[Tool]
    call: Call


def feature_sample(name: str, schema: Json, value: Any) -> Sample:
    parameters = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
    tool = {"type": "function", "function": {"name": "record", "parameters": parameters}}
    return Sample(name, [tool], Call("record", {"value": value}))


def bfcl_samples(count: int, tools: int = 1, seed: int = 0) -> list[Sample]:
    """`count` BFCL calls, each offered among `tools` tools. The calls do not depend on `tools`."""
    catalogue = {}
    for case in load_category("simple_python").values():
        (tool,) = case.tools
        if case.answer and (call := _answer(tool, case.answer[0])):
            catalogue[name_of(tool)] = Sample(case.id, [tool], call)
    pool = list(catalogue.values())
    random.Random(seed).shuffle(pool)
    samples = []
    for sample in pool[:count]:
        draw = random.Random(f"{seed}/{sample.name}")
        others = draw.sample([other.tools[0] for other in pool if other is not sample], tools - 1)
        others.insert(draw.randrange(tools), sample.tools[0])
        samples.append(Sample(sample.name, others, sample.call))
    return samples


def _answer(tool: Tool, key: Json) -> Call | None:
    """The first call that an answer key allows, in the schema's order, if it is valid."""
    ((_, allowed),) = key.items()
    schema = parameters_of(tool)
    first = {name: values[0] for name, values in allowed.items() if values and values[0] != ""}
    arguments = {name: first[name] for name in schema.get("properties", {}) if name in first}
    return Call(name_of(tool), arguments) if validator(schema).is_valid(arguments) else None
