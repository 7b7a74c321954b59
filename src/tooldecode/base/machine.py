"""The hardware and library versions that a result came from."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path


def hardware(all_gpus: bool = False) -> str:
    """The processor and its usable cores, after the GPU that this process is using, if any.

    `all_gpus` lists the machine's instead, for work done by a server beside this process.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpu = f"{_processor()}, {cores} cores"
    if all_gpus and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, check=False)
        gpus = Counter(listed.stdout.splitlines() if listed.returncode == 0 else [])
        return "; ".join([*(f"{count} × {name}" for name, count in gpus.items()), cpu])
    torch = sys.modules.get("torch")  # never imported just to ask
    if torch is not None and torch.cuda.is_initialized():
        return f"{torch.cuda.get_device_name()}; {cpu}"
    return cpu


def versions(*libraries: str) -> dict[str, str]:
    """The versions of those libraries that are installed."""
    found = {}
    for library in libraries:
        try:
            found[library] = version(library)
        except PackageNotFoundError:
            continue
    return found


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1].strip() if named else platform.processor() or platform.machine()
