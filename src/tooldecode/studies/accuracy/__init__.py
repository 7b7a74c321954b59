"""Notebook 03: how many calls can be executed.

`runs` names the runs, `tables` turns their scores into what is drawn, and `retry` is the loop of a
client without a grammar. `engine_speed` is `tooldecode bench engine`.
"""

from tooldecode.display.comparison import named_runs, recorded_models
from tooldecode.display.rates import IN_WORDS, height
from tooldecode.runs.provenance import model_name, provenance
from tooldecode.scoring.scores import score_named, summarise
from tooldecode.scoring.verdict import judge
from tooldecode.studies.accuracy.figures import twin_chips
from tooldecode.studies.accuracy.retry import clean_sessions, episodes, retries, retry_costs
from tooldecode.studies.accuracy.runs import (
    by_model,
    folder_of,
    h100_runs,
    run_name,
    who_answered,
)
from tooldecode.studies.accuracy.tables import (
    calling,
    failure_kinds,
    gain,
    paired_tests,
    rates,
    repaired_call,
)
