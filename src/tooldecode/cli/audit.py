"""Report what a tag leaks, blocks or slows for a file of tools."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tooldecode.grammar.audit import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tools", help="a tools array, a file of requests or an MCP tools/list result"
    )
    parser.add_argument("--format", required=True, help="the wire format, such as kimi_k2")
    parser.add_argument("--stock", action="store_true", help="audit vLLM's tag in place of ours")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    from tooldecode.grammar.own_tools import audit_source

    count, findings = audit_source(args.format, Path(args.tools), args.stock)
    leaks = sum(finding.effect == "leaks" for finding in findings)
    if args.json:
        print(json.dumps({"findings": [_as_json(finding) for finding in findings]}, indent=2))
    else:
        for finding in findings:
            print(_as_text(finding))
        tag = "the stock tag" if args.stock else "our tag"
        print(f"Audited {count} tool(s) under {tag} for {args.format}:", end=" ")
        print(f"{len(findings)} finding(s), {leaks} of them leaks.")
    return 1 if leaks else 0


def _as_json(finding: "Finding") -> dict[str, object]:
    call = finding.example
    example = {"name": call.name, "arguments": call.arguments} if call else None
    return asdict(finding) | {"example": example}


def _as_text(finding: "Finding") -> str:
    lines = [f"{finding.tool} {finding.path}: {finding.keyword} {finding.effect}", finding.detail]
    if finding.example:
        verdict = "admitted, but invalid" if finding.effect == "leaks" else "valid, but refused"
        lines.append(f"{verdict}: {json.dumps(finding.example.arguments)}")
    return "\n    ".join([*lines, finding.suggestion]) + "\n"
