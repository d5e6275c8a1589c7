"""Runs a command as a process, and measures it. Memory is as Linux reports it."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

OURS = [Path(sys.executable).with_name("w2vrnn")]
PEERS = Path(__file__).parent / "peers"


@dataclass
class Measured:
    seconds: float = 0
    peak: float = 0
    """MB, mapped files included."""
    heap: float = 0
    """MB, without them."""
    output: str = ""

    @property
    def json(self):
        return json.loads(self.output)


def measure(*command, **environment):
    result, began = Measured(), time.perf_counter()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        child = subprocess.Popen(list(map(str, command)), stdout=output, env=os.environ | environment)
        while child.poll() is None:
            with suppress(OSError, KeyError):
                sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{child.pid}/status").read_text()))
                result.peak = int(sizes["VmHWM"]) / 1024
                result.heap = max(result.heap, int(sizes["RssAnon"]) / 1024)
            time.sleep(min(0.003 + (time.perf_counter() - began) / 200, 0.05))
        result.seconds = time.perf_counter() - began
        if child.returncode:
            sys.exit(f"Failed: {' '.join(map(str, command))}")
        output.seek(0)
        result.output = output.read()
    return result


def ours(*arguments, **environment):
    return measure(*OURS, *arguments, "--quiet", **environment)
