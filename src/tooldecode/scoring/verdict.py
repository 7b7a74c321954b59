"""The verdict on one reply. docs/metrics.md defines the words."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jsonschema.exceptions import SchemaError, ValidationError

from tooldecode.base.tools import name_of, parameters_of, validator
from tooldecode.base.types import Call, Case, Completion, Json, Tool
from tooldecode.formats import FORMATS, has_marker, wire_format
from tooldecode.scoring.answers import matches

# A reply's failure is the first of these that applies.
FAILURES = (
    "truncated",
    "unparsed",
    "unknown_tool",
    "malformed",
    "missing_argument",
    "unexpected_argument",
    "wrong_type",
    "wrong_value",
)
_KEYWORD_FAILURES = {
    "required": "missing_argument",
    "dependentRequired": "missing_argument",
    "dependencies": "missing_argument",
    "additionalProperties": "unexpected_argument",
    "unevaluatedProperties": "unexpected_argument",
    "type": "wrong_type",
}

Fault = tuple[str, str]  # one of FAILURES, and a message that a model or a person can act on


@dataclass(frozen=True)
class Judgement:
    error: bool = False  # the request failed, so nothing else is known
    attempted: bool = False
    valid: bool = False
    failure: str | None = None
    detail: str = ""
    correct: bool | None = None  # None without an answer key
    finish_tool_calls: bool = False  # K2VV's "called a tool"
    k2vv_valid: bool = False


def judge(case: Case, completion: Completion, max_tokens: int | None = None) -> Judgement:
    """`max_tokens` is the limit that was set in place of the request's own."""
    if completion.error is not None or completion.response is None:
        return Judgement(error=True, detail=completion.error or "no response")
    message = message_of(completion)
    functions = [_object(_object(call).get("function")) for call in tool_calls_of(message)]
    checked = [check_call(function, case.tools) for function in functions]
    faults = [fault for _, fault in checked if fault]
    if _lost_a_call(message, completion.text, parsed_some=bool(functions)):
        faults.append(("unparsed", "a tool call was written that the parser could not read"))
    unfinished = faults or (functions and _ends_inside_a_marker(message))
    if unfinished and _cut_off(case, completion, max_tokens):
        faults.append(("truncated", "the reply reached the token limit before its call was whole"))
    failure, detail = _first(faults) if faults else (None, "")
    calls = [call for call, _ in checked if call]
    finished = _choice(completion).get("finish_reason") == "tool_calls"
    return Judgement(
        attempted=bool(functions or faults),
        valid=bool(functions) and not faults,
        failure=failure,
        detail=detail,
        correct=None if case.answer is None else not faults and matches(calls, case.answer),
        finish_tool_calls=finished,
        k2vv_valid=finished
        and bool(functions)
        and all(_k2vv_accepts(each, case.tools) for each in functions),
    )


def message_of(completion: Completion) -> Json:
    return _object(_choice(completion).get("message"))


def tool_calls_of(message: Json) -> list[Any]:
    if message.get("function_call") and not message.get("tool_calls"):
        return [{"function": message["function_call"]}]
    return message["tool_calls"] if isinstance(message.get("tool_calls"), list) else []


def tokens_used(completion: Completion, kind: str) -> int | None:
    """`prompt_tokens` or `completion_tokens`, where the engine counted them."""
    count = _object(_object(completion.response).get("usage")).get(kind)
    return count if isinstance(count, int) else None


def check_call(function: Json, tools: list[Tool]) -> tuple[Call | None, Fault | None]:
    """A `tool_calls` entry's function as a call that can be executed, or else its fault."""
    name = function.get("name")
    tool = next((tool for tool in tools if name_of(tool) == name), None)
    if tool is None:
        return None, ("unknown_tool", f"no tool is named {name!r}")
    arguments = function.get("arguments")
    try:
        if isinstance(arguments, str):
            arguments = json.loads(arguments, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        return None, ("malformed", f"the arguments are not JSON: {error}")
    if not isinstance(arguments, dict):
        return None, ("malformed", "the arguments are not a JSON object")
    try:
        faults = list(map(_fault, validator(parameters_of(tool)).iter_errors(arguments)))
    except Exception as error:  # a schema that is itself broken can raise anything
        faults = [("wrong_value", f"the tool's own schema cannot be applied: {error}")]
    return (None, _first(faults)) if faults else (Call(name_of(tool), arguments), None)


def _fault(error: ValidationError) -> Fault:
    if error.context:  # anyOf or oneOf: judge by a branch of the right type, if there is one
        mistyped = {
            e.relative_schema_path[0]
            for e in error.context
            if e.validator == "type" and not e.relative_path
        }
        near = [
            e
            for e in error.context
            if e.relative_schema_path and e.relative_schema_path[0] not in mistyped
        ]
        return _first([_fault(each) for each in near or error.context])
    where = "/".join(map(str, error.absolute_path))
    message = f"{where}: {error.message}" if where else error.message
    return _KEYWORD_FAILURES.get(str(error.validator), "wrong_value"), message


def _first(faults: list[Fault]) -> Fault:
    return min(faults, key=lambda fault: FAILURES.index(fault[0]))


def _lost_a_call(message: Json, raw_text: str | None, parsed_some: bool) -> bool:
    places = [message.get("content")]
    if not parsed_some:  # a marker in the reasoning before a real call is only a draft of it
        places += [message.get("reasoning"), message.get("reasoning_content"), raw_text]
    return any(has_marker(str(place)) for place in places if place)


def _ends_inside_a_marker(message: Json) -> bool:
    """A stand-in spells a marker from several tokens, so the limit can fall inside one."""
    content = str(message.get("content") or "")
    markers = (marker for name in FORMATS for marker in wire_format(name).markers)
    return any(content.endswith(marker[:n]) for marker in markers for n in range(1, len(marker)))


def _cut_off(case: Case, completion: Completion, max_tokens: int | None) -> bool:
    # vLLM reports `tool_calls` in place of `length` once it has parsed part of a call.
    limit = (
        max_tokens or case.request.get("max_completion_tokens") or case.request.get("max_tokens")
    )
    at_limit = isinstance(limit, int) and tokens_used(completion, "completion_tokens") == limit
    return at_limit or _choice(completion).get("finish_reason") == "length"


def _k2vv_accepts(function: Json, tools: list[Tool]) -> bool:
    """K2VV's own rule, under which a tool with no parameters can never be called validly."""
    schemas = (t["function"].get("parameters") for t in tools if name_of(t) == function.get("name"))
    schema = next(schemas, None)
    try:
        arguments = function["arguments"]
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
        return (
            bool(schema)
            and _is_a_schema(json.dumps(schema))
            and validator(schema or {}).is_valid(value)
        )
    except Exception:  # K2VV counts whatever goes wrong as a failure
        return False


@lru_cache(maxsize=4096)
def _is_a_schema(text: str) -> bool:
    """`jsonschema.validate`, which K2VV calls, first checks the schema itself."""
    schema = json.loads(text)
    try:
        validator(schema).check_schema(schema)
    except SchemaError:
        return False
    return True


def _choice(completion: Completion) -> Json:
    choices = _object(completion.response).get("choices")
    return _object(choices[0]) if isinstance(choices, list) and choices else {}


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
