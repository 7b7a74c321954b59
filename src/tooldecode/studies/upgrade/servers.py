"""One workload, as served, on each server of an upgrade."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

from tooldecode.base.errors import InputError
from tooldecode.base.types import AS_SERVED
from tooldecode.runs.profiles import Profile, load_profile
from tooldecode.runs.runner import Runner, profile_cases
from tooldecode.runs.served import live_folder, recorded, with_vllm
from tooldecode.runs.store import MANIFEST, Run, load_run
from tooldecode.runs.workloads import load_workload

WORKLOAD, REQUESTS = "bfcl:simple_python", 200
# vLLM's version and --tool-strict-level, which 0.28 does not have.
STAGES = {
    "0.28 default": ("0.28.0", None),
    "0.32 auto": ("0.32.0", "auto"),
    "0.32 function": ("0.32.0", "function"),
    "0.32 parameter": ("0.32.0", "parameter"),
}


def record_stage(profile: Profile, stage: str, out: Path) -> None:
    version, level = STAGES[stage]
    profile = with_vllm(profile, python=f".venvs/vllm-{version}/bin/python", strict_level=level)
    cases = load_workload(WORKLOAD, REQUESTS)
    folder = out / _folder(stage)
    if (folder / MANIFEST).exists() and not load_run(folder).unanswered:
        shutil.rmtree(folder)  # a finished run is remade, and an interrupted one resumed
    with Runner(profile) as runner:
        runner.run(cases, folder, [AS_SERVED], WORKLOAD, keep_trace=False)


def upgrade_runs(
    old: str | None, new: str | None, profile: Profile, model: str | None = None
) -> dict[str, Run]:
    """The recorded stages or, given two profiles or URLs, `profile`'s workload live on both.

    A URL is spoken to as `profile` says, under the name `model` if that is given.
    """
    if old is None and new is None:
        return {stage: load_run(recorded("upgrade") / _folder(stage)) for stage in STAGES}
    if old is None or new is None:
        raise InputError("Name both servers, the old and the new, or neither.")
    servers = {"old": _server(old, profile, model), "new": _server(new, profile, model)}
    cases, runs = profile_cases(profile), {}
    # Never a stored run: the server behind a URL may have changed since, which is the point.
    folder = live_folder(profile, "upgrade") / f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    for name, server in servers.items():
        with Runner(server) as runner:
            runner.run(cases, folder / name, [AS_SERVED], profile.workload.source)
        runs[name] = load_run(folder / name)
    return runs


def _server(name_or_url: str, profile: Profile, model: str | None) -> Profile:
    if "://" not in name_or_url:
        return load_profile(name_or_url)
    endpoint = profile.endpoint.model_copy(update={"base_url": name_or_url})
    changes = {"engine": "endpoint", "endpoint": endpoint}
    if model not in (None, profile.model):
        changes |= {"model": model, "revision": None, "stand_in": False, "formats": ()}
    return profile.model_copy(update=changes)


def _folder(stage: str) -> str:
    return stage.replace(" ", "-")
