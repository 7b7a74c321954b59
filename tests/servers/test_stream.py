import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooldecode.engines.stream import BrokenStream, merge_chunks, read_stream


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def piece(index, arguments, name=None, id=None):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def calls_of(completion):
    calls = completion["choices"][0]["message"]["tool_calls"]
    return [(call["function"]["name"], call["function"]["arguments"]) for call in calls]


def read(chunks, *, end="data: [DONE]\n\n", newline="\n", size=1):
    text = "".join(f"data: {json.dumps(c, ensure_ascii=False)}\n\n" for c in chunks) + end
    data = (": keep-alive\n\n" + text).replace("\n", newline).encode()

    async def blocks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    return asyncio.run(read_stream(blocks()))


@given(
    st.lists(st.lists(st.text(max_size=5), max_size=4), min_size=1, max_size=4),
    st.randoms(use_true_random=False),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 50),
)
def test_parallel_calls_survive_any_interleaving_and_any_cut(fragments, random, newline, size):
    queues = [
        [piece(n, "", f"tool{n}", f"id{n}"), *(piece(n, part) for part in parts)]
        for n, parts in enumerate(fragments)
    ]
    chunks = []
    while waiting := [queue for queue in queues if queue]:
        chunks.append(random.choice(waiting).pop(0))
    merged = read([*chunks, chunk("tool_calls")], newline=newline, size=size)
    assert calls_of(merged) == [(f"tool{n}", "".join(parts)) for n, parts in enumerate(fragments)]


@pytest.mark.parametrize("index", [0, None])
def test_a_new_id_starts_a_call_when_the_index_does_not(index):
    pieces = [piece(index, "{", "f", "a"), piece(index, "}"), piece(index, "{}", "f", "b")]
    assert calls_of(merge_chunks(pieces)) == [("f", "{}"), ("f", "{}")]


@pytest.mark.parametrize("names", [("get_", "time"), ("get_time", "get_time")])
def test_a_name_may_be_split_or_repeated(names):
    pieces = [piece(0, "{", names[0], "a"), piece(0, "}", names[1], "a")]
    assert calls_of(merge_chunks(pieces)) == [("get_time", "{}")]


def test_text_reasoning_and_usage_are_kept():
    usage = {"choices": [], "usage": {"completion_tokens": 3}}
    merged = read(
        [chunk(reasoning="hm"), chunk(content="a\u2028"), chunk("length", content="é"), usage]
    )
    assert merged["usage"] == {"completion_tokens": 3}
    assert merged["choices"][0]["finish_reason"] == "length"
    assert merged["choices"][0]["message"] == {
        "role": "assistant",
        "content": "a\u2028é",
        "reasoning": "hm",
    }


def test_either_ending_completes_a_stream():
    assert read([chunk(content="a")])["choices"][0]["finish_reason"] == "stop"
    assert read([chunk("length", content="a")], end="")["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("chunks", "end"),
    [
        ([chunk(content="a")], ""),
        ([], "data: [DONE]\n\n"),
        ([chunk(content="a"), {"error": {"message": "engine died"}}], "data: [DONE]\n\n"),
    ],
)
def test_a_broken_stream_is_never_a_reply(chunks, end):
    with pytest.raises(BrokenStream):
        read(chunks, end=end)
