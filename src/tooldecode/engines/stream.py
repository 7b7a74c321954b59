"""Turn a streamed chat completion into the one that a plain request would have got."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from tooldecode.base.types import Json

TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal")


class BrokenStream(Exception):
    """The stream ended early or carried an error."""


async def read_stream(blocks: AsyncIterator[bytes]) -> Json:
    """The completion in a body of server-sent events."""
    chunks, done = [], False
    events = _events(blocks)
    async for data in events:
        if data == b"[DONE]":
            done = True
            await _drain(events)
            break
        chunk = json.loads(data)
        if chunk.get("error") or chunk.get("object") == "error":
            raise BrokenStream(f"the stream carried an error: {chunk.get('error') or chunk}")
        chunks.append(chunk)
    completion = merge_chunks(chunks)
    choices = completion["choices"]
    if not choices or not (done or all(choice["finish_reason"] for choice in choices)):
        raise BrokenStream("the stream ended before the reply did")
    for choice in choices:
        choice["finish_reason"] = choice["finish_reason"] or "stop"  # as K2VV counts it
    return completion


async def _drain(events: AsyncIterator[bytes]) -> None:
    """Reading to the end lets the connection be reused. The reply is whole whatever happens."""
    with suppress(Exception):
        async with asyncio.timeout(1):
            async for _ in events:
                pass


async def _events(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    # Split as bytes: text splitters also break at U+2028, which JSON strings may hold.
    rest, data = b"", []
    async for block in blocks:
        *lines, rest = (rest + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip():
                if any(data):
                    yield b"\n".join(data)
                data = []
    if rest.startswith(b"data:"):
        data.append(rest[5:].strip())
    if any(data):
        yield b"\n".join(data)


def merge_chunks(chunks: Iterable[Json]) -> Json:
    completion: Json = {}
    parts: dict[int, list[Json]] = {}
    for chunk in chunks:
        completion |= {key: value for key, value in chunk.items() if value is not None}
        for part in chunk.get("choices") or []:
            parts.setdefault(part.get("index") or 0, []).append(part)
            if part.get("usage"):  # where Moonshot's API puts it
                completion["usage"] = part["usage"]
    choices = [_merge_choice(index, parts[index]) for index in sorted(parts)]
    return completion | {"object": "chat.completion", "choices": choices}


def _merge_choice(index: int, parts: list[Json]) -> Json:
    deltas = [part.get("delta") or {} for part in parts]
    message: Json = {"role": "assistant", "content": None}
    for name in TEXT_FIELDS:
        if text := "".join(delta.get(name) or "" for delta in deltas):
            message[name] = text
    if calls := _merge_calls(piece for delta in deltas for piece in delta.get("tool_calls") or []):
        message["tool_calls"] = calls
    reasons = [part["finish_reason"] for part in parts if part.get("finish_reason")]
    choice = {"index": index, "message": message, "finish_reason": reasons[-1] if reasons else None}
    if token_ids := [token for part in parts for token in part.get("token_ids") or []]:
        choice["token_ids"] = token_ids
    if steps := [s for part in parts for s in (part.get("logprobs") or {}).get("content") or []]:
        choice["logprobs"] = {"content": steps}
    return choice


def _merge_calls(pieces: Iterable[Json]) -> list[Json]:
    """Pieces of parallel calls may interleave; some servers number every call 0, or none."""
    calls: list[tuple[int, Json]] = []
    latest: dict[int, Json] = {}
    for piece in pieces:
        index, call_id = piece.get("index") or 0, piece.get("id")
        function = piece.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments") or ""
        call = latest.get(index)
        if call is None or (name and call_id and call["id"] not in (None, call_id)):
            call = {"id": None, "type": "function", "function": {"name": "", "arguments": ""}}
            latest[index] = call
            calls.append((index, call))
        call["id"] = call["id"] or call_id
        if name and name != call["function"]["name"]:  # some repeat the name in every piece
            call["function"]["name"] += name
        call["function"]["arguments"] += (
            arguments if isinstance(arguments, str) else json.dumps(arguments)
        )
    return [call for _, call in sorted(calls, key=lambda pair: pair[0])]
