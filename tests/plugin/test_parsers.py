"""The plug-in among vLLM's own parser classes, with no model and no server."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from grammar.tags import holding, rows_of, tools_of
from servers.test_real_vllm import PYTHON

from tooldecode import Call, wire_format
from tooldecode.base.types import Reply
from tooldecode.engines.launcher import NO_TELEMETRY
from tooldecode.formats import FORMATS
from tooldecode.grammar.vocab import VOCAB_DIR, load_vocabulary

pytestmark = pytest.mark.vllm
INSIDE = Path(__file__).with_name("inside.py")
# These two formats keep vLLM's own reading.
CASES = [
    row
    for row in rows_of("parser-cases.jsonl")
    if row["kind"] == "control" or row["format"] not in ("hermes", "kimi_k3")
]


@pytest.fixture(scope="module")
def outcomes():
    done = subprocess.run([PYTHON, INSIDE], env=os.environ | NO_TELEMETRY, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("check", re.findall(r"(?m)^def (test_\w+)", INSIDE.read_text("utf-8")))
def test_inside_vllm(outcomes, check):
    assert outcomes[check] is None, outcomes[check]


def receive(parsers, format, tools, text, *cut, **request):
    if not os.environ.get(VOCAB_DIR):
        pytest.skip(f"{VOCAB_DIR} is not set")
    vocabulary = load_vocabulary(wire_format(format).vocabulary or "deepseek")
    received = parsers.receive(f"tooldecode_{format}", vocabulary, tools, text, *cut, **request)
    assert not received.error
    return [(c["name"], json.loads(c["arguments"])) for c in received.calls], received.content


@pytest.mark.parametrize("row", CASES, ids=lambda row: f"{row['format']}-{row['kind']}")
def test_a_case_arrives_as_it_was_sent(parsers, row):
    cut = row["delta_tokens"], row.get("first_delta")
    calls, _ = receive(parsers, row["format"], row["tools"], row["text"], *cut)
    assert json.dumps(calls) == json.dumps([(c["name"], c["arguments"]) for c in row["sent"]])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("delta", [0, 1, 4])
def test_every_format_gives_its_text_and_its_call(parsers, format, delta):
    wire = wire_format(format)
    tools = tools_of(holding({"$ref": "#/$defs/n"}) | {"$defs": {"n": {"type": "integer"}}})
    for calls in [Call("f", {"value": 2})], []:
        reply = Reply(calls, "Zoë says 1 <")
        text = wire.render_turn(reply) + wire.stop(reply) * (format == "harmony")
        received, content = receive(parsers, format, tools, text, delta)
        assert received == [("f", {"value": 2})] * len(calls)
        assert content.strip().startswith("Zoë says 1")


@pytest.mark.parametrize("format", ["kimi_k2", "deepseek_v4"])
def test_where_our_tag_is_not_served_vllm_still_repairs_a_value(parsers, format):
    text = wire_format(format).render([Call("f", {"value": "2"})])
    tools = tools_of(holding({"type": "integer"}))
    refused = tools_of({"$ref": "#/nowhere"}, "g")
    assert receive(parsers, format, tools + refused, text)[0] == [("f", {"value": 2})]
    assert receive(parsers, format, tools, text)[0] == [("f", {"value": "2"})]
