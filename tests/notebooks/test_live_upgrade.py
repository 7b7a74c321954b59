"""Notebook 07 live, on a server that leaves it nothing to draw."""

import json

from notebooks.edited import ONE_SIZE
from servers.scripted import case, serve

from tooldecode.base.paths import packaged
from tooldecode.cli import main


def never_calling(body):
    message = {"role": "assistant", "content": "No."}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def test_no_change_no_call_no_log_probabilities_and_no_answer_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLDECODE_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("PYTHONSTARTUP", ONE_SIZE)
    (tmp_path / "requests.jsonl").write_text(json.dumps(case(0).request))
    notebook = packaged("notebooks/07_qualify_an_upgrade.ipynb").read_text()
    with serve(never_calling) as server:
        (tmp_path / "odd.toml").write_text(
            'model = "m"\nengine = "endpoint"\nworkload.source = "requests.jsonl"\n'
            f'endpoint.base_url = "{server.url}"'
        )
        live = notebook.replace("OLD, NEW = None, None", f"OLD = NEW = '{server.url}'")
        (tmp_path / "live.ipynb").write_text(live)
        assert main(["notebooks", "live.ipynb", "--profile", "odd.toml"]) == 0
    figures = tmp_path / "figures/odd"
    assert "0/0 of calls" in (figures / "07_upgrade_accuracy.caption.md").read_text()
    assert "inconclusive" in (figures / "07_gate.caption.md").read_text()
    assert not (figures / "07_upgrade_accuracy_recorded.png").exists()
