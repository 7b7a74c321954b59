"""Profile and workload in, stored run out."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from tqdm.auto import tqdm

from tooldecode.base.machine import hardware, versions
from tooldecode.base.paths import workspace
from tooldecode.base.types import Case, Completion, Json
from tooldecode.engines.base import Engine
from tooldecode.runs.profiles import Profile, known_conditions
from tooldecode.runs.store import Run, load_run
from tooldecode.runs.workloads import load_workload
from tooldecode.runs.writer import open_run

_LIBRARIES = ("tooldecode", "xgrammar", "torch", "transformers", "openai")


@contextmanager
def open_engine(profile: Profile, format: str | None = None) -> Iterator[Engine]:
    """The profile's engine. A server that it starts is stopped on leaving the block."""
    target = profile.target(format)
    # Each engine is imported only when chosen: the local one loads torch.
    if profile.engine == "local":
        from tooldecode.engines.local import LocalEngine

        yield LocalEngine(target, profile.local)
    elif profile.engine == "endpoint":
        from tooldecode.engines.endpoint import EndpointEngine

        yield EndpointEngine(target, profile.endpoint)
    else:
        from tooldecode.engines.vllm import vllm_engine

        with vllm_engine(target, profile.vllm, profile.endpoint) as engine:
            yield engine


def profile_cases(profile: Profile) -> list[Case]:
    return load_workload(profile.workload.source, profile.workload.size, profile.workload.seed)


def live_run(
    profile: Profile,
    format: str | None = None,
    conditions: Sequence[str] | None = None,
    cases: Sequence[Case] | None = None,
) -> Run:
    """A notebook's run, by default of the profile's own conditions and workload."""
    with Runner(profile, format) as runner:
        return runner.live(profile_cases(profile) if cases is None else cases, conditions)


class Runner(ExitStack):
    """Stores runs of one profile in one format. Its engine starts only if there is work to do."""

    def __init__(
        self, profile: Profile, format: str | None = None, engine: Engine | None = None
    ) -> None:
        super().__init__()
        self.profile = profile
        self.target = profile.target(format)
        self._engine = engine

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            self._engine = self.enter_context(open_engine(self.profile, self.target.format))
        return self._engine

    def run(
        self,
        cases: Sequence[Case],
        out: Path,
        conditions: Sequence[str] | None = None,
        workload: str = "",
        keep_trace: bool = True,
    ) -> int:
        """Generate what the run in `out` still lacks. Returns how many requests failed."""
        settings = self._settings(conditions)
        with open_run(out, settings, cases) as writer:

            def lacking(case: Case) -> list[str]:
                return [c for c in settings["conditions"] if (case.id, c) not in writer.answered]

            def store(completion: Completion) -> None:
                writer.store(completion if keep_trace else replace(completion, trace=None))
                bar.update()

            jobs = [(case, names) for case in cases if (names := lacking(case))]
            if not jobs:
                return 0
            writer.begin(self._facts(workload))
            total = len(cases) * len(settings["conditions"])
            done = total - sum(len(names) for _, names in jobs)
            name = self.target.format or self.target.model
            with tqdm(desc=name, total=total, initial=done, unit="reply", leave=False) as bar:
                self.engine.generate(jobs, store)
            return sum(len(lacking(case)) for case, _ in jobs)

    def live(self, cases: Sequence[Case], conditions: Sequence[str] | None = None) -> Run:
        """Run under data/runs/, in a folder named for everything that shapes the replies.

        An interrupted cell resumes and a second execution is instant, and yet a changed model,
        engine, prompt or tag never meets a stale run.
        """
        digest = hashlib.sha256(json.dumps([self._settings(conditions), self._stack()]).encode())
        for case in cases:
            digest.update(repr(case).encode())
        name = f"{self.target.format or 'served'}-{digest.hexdigest()[:12]}"
        out = workspace() / "data" / "runs" / self.profile.name / name
        self.run(cases, out, conditions)
        return load_run(out)

    @cached_property
    def _description(self) -> Json:
        return self.engine.describe()  # a server is probed, so ask once

    def _facts(self, workload: str) -> Json:
        return {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "profile": self.profile.name,
            "workload": workload,
            "engine": self._description,
            "versions": versions(*_LIBRARIES),
            "hardware": hardware(all_gpus=self.profile.engine == "vllm"),
        }

    def _settings(self, conditions: Sequence[str] | None) -> Json:
        """Whatever shapes the replies. Concurrency, batch size and retries may change."""
        profile = self.profile
        chosen = known_conditions(tuple(conditions or profile.conditions))
        settings = self.target.model_dump() | {"engine": profile.engine, "conditions": list(chosen)}
        if profile.engine == "local":
            return settings | {"dtype": profile.local.dtype}
        settings |= profile.endpoint.model_dump(include={"stream", "extra_body"})
        if profile.engine == "endpoint":
            return settings | {"base_url": _public_url(profile.endpoint.base_url or "")}
        flags = re.sub(
            r"(--(?:api.key|hf.token))[= ].*?(?= --|$)", r"\1", " ".join(profile.vllm.flags)
        )
        return (
            settings
            | profile.vllm.model_dump(exclude={"python", "start_timeout"})
            | {"flags": flags}
        )

    def _stack(self) -> list[object]:
        """The software between a request and its reply."""
        package = Path(__file__).parents[1]
        code = hashlib.sha256()
        for part in ("formats", "grammar", "engines"):
            for source in sorted((package / part).rglob("*.py")):
                code.update(source.read_bytes())
        stack: list[object] = [code.hexdigest(), versions(*_LIBRARIES), self.profile.local.device]
        if self.profile.engine == "vllm":
            # Known without starting the server, so that a stored run is redrawn without the model.
            from tooldecode.engines.launcher import installed_vllm

            switches = sorted(item for item in os.environ.items() if item[0].startswith("VLLM_"))
            stack += [installed_vllm(self.profile.vllm), switches]
        if self.profile.engine == "endpoint":  # someone else's server can change unannounced
            level = (self._description.get("probe") or {}).get("level")
            stack += [self._description.get("version"), level, f"{datetime.now(UTC):%Y-%m-%d}"]
        return stack


def _public_url(url: str) -> str:
    """Without the user, password and query, where keys are sometimes put."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
