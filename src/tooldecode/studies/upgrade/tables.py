"""Tables for qualifying an upgrade, from named runs of one workload on several servers."""

from collections.abc import Mapping, Sequence
from itertools import product

import pandas as pd

from tooldecode.base.types import ENFORCEMENT, Json
from tooldecode.runs.profiles import Profile
from tooldecode.runs.provenance import short_name
from tooldecode.runs.store import Run
from tooldecode.scoring.gate import Comparison
from tooldecode.scoring.scores import counts, rate, score
from tooldecode.scoring.stats import trigger_f1
from tooldecode.scoring.verdict import message_of, tool_calls_of

Runs = Mapping[str, Run]
SITES = ("name", "arguments", "free text")
MODES = {
    (False, False): "plain",
    (True, False): "streamed",
    (False, True): "speculating",
    (True, True): "streamed and speculating",
}


def probe_of(run: Run) -> Json:
    """Runs of the local engine and imported ones have none."""
    unprobed = {"level": "unknown", "evidence": "not probed", "requests": 0}
    return run.manifest.get("engine", {}).get("probe") or unprobed


def probe_masks(runs: Runs) -> pd.DataFrame:
    """A row for each token that a probe read."""
    rows = [
        (name, probe_of(run)["level"], site, masked)
        for name, run in runs.items()
        for site in SITES
        for masked in probe_of(run).get("masked", {}).get(site, [])
    ]
    return pd.DataFrame(rows, columns=["server", "level", "site", "masked"])


def server_rates(runs: Runs) -> pd.DataFrame:
    """A row for each server and measure."""
    rows = []
    for name, run in runs.items():
        total = counts(score(run))
        k2vv = total["k2vv"]
        measures = {
            "schema accuracy": (total["valid"], total["attempted"]),
            "K2VV's figure": (k2vv["successful_tool_call_count"], k2vv["finish_tool_calls"]),
            "correct": (total["correct"], total["with_answer"]),
        }
        rows += [
            {"server": name, "level": probe_of(run)["level"], "measure": measure} | rate(*pair)
            for measure, pair in measures.items()
        ]
    return pd.DataFrame(rows)


def cut_off(run: Run) -> int:
    """How many attempted calls ran into the token limit."""
    return counts(score(run))["failures"].get("truncated", 0)


def gate_table(runs: Runs, gates: Mapping[tuple[str, str], Comparison]) -> pd.DataFrame:
    tried = {name: score(run).set_index("case_id")["attempted"] for name, run in runs.items()}
    return pd.DataFrame(
        {
            "from": old,
            "to": new,
            "verdict": gate.verdict,
            "trigger F1": gate.trigger_f1,
            "F1 of attempts": trigger_f1(*tried[old].align(tried[new], join="inner"))["f1"],
            "why": "\n".join(reason.removeprefix("as-served: ") for reason in gate.reasons),
        }
        for (old, new), gate in gates.items()
    )


def as_received(runs: Runs, case_id: str) -> pd.DataFrame:
    """What a client got for one request from each server."""
    rows = []
    for name, run in runs.items():
        reply = next(each for each in run.completions if each.case_id == case_id)
        verdict = score(run).set_index("case_id").loc[case_id]
        message = message_of(reply)
        calls = [call["function"] for call in tool_calls_of(message)]
        rows.append(
            {
                "server": name,
                "tool_calls": "\n".join(f"{call['name']} {call['arguments']}" for call in calls),
                "content": (message.get("content") or "")[:200],
                "verdict": "valid" if verdict["valid"] else verdict["detail"] or "no call",
            }
        )
    return pd.DataFrame(rows)


def qualification_matrix(hosted: Sequence[Profile], runs: Runs) -> pd.DataFrame:
    """Model, parser and level down, streaming and speculation across, with the cells that ran."""
    models = [(profile.model, profile.vllm.tool_parser or profile.formats[0]) for profile in hosted]
    rows: dict[tuple[str, str, str], Json] = {}
    for run in runs.values():
        settings, total = run.settings, counts(score(run))
        parser = settings.get("tool_parser") or settings.get("format") or "unknown"
        mode = MODES[bool(settings.get("stream")), bool(settings.get("speculation"))]
        row = rows.setdefault((settings["model"], parser, probe_of(run)["level"]), {})
        row[mode] = f"{total['valid']}/{total['attempted']} valid"
    for (model, parser), level in product(models, ENFORCEMENT):
        rows.setdefault((model, parser, level), {})
    return pd.DataFrame(
        {"model": short_name(model), "parser": parser, "level": level}
        | dict.fromkeys(MODES.values(), "to run")
        | cells
        for (model, parser, level), cells in rows.items()
    )
