"""How release 0.1's notebooks got a run without a Lab."""

from collections.abc import Sequence

from tooldecode.base.types import Case
from tooldecode.runs.profiles import Profile
from tooldecode.runs.runner import Runner, profile_cases
from tooldecode.runs.store import Run


def live_run(
    profile: Profile,
    format: str | None = None,
    conditions: Sequence[str] | None = None,
    cases: Sequence[Case] | None = None,
) -> Run:
    with Runner(profile, format) as runner:
        return runner.live(profile_cases(profile) if cases is None else cases, conditions)
