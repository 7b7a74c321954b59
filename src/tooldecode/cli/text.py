"""Scores and comparisons as plain text."""

import pandas as pd

from tooldecode.base.escape import visible
from tooldecode.base.redact import redact
from tooldecode.runs.provenance import run_provenance
from tooldecode.runs.store import Run
from tooldecode.scoring.gate import Comparison
from tooldecode.scoring.scores import change_text, counts, rate_text

_CHANGES_SHOWN = 50


def score_text(run: Run, scores: pd.DataFrame) -> str:
    lines = [run_provenance([run])]
    if probe := run.manifest.get("engine", {}).get("probe"):
        lines.append(f"The server's enforcement level, by the probe: {probe.get('level')}")
    if run.unanswered:
        lines.append(
            f"Unfinished: {run.unanswered} replies are missing. `tooldecode run` resumes it."
        )
    for condition in run.conditions:
        rows = scores[scores["condition"] == condition]
        totals = counts(rows)
        finished, succeeded = rows["finish_tool_calls"].sum(), rows["k2vv_valid"].sum()
        failures = ", ".join(f"{n} {kind}" for kind, n in totals["failures"].items())
        lines += [
            "",
            f"{condition}: {totals['requests']} requests, {totals['errors']} errors",
            f"  schema accuracy  {rate_text(totals['valid'], totals['attempted'])}",
            f"  K2VV's figure    {rate_text(succeeded, finished)}",
        ]
        if totals["with_answer"]:
            lines.append(
                f"  correct          {rate_text(totals['correct'], totals['with_answer'])}"
            )
        lines.append(f"  failures         {failures or 'none'}")
        errors = rows.loc[rows["error"], "detail"].value_counts().head(3)
        lines += [f"  error, {n} times: {_clipped(str(message))}" for message, n in errors.items()]
    return _safe([*lines, "", "In brackets: 95% Wilson intervals."])


def comparison_text(result: Comparison) -> str:
    f1 = "undefined (no calls)" if result.trigger_f1 is None else f"{result.trigger_f1:.3f}"
    lines = [result.verdict, *(f"  {reason}" for reason in result.reasons), ""]
    lines.append(f"{result.paired} requests paired, {result.unpaired} not. Trigger F1: {f1}.")
    for row in result.measures.to_dict("records"):
        change = change_text(row["change"], row["low"], row["high"])
        lines.append(
            f"  {row['condition']}, {row['measure']}: {row['old_k']}/{row['old_n']} -> "
            f"{row['new_k']}/{row['new_n']}" + ("" if pd.isna(row["change"]) else f", {change}")
        )
    lines += ["", f"{len(result.changed)} outcomes changed."]
    for row in result.changed.head(_CHANGES_SHOWN).to_dict("records"):
        detail = f" ({_clipped(row['detail'])})" if row["detail"] else ""
        lines.append(
            f"  {row['condition']}, request {row['request']}: {row['old']} -> {row['new']}{detail}"
        )
    if len(result.changed) > _CHANGES_SHOWN:
        lines.append(f"  and {len(result.changed) - _CHANGES_SHOWN} more, which --json lists")
    return _safe(lines)


def _clipped(text: str) -> str:
    line = " ".join(redact(text).split())
    return line if len(line) <= 120 else f"{line[:119]}…"


def _safe(lines: list[str]) -> str:
    """Model output could otherwise send escape codes to the terminal."""
    return visible("\n".join(lines))
