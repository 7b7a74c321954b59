"""Read a reply that our tag has held, in deltas of any length, and change nothing in it.

vLLM's parsers repair what a free model gets wrong, and so alter some calls that were right.
"""

import json
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from tooldecode.base.types import Call, Json
from tooldecode.formats.base import WireFormat
from tooldecode.formats.outline import Elements
from tooldecode.formats.untyped import with_types

Steps = Generator[None, None, Any]  # yields to wait for more text
# Under these, one argument's type can depend on another that is still to come.
_LOGIC = {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "dependencies", "dependentSchemas"}


@dataclass
class Part:
    """What one delta adds to a call. Only the first has a name and an id."""

    index: int
    name: str | None = None
    id: str | None = None
    arguments: str = ""


class Reader:
    def __init__(self, wire: WireFormat, schemas: dict[str, Json | None]) -> None:
        self._outline, self._schemas = wire.outline, schemas
        self._unread, self._content, self._said, self._calls = "", "", False, 0
        self._parts: list[Part] = []
        self._steps = self._turn()

    def feed(self, text: str, last: bool = False) -> tuple[str, list[Part]]:
        """The content and the parts of calls that are now certain."""
        self._unread += text
        next(self._steps)
        parts, self._parts = self._parts, []
        if last and not self._calls and not self._unread.startswith(self._outline.trigger):
            self._content += self._unread
        # Blanks before the first call are not content.
        if not (self._said or self._content.strip() or (last and not self._calls)):
            return "", parts
        content, self._content, self._said = self._content, "", True
        return content, parts

    def _turn(self) -> Steps:
        o, e = self._outline, re.escape
        yield from self._copy_until(o.trigger, self._say)
        index = rf"(?P<index>{e(o.before_index)}\d+)" if o.before_index else "(?P<index>)"
        after = e(o.before_arguments)
        if o.elements:
            after += rf"\s*(?={e(o.elements.before_key)}|{e(o.call_end)})"
        while True:
            head = yield from self._take(rf"{e(o.before_name)}(?P<name>.+?){index}{after}")
            name = head["name"]
            # Kimi's templates read the tool's name back from the id.
            id = o.before_name.rpartition(">")[2] + name + head["index"]
            id = id if head["index"] else f"chatcmpl-tool-{uuid4().hex[:16]}"
            self._parts.append(Part(self._calls, name, id))
            self._calls += 1
            if o.elements:
                yield from self._elements(name, o.elements)
            else:
                yield from self._copy_until(o.call_end, self._write)

    def _elements(self, name: str, element: Elements) -> Steps:
        """A repeated key is sent twice, as in a JSON format: what has gone cannot be changed."""
        e, schema = re.escape, self._schemas.get(name) or {}
        label = r"(?P<label>\w+)" if element.typed else rf"(?P<label>)(?:{e(element.gap)})?"
        opening = f"{e(element.before_key)}(?P<key>.*?){e(element.before_label)}{label}"
        either = f"{e(self._outline.call_end)}|{opening}{e(element.before_value)}"
        waits = not element.typed and not _LOGIC.isdisjoint(schema)
        held: dict[str, str] = {}
        before = "{"
        while (found := (yield from self._take(either)))["key"] is not None:
            key, pieces = found["key"], list[str]()
            declared = (schema.get("properties") or {}).get(key)
            plain = isinstance(declared, dict) and declared.get("type") == "string"
            if waits:
                yield from self._copy_until(element.close, pieces.append)
                held[key] = "".join(pieces)
                continue
            self._write(f"{before}{_quoted(key)}: ")
            before = ", "
            if found["label"] == element.labels["string"] and (element.typed or plain):
                self._write('"')
                yield from self._copy_until(element.close, lambda t: self._write(_quoted(t)[1:-1]))
                self._write('"')
            elif element.typed:
                yield from self._copy_until(element.close, self._write)
            else:
                yield from self._copy_until(element.close, pieces.append)
                self._write(_typed(name, schema, {key: "".join(pieces)})[key])
        for key, value in _typed(name, schema, held).items():
            self._write(f"{before}{_quoted(key)}: {value}")
            before = ", "
        self._write("{}" if before == "{" else "}")

    def _take(self, pattern: str) -> Steps:
        while not (found := re.search(pattern, self._unread, re.DOTALL)):
            yield
        self._unread = self._unread[found.end() :]
        return found

    def _copy_until(self, end: str, send: Callable[[str], None]) -> Steps:
        """Leaves `end` unread. Text that may be its beginning is held back."""
        while True:
            text = self._unread
            starts = range(max(len(text) - len(end), 0), len(text) + 1)
            found = text.find(end)
            stop = found if found >= 0 else next(n for n in starts if end.startswith(text[n:]))
            send(text[:stop])
            self._unread = text[stop:]
            if found >= 0:
                return
            yield

    def _say(self, text: str) -> None:
        self._content += text

    def _write(self, text: str) -> None:
        if text:
            self._parts = self._parts or [Part(self._calls - 1)]
            self._parts[-1].arguments += text


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _typed(name: str, schema: Json, raw: dict[str, str]) -> dict[str, str]:
    """Each value's JSON. Numbers keep their digits."""
    values = with_types(Call(name, raw), [{"name": name, "parameters": schema}]).arguments
    return {
        k: _quoted(v) if isinstance(v, str | bool | None) else raw[k] for k, v in values.items()
    }
