"""Notebook 07: qualifying an upgrade. `servers` gets the runs, and `tables` reads them."""

from tooldecode.runs.profiles import load_profile
from tooldecode.runs.provenance import origin, run_provenance
from tooldecode.scoring.pairing import pair_cases
from tooldecode.scoring.turns import first_faults, with_turns
from tooldecode.studies.upgrade.figures import plot_probe_masks
from tooldecode.studies.upgrade.servers import ask_servers, cpu_servers
from tooldecode.studies.upgrade.tables import (
    as_received,
    faults,
    in_plain_words,
    probe_masks,
    probe_of,
    qualification_matrix,
    server_rates,
    validity_by_depth,
)

__all__ = [
    "as_received",
    "ask_servers",
    "cpu_servers",
    "faults",
    "first_faults",
    "in_plain_words",
    "load_profile",
    "origin",
    "pair_cases",
    "plot_probe_masks",
    "probe_masks",
    "probe_of",
    "qualification_matrix",
    "run_provenance",
    "server_rates",
    "validity_by_depth",
    "with_turns",
]
