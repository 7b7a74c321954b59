"""Make the grammar demand keys in another order than the prompt shows, and see what it costs."""

from dataclasses import replace

import pandas as pd

from tooldecode.base.tools import parameters_of
from tooldecode.base.types import AS_SERVED, Case, Tool
from tooldecode.formats.phases import token_phases
from tooldecode.grammar.stock import stock_tag
from tooldecode.runs.store import Run
from tooldecode.runs.workloads import load_workload

# `as-served` applies the tag that `reversed_cases` puts in each request; the others ignore it.
ARMS = {
    "parameter": "stock, the prompt's order",
    AS_SERVED: "stock, the reverse order",
    "custom": "ours",
}


def reversed_cases(format: str, size: int, seed: int = 0, reasoning: bool = False) -> list[Case]:
    """BFCL requests whose one tool has several parameters, each with a tag that reverses them."""
    cases = load_workload("bfcl:simple_python", seed=seed)
    several = [case for case in cases if len(parameters_of(case.tools[0])["properties"]) > 1]
    tagged = []
    for case in several[:size]:
        backwards = [_reversed(tool) for tool in case.tools]
        tag = stock_tag(format, backwards, parallel=False, reasoning=reasoning)
        own = {"structured_outputs": {"structural_tag": tag.model_dump_json()}}
        # One call is asked for. A small model that repeats it would blur the comparison.
        tagged.append(replace(case, request=case.request | own | {"parallel_tool_calls": False}))
    return tagged


def _reversed(tool: Tool) -> Tool:
    schema = parameters_of(tool)
    backwards = schema | {"properties": dict(reversed(schema["properties"].items()))}
    return tool | {"function": tool["function"] | {"parameters": backwards}}


def mask_pressure(run: Run) -> pd.DataFrame:
    """A row for each token of a local run: the probability that the mask removed at its step."""
    frames = []
    for completion in run.completions:
        if trace := completion.trace:
            phases = token_phases(run.settings["format"], [t.encode() for t in trace["tokens"]])
            columns = {"token": trace["tokens"], "phase": phases}
            columns |= {name: trace[name] for name in ("removed_mass", "overruled")}
            names = {"case_id": completion.case_id, "condition": completion.condition}
            frames.append(pd.DataFrame(names | columns))
    return pd.concat(frames, ignore_index=True)
