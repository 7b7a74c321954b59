"""Servers that could fool the probe. The three honest levels are in test_real_vllm.py too."""

import json

import pytest
from servers.scripted import (
    completion,
    masking,
    obliging,
    prose,
    refusal,
    serve,
    step,
    with_logprobs,
)

from tooldecode.cli import main
from tooldecode.engines.probe.requests import NAME, PASSWORD


@pytest.fixture
def probe(capsys):
    def run(answer, *flags):
        with serve(answer) as server:
            code = main(["probe", "--base-url", server.url, "--model", "m", "--json", *flags])
        found = json.loads(capsys.readouterr().out)
        assert found["requests"] == len(server.bodies)
        assert '"strict"' not in json.dumps(server.bodies)
        return found | {"code": code}

    return run


MASKS = {"none": [], "function": ["name"], "parameter": ["name", "arguments"]}


@pytest.mark.parametrize(
    ("level", "expect", "code"),
    [
        ("none", "none", 0),
        ("none", "function", 1),
        ("function", "function", 0),
        ("function", "parameter", 1),
        ("function", "none", 1),
        ("parameter", "function", 0),
        ("parameter", "parameter", 0),
    ],
)
def test_the_mask_shows_though_the_model_never_errs(probe, level, expect, code):
    found = probe(masking(*MASKS[level]), "--expect", expect)
    assert (found["level"], found["code"], found["format"]) == (level, code, "hermes")
    assert found["requests"] <= 4


def test_top_k_is_not_mistaken_for_a_grammar(probe):
    found = probe(lambda body: with_logprobs(["name", "arguments", "free text", "wrapper"]))
    assert found["level"] == "unknown"
    assert "free text" in found["evidence"]


@pytest.mark.parametrize(
    ("control", "level"),
    [
        (prose(f'{{"word": "|{PASSWORD}|"}}', masked=True), "none"),
        (prose(f'{{"word": "|{PASSWORD}|"}}'), "unknown"),
        (prose("Hello|!"), "unknown"),
        (refusal(400, "response_format is not supported"), "unknown"),
        (completion(NAME, {}), "unknown"),
    ],
)
def test_no_mask_counts_only_if_a_forced_reply_shows_one(probe, control, level):
    found = probe(lambda body: control if "response_format" in body else with_logprobs([]))
    assert found["level"] == level


@pytest.mark.parametrize(
    ("redrawn", "level"),
    [
        (with_logprobs(["name", "arguments"]), "parameter"),
        (with_logprobs(["name"], urgency="extreme"), "function"),
        (with_logprobs([], name="alert"), "none"),
        (with_logprobs([]), "unknown"),  # no draw was refused, so no mask had to show
        (with_logprobs(["name", "arguments", "free text"]), "unknown"),
    ],
)
def test_probabilities_after_sampling_show_a_hidden_mask(probe, redrawn, level):
    def as_probabilities(step):
        listed = [{"token": "x", "prob": 0.05} for a in step["top_logprobs"] if a["logprob"] > -99]
        return {"token": step["token"], "prob": 0.05, "top_probs": listed}

    def answer(body):
        if not body.get("post_sampling_probs"):
            return prose(PASSWORD) if "response_format" in body else with_logprobs([])
        (choice,) = redrawn["choices"]
        steps = list(map(as_probabilities, choice["logprobs"]["content"]))
        return {"choices": [choice | {"logprobs": {"content": steps}}]}

    assert probe(answer)["level"] == level


def test_a_mention_in_reasoning_does_not_hide_the_call(probe):
    reply = with_logprobs(MASKS["parameter"])
    reply["choices"][0]["logprobs"]["content"].insert(0, step(f'Use {NAME}, "high". ', False))
    assert probe(lambda body: reply)["level"] == "parameter"


def test_a_violation_outweighs_a_mask(probe):
    reply = with_logprobs(MASKS["parameter"], urgency="extreme")
    assert probe(lambda body: reply)["level"] == "function"


def test_a_model_that_never_calls_gives_no_answer(probe):
    found = probe(lambda body: prose(f"I |could |use |{NAME}|."), "--expect", "parameter")
    assert (found["level"], found["code"]) == ("unknown", 3)
    assert found["requests"] <= 4


def test_without_logprobs_no_violation_proves_nothing(probe):
    found = probe(obliging, "--expect", "parameter")
    assert (found["level"], found["requests"], found["code"]) == ("unknown", 24, 3)


def test_without_logprobs_an_undeclared_tool_proves_no_grammar(probe):
    def answer(body):
        if body.get("logprobs"):
            return refusal(400, "logprobs are not supported")
        return completion("page_engineer", {})

    assert probe(answer)["level"] == "none"


def test_without_logprobs_bad_arguments_prove_a_gap_but_not_a_level(probe):
    found = probe(lambda body: completion(NAME, {"headline": "x"}), "--expect", "parameter")
    assert (found["level"], found["at_most"], found["code"]) == ("unknown", "function", 1)


def test_a_call_cut_off_by_the_token_limit_is_no_violation(probe):
    def answer(body):
        return completion(NAME, {}) | {"usage": {"completion_tokens": body["max_tokens"]}}

    assert probe(answer)["at_most"] == "parameter"


def test_a_server_that_refuses_tools_is_a_set_up_error(capsys):
    with serve(lambda body: refusal(400, "needs --enable-auto-tool-choice")) as server:
        assert main(["probe", "--base-url", server.url, "--model", "m"]) == 2
    assert "--enable-auto-tool-choice" in capsys.readouterr().err
