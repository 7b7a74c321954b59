"""Our verdicts against BFCL's own checker, which is run from its wheel."""

import ast
import json
import random
import re
import zipfile
from types import SimpleNamespace

import pytest

from tooldecode.base.types import Completion
from tooldecode.runs import bfcl
from tooldecode.scoring.verdict import judge


@pytest.fixture(scope="module")
def wheel():
    with zipfile.ZipFile(bfcl._wheel()) as opened:
        yield opened


@pytest.fixture(scope="module")
def their_checker(wheel):
    """Its imports would load every vendor's client, and only Python's rules are needed."""
    source = ast.parse(wheel.read("bfcl_eval/eval_checker/ast_eval/ast_checker.py"))
    source.body = [node for node in source.body if not isinstance(node, ast.ImportFrom)]
    names = {
        "re": re,
        "Language": SimpleNamespace(PYTHON="python", JAVA="java", JAVASCRIPT="js"),
        "MODEL_CONFIG_MAPPING": {"m": SimpleNamespace(underscore_to_dot=False)},
    }
    exec(compile(source, "ast_checker.py", "exec"), names)
    return names["ast_checker"]


def chosen(wanted, rng):
    def value(option):
        if isinstance(option, dict):
            return chosen(option, rng)
        return [*map(value, option)] if isinstance(option, list) else option

    picks = {k: rng.choice(v) if isinstance(v, list) and v else v for k, v in wanted.items()}
    return {key: value(pick) for key, pick in picks.items() if pick != "" or rng.random() < 0.1}


def altered(value, rng):
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if rng.random() > 0.05}
        return {key: altered(each, rng) for key, each in kept.items()}
    if isinstance(value, list):
        return [altered(each, rng) for each in value]
    if rng.random() < 0.6:
        return value
    if isinstance(value, str):
        return rng.choice([value.upper(), value.replace(" ", "_"), value + "s", [], None])
    return value and rng.choice([float(value), int(value), str(value), True])


@pytest.mark.parametrize("category", [c for c in bfcl.CATEGORIES if "irrelevance" not in c])
def test_correctness_is_the_verdict_of_bfcl(wheel, their_checker, category):
    rng, verdicts = random.Random(0), []
    for row in bfcl._rows(wheel, f"BFCL_v4_{category}.json"):
        case = bfcl.find_case(row["id"])
        for attempt in range(3):
            calls = [{name: chosen(call[name], rng)} for call in case.answer for name in call]
            if attempt:
                rng.shuffle(calls)
                calls = [{name: altered(call[name], rng)} for call in calls for name in call]
            entries = [
                {"function": {"name": name, "arguments": json.dumps(call[name])}}
                for call in calls
                for name in call
            ]
            reply = {"choices": [{"message": {"tool_calls": entries}}]}
            try:
                theirs = their_checker(row["function"], calls, case.answer, "python", category, "m")
            except (AttributeError, TypeError):  # it trips over a list item of the wrong type
                continue
            assert judge(case, Completion(case.id, "free", reply)).correct == theirs["valid"], calls
            verdicts.append(theirs["valid"])
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.9
