"""The audit's summary, and its use in a host's CI."""

import json

import pytest
from grammar.tags import holding, tools_of

from tooldecode.cli import main

STRING = {"type": "string"}
UNIQUE = holding({"type": "array", "items": STRING, "uniqueItems": True})
COMMENT = holding(STRING | {"minLength": 1})
PAGED = [t for n in range(30) for t in tools_of(holding({"type": "number", "minimum": n}), f"t{n}")]


@pytest.fixture
def run(tmp_path, capsys):
    def run(tools, *flags, accept=None, format="kimi_k2"):
        (tmp_path / "tools.json").write_text(json.dumps(tools))
        if accept is not None:
            (tmp_path / "known.json").write_text(accept)
            flags = *flags, "--accept", str(tmp_path / "known.json")
        code = main(["audit", str(tmp_path / "tools.json"), "--format", format, *flags])
        return code, *capsys.readouterr()

    return run


def test_the_summary_ranks_causes_by_harm_and_shows_both_tags(run):
    tools = [*PAGED, *tools_of(COMMENT, "comment"), *tools_of(UNIQUE, "label")]
    code, out, _ = run(tools, format="harmony")
    rows = [line.split()[:5] for line in out.splitlines() if line.startswith(("high", "me", "low"))]
    assert rows == [
        ["high", "blocks", "1", "-", "minLength:"],
        ["medium", "leaks", "1", "1", "uniqueItems:"],
        ["low", "blocks", "30", "-", "minimum:"],
        ["low", "leaks", "1", "-", "minLength:"],
    ]
    assert code == 1 and len(out.splitlines()) < 30 and '{"value": "a\\nb"}' in out
    sizes, seconds = (line.split()[2:4] for line in out.splitlines()[1:3])
    assert all(float(figure) > 0 for figure in (*sizes, *seconds))
    assert run(tools, "--stock", "--all", format="harmony")[1].count("minimum blocks") == 30


def test_a_stored_audit_accepts_its_own_findings_and_no_new_one(run):
    old, new = tools_of(UNIQUE, "old"), tools_of(UNIQUE, "new")
    code, stored, _ = run(old, "--json")
    assert code == 1 and run(old, "--json", accept=stored)[0] == 0
    code, out, _ = run([*old, *new], "--json", accept=stored)
    assert code == 1 and [f["accepted"] for f in json.loads(out)["findings"]] == [True, False]
    assert run([*old, *new], "--all", accept='{"keyword": "uniqueItems", "reason": "ok"}')[0] == 0
    assert run(old, "--all", accept="[ ]")[0] == 1
    assert "no finding matches" in run(new, "--json", accept=stored)[2]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('{"tol": "f", "keyword": "uniqueItems"}', "Did you mean 'tool'"),
        ('{"effect": "leak"}', "Did you mean 'leaks'"),
        ('{"tool": null}', "tool must be a string"),
        ('{"reason": "all"}', "give at least one"),
        ('"uniqueItems"', "must be a JSON object"),
    ],
)
def test_a_slip_in_the_accepted_findings_is_named_by_line(run, entry, message):
    code, _, err = run(tools_of(UNIQUE), accept=f'{{"tool": "f"}}\n{entry}')
    assert code == 2 and "known.json, line 2" in err and message in err


def test_a_misread_fails_only_on_request_and_not_under_the_plug_in(run):
    tools = tools_of(holding({"type": ["string", "integer"]}))
    assert run(tools, "--json")[0] == 0
    code, out, _ = run(tools, "--json", "--fail-on", "any")
    assert code == 1 and "double" in json.loads(out)["standing"][0]
    code, out, _ = run(tools, "--json", "--fail-on", "any", "--plug-in")
    assert (code, json.loads(out)) == (0, {"findings": [], "standing": []})
