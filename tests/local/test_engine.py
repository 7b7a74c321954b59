"""The local engine on a real model."""

import json
from itertools import count

import pytest

from tooldecode.base.types import CONDITIONS, Case
from tooldecode.cli import main
from tooldecode.engines.base import Sampling, Target
from tooldecode.engines.local import LocalEngine, decoding
from tooldecode.engines.settings import LocalSettings
from tooldecode.runs.profiles import load_profile
from tooldecode.scoring.verdict import judge
from tooldecode.studies.accuracy import engine_speed as benchmark
from tooldecode.studies.accuracy.engine_speed import generate_with_transformers
from tooldecode.studies.speculation import passes as speculation

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The question invites a room that the schema does not have.
SCHEMA = {
    "type": "object",
    "properties": {"room": {"enum": ["R1", "R2"]}},
    "required": ["room"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "heat", "parameters": SCHEMA}}]
REQUEST = {"messages": [{"role": "user", "content": "Heat the kitchen."}], "tools": TOOLS}
CASE = Case("heat", REQUEST | {"tool_choice": "required", "parallel_tool_calls": False})


@pytest.fixture(scope="module")
def engine():
    target = Target(model=MODEL, format="hermes", stand_in=True, sampling=Sampling(max_tokens=40))
    return LocalEngine(target, LocalSettings())


def generate(engine, case, conditions):
    stored = []
    engine.generate([(case, conditions)], stored.append)
    return {completion.condition: completion for completion in stored}


def test_shared_and_drafted_decoding_writes_what_transformers_does(engine):
    completions = generate(engine, CASE, CONDITIONS)
    assert set(completions) == set(CONDITIONS)
    for condition in ("free", "custom"):
        expected, _ = generate_with_transformers(engine, [CASE], condition, batch_size=1)
        assert completions[condition].trace["token_ids"] == expected["heat", condition]
    assert judge(CASE, completions["custom"]).valid
    assert not judge(CASE, completions["free"]).valid
    assert any(completions["custom"].trace["overruled"])


def test_the_prompt_does_not_show_strict(engine):
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    assert engine.prompt(Case("strict", REQUEST | {"tools": strict})) == engine.prompt(CASE)


def test_a_prompt_too_long_for_the_model_is_an_error_for_that_request_alone(engine):
    long = Case("long", REQUEST | {"messages": [{"role": "user", "content": "word " * 9000}]})
    assert "no room to reply" in generate(engine, long, ["free"])["free"].error


def test_a_model_that_cannot_be_had_is_one_message_and_exit_code_2(tmp_path, capsys):
    missing = str(tmp_path / "no-model")
    command = ["run", "bfcl:simple_python", "--profile", "tiny", "--model", missing]
    assert main([*command, "--out", str(tmp_path / "run")]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert missing in message and "could not be downloaded" in message


def test_bench_speculation_reports_what_it_stores(tmp_path, capsys, monkeypatch):
    ticks = count()
    monkeypatch.setattr(decoding, "clock", lambda _: next(ticks))  # every pass takes one tick
    command = ["bench", "speculation", "--profile", "tiny", "--limit", "1", "--json"]
    assert main([*command, "--drafters", "combined", "--out", str(tmp_path)]) == 0
    result = json.loads(capsys.readouterr().out)["drafters"]["combined"]
    passes = speculation.load(tmp_path)[0].groupby("arm").size()
    assert result["identical"] == 1
    assert result["tokens_per_pass"] == pytest.approx(passes["none"] / passes["combined"])
    assert result["speedup"] == pytest.approx(result["tokens_per_pass"])
    assert result["tokens_per_pass"] > result["tokens_per_pass_with_whole_markers"] > 1


def test_bench_engine_counts_the_outputs_that_differ(monkeypatch):
    profile = load_profile("tiny").with_sampling(max_tokens=6)
    result = benchmark.bench_engine(profile, [CASE])
    assert (result["outputs"], result["identical"]) == (len(CONDITIONS), 1)
    assert result["speedup"] == result["baseline_seconds"] / result["seconds"]

    def spoiled(engine, cases, condition, *size, **named):
        return {("heat", condition): []}, 1.0

    monkeypatch.setattr(benchmark, "generate_with_transformers", spoiled)
    assert "0/4 outputs identical" in benchmark.text(benchmark.bench_engine(profile, [CASE]))


def test_a_prompt_that_shares_its_tools_with_an_earlier_one_is_read_once(engine, monkeypatch):
    def asking(question, padding):
        tool = {"type": "function", "function": {"name": "heat", "description": padding * 400}}
        return Case(
            question, {"messages": [{"role": "user", "content": question}], "tools": [tool]}
        )

    engine = LocalEngine(
        engine.target.model_copy(update={"sampling": Sampling(max_tokens=1)}), engine.settings
    )
    generate(engine, asking("first", "warm "), ["free"])
    generate(engine, asking("second", "cold "), ["free"])
    fed, forward = [], engine.model.forward
    monkeypatch.setattr(
        engine.model, "forward", lambda feeds: fed.extend(feeds[0].tokens) or forward(feeds)
    )
    generate(engine, asking("third", "warm "), ["free"])
    assert 0 < len(fed) < 20
