"""Is the client ever the bottleneck? Time `tooldecode run` against a server that answers at once.

The baseline is a bare AsyncOpenAI loop over the same file, at the same concurrency. Each is timed
as a whole process, start-up included.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

SMALL, LARGE, CONCURRENCY, ROUNDS = 2_000, 20_000, 16, 3
BARE_LOOP = """
import asyncio, json, sys
from openai import AsyncOpenAI

async def main(path, url, concurrency):
    client, lines = AsyncOpenAI(base_url=url), open(path)
    async def worker():
        for line in lines:
            await client.chat.completions.create(model="m", **json.loads(line))
    await asyncio.gather(*(worker() for _ in range(int(concurrency))))

asyncio.run(main(*sys.argv[1:]))
"""
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}
CALL = {
    "id": "c",
    "type": "function",
    "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
}
MESSAGE = {"role": "assistant", "content": None, "tool_calls": [CALL]}
REPLY = json.dumps({"choices": [{"index": 0, "message": MESSAGE, "finish_reason": "tool_calls"}]})
HEAD = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(REPLY)}\r\n\r\n"


async def answer(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = re.search(rb"(?i)content-length: (\d+)", head)
            await reader.readexactly(int(length[1]) if length else 0)
            writer.write((HEAD + REPLY).encode())
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


def start_server():
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"


def write_requests(path, size):
    with path.open("w") as file:
        for number in range(size):
            messages = [{"role": "user", "content": f"What is the weather in city {number}?"}]
            print(json.dumps({"messages": messages, "tools": [TOOL]}), file=file)
    return str(path)


def measure(*arguments):
    """Seconds and peak megabytes of one Python process."""
    environment = os.environ | {"OPENAI_API_KEY": "none", "NO_PROXY": "127.0.0.1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {arguments}")
    return time.perf_counter() - started, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def main(folder):
    url = start_server()
    small, large = (write_requests(folder / f"{n}.jsonl", n) for n in (SMALL, LARGE))

    def ours(requests):
        flags = f"--base-url {url} --model m --concurrency {CONCURRENCY}".split()
        return measure(
            "-m", "tooldecode", "run", requests, "--out", tempfile.mkdtemp(dir=folder), *flags
        )

    rounds = [
        (measure("-c", BARE_LOOP, small, url, str(CONCURRENCY))[0], ours(small)[0])
        for _ in range(ROUNDS)
    ]
    bare, run = map(median, zip(*rounds, strict=True))
    long_run, megabytes = ours(large)
    print(f"{SMALL} requests: {run:.1f} s, bare {bare:.1f} s, ratio {run / bare:.2f}")
    print(f"{LARGE} requests: {long_run:.1f} s, ratio to {SMALL} {long_run / run:.1f}")
    print(f"Peak memory: {megabytes:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
