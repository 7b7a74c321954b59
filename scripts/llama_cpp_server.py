"""llama.cpp's server on loopback, for tests and the card. llama_cpp_env.py builds it."""

import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tooldecode.base.paths import packaged

FOLDER = packaged(".venvs/llama.cpp")
MODEL = "granite-4.0-350m-Q8_0"


@contextmanager
def serve(*flags):
    """Its base URL."""
    command = [FOLDER / "bin/llama-server", "--model", FOLDER / "model.gguf", "--alias", MODEL]
    command += ["--host", "127.0.0.1", "--port", "0", "--offline", "--no-webui"]
    command += ["--ctx-size", "8192", "--threads", os.environ.get("OMP_NUM_THREADS", "-1"), *flags]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            deadline, read = time.monotonic() + 240, Path(log.name).read_text
            while not (up := re.search(r"server is listening on (\S+)\n", read(errors="replace"))):
                assert server.poll() is None and time.monotonic() < deadline, read()[-2000:]
                time.sleep(0.2)
            yield f"{up[1]}/v1"
        finally:
            server.kill()
