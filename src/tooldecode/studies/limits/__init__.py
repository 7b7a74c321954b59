"""Notebook 06: where a tag's guarantee fails."""

from tooldecode.studies.limits.divergence import divergence
from tooldecode.studies.limits.keywords import keyword_map, plot_keyword_map
from tooldecode.studies.limits.lost_arguments import (
    NoTags,
    effect_on_correctness,
    github_tools,
    loss_rates,
    recorded_run,
    replies,
    run_agent_requests,
    shuffled_calls,
)
from tooldecode.studies.limits.noise import (
    TAG_CONDITIONS,
    TAG_NAMES,
    noise_rates,
    noise_through_vllm,
    noise_trials,
    outcome_table,
    recorded_noise,
)
from tooldecode.studies.limits.pressure import argument_pressure, plot_removed_mass
from tooldecode.studies.limits.round_trip import arrival_table, vllm_parsers
from tooldecode.studies.limits.schemas import audit_table, ebnf, is_valid
