"""Runs a whole command, and counts the time and memory of all its processes."""

import os
import resource
import shutil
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


def fresh_cache(work: Path) -> None:
    """From here on, commands keep what they prepare in `work`, and find nothing there yet."""
    shutil.rmtree(work / "cache", ignore_errors=True)
    work.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(work.resolve() / "cache")


def timed(out: Path, *arguments: object) -> Run:
    return timed_python(out, "-m", "atlasseg", *arguments, "--out", out)


def children_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed_python(out: Path, *arguments: object) -> Run:
    """Memory is the sum over the processes, so a file that two of them map counts twice."""
    call, before_s = list(map(str, [sys.executable, *arguments])), children_s()
    start, peak, cpu = time.monotonic(), 0, {}
    process = psutil.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(call)}")
    # Looking misses a process's last moments, and the system misses one that nobody waited for.
    cpu_s = max(sum(cpu.values()), children_s() - before_s)
    return Run(out, time.monotonic() - start, cpu_s, peak / 2**30)
