"""Record data/recorded/sessions: each turn of the longest GitHub conversations in `agent`.

They are answered by the `cpu` profile's model, with no grammar. It resumes.
"""

from pathlib import Path

from tooldecode.base.types import Case
from tooldecode.runs import agent, sessions
from tooldecode.runs.profiles import load_profile
from tooldecode.runs.runner import Runner

TOOL_SETS, PER_TOOL_SET = ("issues", "pulls"), 4

cases = [
    Case(sessions.turn_id(last.id, request), request)
    for toolset in map(agent.load_toolsets().get, TOOL_SETS)
    for last in sorted(toolset, key=lambda case: -sessions.turn_number(case.request))[:PER_TOOL_SET]
    for request in [*(request for request, _ in sessions.turns(last.request)), last.request]
]
with Runner(load_profile("cpu")) as runner:
    runner.run(cases, Path("data/recorded/sessions"), ["free"], "agent, by turn", keep_trace=False)
