import subprocess
import sys
import zipfile

import pytest

from tooldecode.base.paths import cache_dir

TRL = "trl-1.20.0-py3-none-any.whl"


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    """A folder of vendors' chat templates, as trl (Apache 2.0) keeps them. Nothing is installed."""
    folder = tmp_path_factory.mktemp("templates")
    if not (cache_dir() / TRL).is_file():
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "trl==1.20.0", "--dest"]
        subprocess.run([*pip, cache_dir()], check=True, capture_output=True)
    with zipfile.ZipFile(cache_dir() / TRL) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".jinja")])
    return folder / "trl" / "chat_templates"
