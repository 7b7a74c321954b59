"""The shipped workload on real agent tools."""

import json
from collections import Counter

from tooldecode.base.types import Completion
from tooldecode.runs.workloads import load_workload
from tooldecode.scoring.verdict import judge

CASES = load_workload("agent")


def first_choice(allowed):
    """An answer key's first value for each argument that must be given."""
    if isinstance(allowed, list):
        return [first_choice(item) for item in allowed]
    if not isinstance(allowed, dict):
        return allowed
    return {key: first_choice(values[0]) for key, values in allowed.items() if "" not in values}


def reply(case, calls):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
        for n, (name, a) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": None if made else "No.", "tool_calls": made}
    choice = {"message": message, "finish_reason": "tool_calls" if made else "stop"}
    return judge(case, Completion(case.id, "free", {"choices": [choice]}))


def test_every_key_can_be_met_by_a_valid_reply_and_not_by_a_shorter_one():
    for case in CASES:
        calls = [(name, first_choice(key)) for call in case.answer for name, key in call.items()]
        verdict = reply(case, calls)
        assert verdict.correct and verdict.valid == bool(calls), case.id
        assert not calls or not reply(case, calls[1:]).correct, case.id


def test_the_mix_and_its_samples():
    kinds = Counter(case.category for case in CASES)
    assert kinds == {"single": 110, "parallel": 20, "later_turn": 40, "no_tool": 30}
    assert len({case.id for case in CASES}) == 200
    assert load_workload("agent", 16) == CASES[:16] != load_workload("agent", 16, seed=1)
    assert len({json.dumps(case.tools) for case in CASES[:16]}) == 2
