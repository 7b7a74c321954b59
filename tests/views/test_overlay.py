from matplotlib.figure import Figure
from runs.made import k2vv_rows, run_of, write_lines

from tooldecode.display.comparison import overlay, overlay_table
from tooldecode.runs.provenance import target_facts


def test_an_overlay_never_pools_runs_that_share_a_name():
    old = run_of("vv", engine={"name": "vllm", "version": "0.28"}, created="2026-02-01")
    new = run_of("vi", engine={"name": "vllm", "version": "0.32"}, created="2026-01-01")
    assert overlay_table([old, new])["group"].tolist() == ["m, vLLM 0.28", "m, vLLM 0.32"]
    assert overlay_table([old, old], by="engine")["group"].nunique() == 2
    ax = overlay([old, new], by="date", ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == [0.5, 1]


def test_a_relative_path_is_found_from_the_folder_in_which_kernels_start(tmp_path, monkeypatch):
    write_lines(tmp_path / "results.jsonl", k2vv_rows("vvi"))
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.delenv("TOOLDECODE_WORKSPACE", raising=False)
    assert overlay_table("results.jsonl")[["k", "n"]].values.tolist() == [[2, 3]]


def test_only_a_stand_in_is_called_one():
    real = {"model": "Qwen/Qwen3", "format": "hermes", "stand_in": False}
    small = {"model": "models/smol/", "format": "kimi_k2", "stand_in": True}
    assert target_facts(real, small) == "Qwen3, smol · hermes · stand-in prompted into kimi_k2"
