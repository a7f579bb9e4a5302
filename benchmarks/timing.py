"""Runs a whole command, and counts the time and memory of all its processes."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Run:
    out: Path
    wall_s: float
    cpu_s: float
    peak_gib: float

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s, {self.cpu_s:.1f} CPU s, {self.peak_gib:.2f} GiB"


def timed(out: Path, *arguments: object) -> Run:
    call = list(map(str, [sys.executable, "-m", "atlasseg", *arguments, "--out", out]))
    start, peak, cpu = time.monotonic(), 0, {}
    process = psutil.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(call)}")
    return Run(out, time.monotonic() - start, sum(cpu.values()), peak / 2**30)
