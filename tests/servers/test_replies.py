import pytest
from servers.scripted import FIELD_CASES

from tooldecode.base.replies import server_fault


def reply(finish_reason="stop", tokens=None, **message):
    choice = {"message": {"role": "assistant"} | message, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"completion_tokens": tokens}}


FAULTS = [
    *(reply(reason, content="Half a") for reason in ("error", "abort", "network_error", None)),
    reply(),
    reply(content=None, tool_calls=[], tokens=0),
    reply(content="Hello") | {"error": "replica drained"},
    {"choices": [reply(content="Hello")["choices"][0] | {"error": {"code": 502}}]},
    {"choices": [{"finish_reason": "stop"}]},
    {"object": "error", "message": "out of memory"},
    {"choices": []},
    [],
]


@pytest.mark.parametrize("response", FAULTS)
def test_a_fault_is_named(response):
    assert server_fault(response)


@pytest.mark.parametrize(
    "response",
    [
        reply(content="Hello") | {"error": None},
        reply("eos_token", content="Hello"),
        reply("length"),
        reply("content_filter"),
        reply(content=None, tokens=24),
        reply(refusal="No."),
        {"choices": [{"message": {"content": "From a log"}}]},
    ],
)
def test_whatever_the_model_wrote_is_left_to_the_scorer(response):
    assert server_fault(response) is None


def test_of_the_field_replies_only_errors_inside_a_200_are_faults():
    for row in FIELD_CASES:
        if row["type"] == "reply" and "gate" not in row:
            assert bool(server_fault(row["response"])) == (row["kind"] == "error-in-200"), row
