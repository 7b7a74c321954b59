import json
import sys

import pytest
from servers.scripted import TOOL, refusal, serve

from tooldecode.cli import main
from tooldecode.cli.terminal import guarded_output

HOSTILE = "a\x1b[2J\x9b31m\u202e\x07\rz"
CONTROLS = set("\x1b\x9b\u202e\x07\r")


def test_a_servers_error_cannot_command_the_terminal(capsys):
    with serve(lambda body: refusal(400, HOSTILE)) as server:
        assert main(["probe", "--base-url", server.url, "--model", "m"]) == 2
    said = capsys.readouterr().err
    assert "a\\u001b[2J\\u009b31m\\u202e" in said and not CONTROLS & set(said)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_nor_can_a_tool_list(tmp_path, capsys, flags):
    schema = {"properties": {HOSTILE: {"type": "array", "uniqueItems": True}}}
    path = tmp_path / "tools.json"
    path.write_text(json.dumps([TOOL | {"function": {"name": "f", "parameters": schema}}]))
    main(["audit", str(path), "--format", "hermes", *flags])
    said = capsys.readouterr().out
    assert "[2J" in said and not CONTROLS & set(said)


def test_json_keeps_its_meaning_and_a_progress_bar_its_line(capsys):
    with guarded_output():
        print(json.dumps([HOSTILE, "é\t"], ensure_ascii=False))
        sys.stderr.write("\r50%")
    out, err = capsys.readouterr()
    assert json.loads(out) == [HOSTILE, "é\t"] and not CONTROLS & set(out)
    assert err == "\r50%"
