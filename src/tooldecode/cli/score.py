"""`tooldecode score`"""

import argparse
import json
from pathlib import Path

from tooldecode.cli import skip_format_checkers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN", type=Path, help="a run folder or K2VV results.jsonl")
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def run(args: argparse.Namespace) -> int:
    skip_format_checkers()
    from tooldecode.cli.text import score_text
    from tooldecode.runs.store import load_run
    from tooldecode.scoring.scores import counts, score

    stored = load_run(args.path)
    scores = score(stored)
    if args.json:
        totals = {name: counts(scores[scores["condition"] == name]) for name in stored.conditions}
        print(json.dumps({"conditions": totals, "unanswered": stored.unanswered}, indent=2))
    else:
        print(score_text(stored, scores))
    return 0
