"""Let noise write calls under the stock tag and ours, and judge each with `jsonschema`."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import pandas as pd
import xgrammar as xgr
from jsonschema import ValidationError
from tqdm.auto import tqdm

from tooldecode.base import paths
from tooldecode.base.errors import InputError
from tooldecode.base.tools import name_of, parameters_of, validator
from tooldecode.base.types import Tool
from tooldecode.formats import wire_format
from tooldecode.formats.base import WireFormat
from tooldecode.grammar.audit import audit
from tooldecode.grammar.check import quiet_xgrammar
from tooldecode.grammar.stock import stock_tag
from tooldecode.grammar.tag import structural_tag
from tooldecode.grammar.vocab import Vocabulary
from tooldecode.studies.limits.noise import Attempt, NoiseModel

TAGS = {"stock": stock_tag, "ours": structural_tag}
# Stock tags warn of nothing, so under them every invalid call is `invalid`.
OUTCOMES = ("valid", "quotes a marker", "warned", "invalid", "unfinished", "no grammar")
CPU_SECONDS = 2.0  # for the attempts on one tool: some stock masks take a second for each token
RECORDED = "data/recorded/noise.json"
_REPORTED_AS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}


def noise_trials(
    format: str, tools: Sequence[Tool], vocabulary: Vocabulary, attempts: int, seed: int = 0
) -> pd.DataFrame:
    """A row for each attempt at each tool under each tag: its `outcome`, `cause` and `text`."""
    wire, noise = wire_format(format), NoiseModel(format, vocabulary)
    compiler = xgr.GrammarCompiler(vocabulary.info, max_threads=1, cache_limit_bytes=256 << 20)
    rows = []
    for tool in tqdm(tools, desc=f"noise, {format}", leave=False):
        for tag, build in TAGS.items():
            row = {"format": format, "tag": tag, "tool": name_of(tool)}
            try:
                built = build(format, [tool], tool_choice="required", parallel=False)
                with quiet_xgrammar():
                    grammar = compiler.compile_structural_tag(built)
            except (InputError, RuntimeError) as error:
                rows.append(row | {"outcome": "no grammar", "cause": "", "text": str(error)})
                continue
            findings = audit(format, [tool], examples=False) if tag == "ours" else []
            warned = {finding.keyword for finding in findings if finding.effect == "leaks"}
            deadline = time.process_time() + CPU_SECONDS
            for attempt in islice(noise.attempts(grammar, f"{seed}:{name_of(tool)}"), attempts):
                outcome, cause = judge_attempt(wire, tool, attempt, warned)
                rows.append(row | {"outcome": outcome, "cause": cause, "text": attempt.text})
                if time.process_time() > deadline:
                    break
    return pd.DataFrame(rows)


def judge_attempt(
    wire: WireFormat, tool: Tool, attempt: Attempt, warned: set[str]
) -> tuple[str, str]:
    """The outcome and its cause. A warning excuses a call only if it named the failing keyword."""
    if not attempt.finished:
        return "unfinished", ""
    reply = wire.parse(attempt.text)
    if reply.broken:
        problem = reply.broken[0].problem
        # Where any key may be written, no grammar can stop one from being written twice.
        repeated = "given twice" in reply.broken[0].detail and "additionalProperties" in warned
        return "warned" if repeated else "invalid", problem
    if [call.name for call in reply.calls] != [name_of(tool)]:
        return "invalid", "not the one call"
    arguments = reply.calls[0].arguments
    errors = list(validator(parameters_of(tool), formats=True).iter_errors(arguments))
    for error in errors:
        if not warned.intersection(_keywords(error)):
            return "invalid", str(error.validator)
    if errors:
        return "warned", str(errors[0].validator)
    # Valid as this package reads it, but a server's parser cuts the call at the marker.
    quoted = wire.scanner.marker.search(json.dumps(arguments, ensure_ascii=False))
    return "quotes a marker" if quoted else "valid", ""


def _keywords(error: ValidationError) -> Iterator[str]:
    """The keyword that failed, those that led to it, and those that failed in its branches."""
    for step in error.absolute_schema_path:
        yield str(step)
        yield _REPORTED_AS.get(str(step), str(step))
    for inner in error.context or []:
        yield from _keywords(inner)


def count_outcomes(trials: pd.DataFrame, by: Iterable[str] = ("format",)) -> pd.DataFrame:
    """The trials without their text: how many ended each way, for each cause."""
    return trials.groupby([*by, "tag", "outcome", "cause"]).size().reset_index(name="calls")


def recorded_noise() -> tuple[pd.DataFrame, str]:
    """The counts that scripts/record_noise.py stored, and their provenance."""
    recorded = json.loads(paths.packaged(RECORDED).read_text(encoding="utf-8"))
    return pd.DataFrame(recorded["counts"]), recorded["provenance"]
