"""Where stored runs came from, in words."""

from collections.abc import Iterable, Sequence

from tooldecode.experiments.runs import Run


def model_name(run: Run) -> str:
    return str(run.settings.get("model", "")).rstrip("/").rpartition("/")[2]


def engine_name(run: Run) -> str:
    engine = run.manifest.get("engine", {})
    return f"{engine.get('name') or ''} {engine.get('version') or ''}".strip()


def run_date(run: Run) -> str:
    return str(run.manifest.get("created", ""))[:10]


def run_facts(runs: Sequence[Run]) -> list[str]:
    """Model, wire format, engine, hardware and date, each said once."""
    stand_in = any(run.settings.get("stand_in") for run in runs)
    formats = _listed(run.settings.get("format") for run in runs)
    # An endpoint's hardware is unknown: the manifest's is the client's.
    own = [run for run in runs if run.settings.get("engine") != "endpoint"]
    # A server builds its other tags with an XGrammar of its own.
    tagged = [run for run in runs if {"function", "custom"} & set(run.conditions)]
    xgrammar = _listed(run.manifest.get("versions", {}).get("xgrammar") for run in tagged)
    facts = [
        _listed(map(model_name, runs)),
        f"stand-in prompted into {formats}" if stand_in else formats,
        _listed(map(engine_name, runs)),
        xgrammar and f"tags by xgrammar {xgrammar}",
        _listed(run.manifest.get("hardware") for run in own),
        _listed(sorted(map(run_date, runs))),
    ]
    return [fact for fact in facts if fact]


def run_provenance(runs: Sequence[Run], how: str, *more: str) -> str:
    """A figure's footer. `how` says whether the runs are live or recorded."""
    return " · ".join([how, *more, *run_facts(runs)])


def _listed(values: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(str(value) for value in values if value))
