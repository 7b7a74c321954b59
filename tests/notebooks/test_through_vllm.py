"""The notebooks that need a server, and the released measurements, on a real vLLM."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pandas as pd
import pytest
from notebooks.edited import ONE_SIZE, save_with_second_parameters

from tooldecode import Lab, load_run
from tooldecode.base.paths import packaged
from tooldecode.engines import vllm
from tooldecode.runs.profiles import load_profile
from tooldecode.runs.served import with_vllm
from tooldecode.studies.speculation import served

pytestmark = pytest.mark.vllm

PYTHON = os.environ.get("TOOLDECODE_VLLM_PYTHON") or packaged(load_profile("cpu-vllm").vllm.python)
PROFILE = """
model = "HuggingFaceTB/SmolLM2-135M-Instruct"
engine = "vllm"
formats = ["hermes"]
stand_in = true
sampling = {{ temperature = 0.0, max_tokens = 40 }}
workload = {{ source = "bfcl:simple_python", size = 3, agent_size = 1 }}

[vllm]
python = "{python}"
flags = ["--dtype=float32", "--enforce-eager", "--max-model-len=8192", "--enable-prefix-caching"]
"""


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Its Python notes each start of a server in `starts`."""
    monkeypatch.setenv("TOOLDECODE_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("PYTHONSTARTUP", ONE_SIZE)
    python = tmp_path / "python"
    note = f"[[ $* == *--port* ]] && echo $* >>{tmp_path}/starts"
    python.write_text(f'#!/bin/bash\n{note}\nexec {PYTHON} "$@"\n')
    python.chmod(0o755)
    (tmp_path / "served.toml").write_text(PROFILE.format(python=python))
    return str(tmp_path / "served.toml")


def test_two_notebooks_start_it_once_and_once_more_to_speculate(profile, tmp_path):
    names = "05_speculative_decoding", "03_schema_accuracy"
    for name in names:
        save_with_second_parameters(name, tmp_path)  # which ask for less
    command = [sys.executable, "-m", "tooldecode", "notebooks", *names]
    done = subprocess.run([*command, "--profile", profile], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]

    figures = tmp_path / "figures/served"
    for name in ("03_accuracy", "05_acceptance", "05_acceptance_vllm"):
        caption = (figures / f"{name}.caption.md").read_text()
        assert "Measured live" in caption and "SmolLM2-135M" in caption
    assert not pd.read_csv(figures / "03_accuracy.csv")["label"].str.contains("†").any()
    assert pd.read_csv(figures / "05_acceptance_vllm.csv")["k"].gt(0).all()

    lab = Lab(profile)  # all of it is now in the store
    assert not any(run.fresh for run in [lab.run(), *served.served_runs(lab).values()])
    starts = (tmp_path / "starts").read_text().splitlines()
    assert ["--speculative-config" in start for start in starts] == [False, True]


def test_the_released_measurements(profile, tmp_path, monkeypatch):
    from tooldecode.analysis.served import read_latency
    from tooldecode.experiments.served_latency import measure_latency
    from tooldecode.experiments.served_speculation import measure_speculation

    profile = with_vllm(load_profile(profile), speculation=served.NGRAM)
    with vllm.launch(profile.target(), profile.vllm) as url:
        monkeypatch.setattr(vllm, "launch", lambda *_: nullcontext(url))  # one start serves both
        measure_speculation(profile, "ngram", tmp_path)
        monkeypatch.setattr("tooldecode._released.overhead.REQUESTS", 1)
        measure_latency(profile, tmp_path)

    runs = {("ngram", name): load_run(tmp_path / "ngram" / name) for name in served.CONDITIONS}
    table, _ = served.served_table(runs)
    written = [
        sum(c.response["usage"]["completion_tokens"] for c in r.completions) for r in runs.values()
    ]
    assert list(table["output_tokens"]) == written
    assert ((table.accepted > 0) & (table.accepted <= table.verified)).all()
    timings, _ = read_latency(tmp_path)
    assert len(timings) == 9 and (timings.first_token_ms > 0).all()
    assert timings.query("condition == 'free' and not cold").same_text.all()
