"""The plain data that passes between the parts of the package."""

from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Tool = Json  # {"type": "function", "function": {"name", "description", "parameters"}}
Message = Json

# How decoding is constrained, from least to most.
CONDITIONS = ("free", "function", "parameter", "custom")
AS_SERVED = "as-served"
# What a server enforces unasked, from least to most.
ENFORCEMENT = ("none", "function", "parameter")


def text_of(message: Message) -> str:
    """A message's content, which may be missing or a list of parts."""
    content = message.get("content") or ""
    if isinstance(content, list):
        return "\n".join(str(p.get("text", "") if isinstance(p, dict) else p) for p in content)
    return str(content)


def token_limit(request: Json) -> Any:
    """A server obeys the newer key where a request has both."""
    return request.get("max_completion_tokens") or request.get("max_tokens")


@dataclass(frozen=True)
class Call:
    """One tool call. Two calls are equal whatever their ids."""

    name: str
    arguments: Json
    id: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class BrokenCall:
    """Text that set out to be a call and could not be read as exactly one."""

    text: str
    problem: Literal["truncated", "unparsed", "malformed", "ambiguous"]
    detail: str
    name: str | None = None


@dataclass(frozen=True)
class Reply:
    """A model's turn, parsed."""

    calls: list[Call] = field(default_factory=list)
    content: str = ""
    reasoning: str = ""
    broken: list[BrokenCall] = field(default_factory=list)


@dataclass(frozen=True)
class Case:
    """One request of a workload."""

    id: str
    request: Json  # a chat-completions body
    category: str = ""
    # BFCL's answer key, [{tool: {parameter: [allowed values]}}]. Empty: no call is right.
    answer: list[Json] | None = None

    @property
    def tools(self) -> list[Tool]:
        return self.request.get("tools") or []

    @property
    def question(self) -> str:
        """The text of the last message."""
        return text_of(self.request["messages"][-1])


@dataclass(frozen=True)
class Completion:
    """What an engine returned for one case under one condition."""

    case_id: str
    condition: str
    response: Json | None = None  # a chat completion, as an OpenAI client would get it
    error: str | None = None  # set in place of `response` when the request failed
    text: str | None = None  # what the model wrote before parsing, where the engine shows it
    seconds: float | None = None
    trace: Json | None = None  # the engine's own record of tokens and timings
