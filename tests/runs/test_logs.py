"""Agent logs: scored turn by turn, and replayed."""

import json

import pytest
from runs.made import TOOL, response, write_lines
from servers.scripted import masking, serve

from tooldecode import load_run, score
from tooldecode.cli import main
from tooldecode.runs.workloads import load_workload

GOOD = '{"city": "Oslo"}'


def conversation(opening, *arguments):
    messages = [{"role": "user", "content": opening}]
    for text in arguments:
        result = {"role": "tool", "tool_call_id": "c0", "content": "Rain."}
        messages += [response(text)["choices"][0]["message"], result]
    return [*messages, {"role": "assistant", "content": "Take a coat."}]


TALKS = [conversation("Oslo?", GOOD, "{", "{}"), conversation("And now?", GOOD)]
SESSIONS = [{"messages": messages, "tools": [TOOL]} for messages in TALKS]
PAIRS = [
    {
        "request": {"messages": messages[:at], "tools": [TOOL]},
        "response": {"choices": [{"message": message, "finish_reason": "stop"}]},
    }
    for messages in TALKS
    for at, message in enumerate(messages)
    if message["role"] == "assistant"
]


@pytest.mark.parametrize("log", [SESSIONS, PAIRS], ids=["sessions", "pairs"])
def test_every_turn_is_judged_and_the_first_bad_one_named(log, tmp_path, capsys):
    path = write_lines(tmp_path / "log.jsonl", log)
    assert main(["score", path, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    totals = report["conditions"]["as-served"]
    assert [totals[key] for key in ("requests", "attempted", "valid")] == [6, 4, 2]
    assert [(row["turn"], row["valid"]) for row in report["turns"]][:3] == [(1, 2), (2, 0), (3, 0)]
    assert [(row["session"], row["turn"]) for row in report["first_faults"]] == [("1", 2)]
    assert main(["score", path]) == 0
    text = capsys.readouterr().out
    assert "session 1, turn 2: malformed" in text and "at fault: model, 2" in text


@pytest.mark.parametrize(
    ("text", "replies"),
    [
        ("\n".join(map(json.dumps, TALKS)), 6),
        ("\n".join(map(json.dumps, TALKS[0])), 4),
        (json.dumps(TALKS[0], indent=2), 4),
        (json.dumps(TALKS, indent=2), 6),
    ],
    ids=["an array a line", "a message a line", "one array", "an array of arrays"],
)
def test_bare_messages_are_judged_as_far_as_they_can_be(text, replies, tmp_path):
    (tmp_path / "log.json").write_text(text)
    run = load_run(tmp_path / "log.json")
    assert score(run)["failure"].dropna().tolist() == ["malformed"]
    assert len(run.completions) == replies and "declare no `tools`" in run.manifest["warning"]


def test_a_logged_failure_is_an_error(tmp_path):
    asked = {"request": PAIRS[0]["request"]}
    refusal = {"status_code": 400, "body": {"error": {"message": "too long"}}}
    log = [asked | {"response": refusal}, asked | {"error": "reset"}, asked | {"response": None}]
    scores = score(load_run(write_lines(tmp_path / "log.jsonl", log)))
    assert scores["detail"].tolist() == ["HTTP 400: too long", "reset", "no response"]
    assert scores["blame"].tolist() == ["request", "server", "server"]


def test_run_replays_each_turn_with_the_logged_history(tmp_path, capsys):
    log, out = write_lines(tmp_path / "log.jsonl", SESSIONS), str(tmp_path / "run")
    with serve(masking()) as server:
        assert main(["run", log, "--base-url", server.url, "--model", "m", "--out", out]) == 0
    sent = [body["messages"] for body in server.bodies]
    assert all(pair["request"]["messages"] in sent for pair in PAIRS)
    capsys.readouterr()
    main(["compare", log, out, "--json"])
    assert json.loads(capsys.readouterr().out)["paired"] == len(PAIRS)


def test_a_start_for_the_model_to_continue_is_one_request(tmp_path):
    prefilled = SESSIONS[0] | {"continue_final_message": True}
    assert len(load_workload(write_lines(tmp_path / "w.jsonl", [prefilled]))) == 1
    assert len(load_workload(write_lines(tmp_path / "w.jsonl", [{"body": SESSIONS[0]}]))) == 1
