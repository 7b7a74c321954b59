"""`tooldecode score`"""

import argparse
import json
from pathlib import Path

from tooldecode.base.redact import redact
from tooldecode.cli import skip_format_checkers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="RUN", type=Path, help="a run folder, K2VV results.jsonl or an agent's log"
    )
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def run(args: argparse.Namespace) -> int:
    skip_format_checkers()
    from tooldecode.cli.text import score_text
    from tooldecode.runs.store import load_run
    from tooldecode.scoring.scores import counts, score
    from tooldecode.scoring.turns import first_faults, with_turns

    stored = load_run(args.path)
    scores = score(stored)
    if args.json:
        totals = {name: counts(scores[scores["condition"] == name]) for name in stored.conditions}
        report = {"conditions": totals, "unanswered": stored.unanswered}
        turns = with_turns(stored, scores)
        if turns["session"].notna().any():
            by_turn = turns.groupby(["condition", "turn"], as_index=False)[["attempted", "valid"]]
            tables = {"turns": by_turn.sum(), "first_faults": first_faults(turns)}
            report |= {name: table.to_dict("records") for name, table in tables.items()}
        if warning := stored.manifest.get("warning"):
            report["warning"] = warning
        print(redact(json.dumps(report, indent=2)))
    else:
        print(score_text(stored, scores))
    return 0
