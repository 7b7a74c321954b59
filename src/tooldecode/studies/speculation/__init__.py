"""Notebook 05: speculative decoding under a grammar.

`tuning` chooses each drafter's settings, `passes` records every pass of the local engine, `served`
reads vLLM's counters, and `tables` and `figures` do the rest.
"""

from tooldecode.studies.speculation.figures import draft_chips, plot_acceptance
from tooldecode.studies.speculation.passes import Arm, Scorer, measured, recorded, recordings
from tooldecode.studies.speculation.served import (
    h100_speculation,
    recorded_runs,
    served_runs,
    served_table,
)
from tooldecode.studies.speculation.tables import (
    acceptance_panels,
    benchmark,
    by_phase,
    by_position,
    contest,
    impossible,
    in_words,
    served_acceptance_panels,
    speedups,
)
from tooldecode.studies.speculation.tuning import best_arms, compared, estimated
