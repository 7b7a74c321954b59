"""The experiment of release 0.1 that made a grammar demand keys in reverse."""

from dataclasses import replace

from tooldecode.base.errors import InputError
from tooldecode.base.tools import parameters_of
from tooldecode.base.types import AS_SERVED, Case, Tool
from tooldecode.grammar.stock import stock_tag
from tooldecode.runs.workloads import load_workload

# `as-served` applies the tag that `reversed_cases` puts in each request; the others ignore it.
ARMS = {
    "parameter": "stock tag, keys as listed",
    AS_SERVED: "stock tag, keys reversed",
    "custom": "our tag",
}


def reversed_cases(format: str, size: int, seed: int = 0, reasoning: bool = False) -> list[Case]:
    """BFCL requests whose one tool has several parameters, each with a tag that reverses them."""
    cases = load_workload("bfcl:simple_python", seed=seed)
    several = [case for case in cases if len(parameters_of(case.tools[0])["properties"]) > 1]
    if not 0 < size <= len(several):
        raise InputError(f"The experiment on key order takes 1 to {len(several)} requests.")
    tagged = []
    for case in several[:size]:
        backwards = [_reversed(tool) for tool in case.tools]
        tag = stock_tag(format, backwards, parallel=False, reasoning=reasoning)
        own = {"structured_outputs": {"structural_tag": tag.model_dump_json()}}
        tagged.append(replace(case, request=case.request | own | {"parallel_tool_calls": False}))
    return tagged


def _reversed(tool: Tool) -> Tool:
    schema = parameters_of(tool)
    backwards = schema | {"properties": dict(reversed(schema["properties"].items()))}
    return tool | {"function": tool["function"] | {"parameters": backwards}}
