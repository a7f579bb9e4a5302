"""The limits that Linux's control groups put on this process, as SLURM, systemd and Docker set."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


@dataclass(frozen=True)
class Limits:
    """Infinite where there is none. A part of a core counts as a whole one."""

    cores: float
    memory_bytes: float


def cgroup_limits() -> Limits:
    """The tightest limits of the process's own groups and all above them, in version 1 or 2."""
    cores, memory_bytes = [math.inf], [math.inf]
    for group in _groups():
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:
            cores.append(math.ceil(quota[0] / quota[1]))
        memory_bytes += [limit for name in _MEMORY_FILES for limit in _numbers(group / name)]
    return Limits(min(cores), min(memory_bytes))


def _groups() -> Iterator[Path]:
    """The folder of every group that holds this process, as far up as is mounted."""
    paths: dict[str, PurePosixPath] = {}
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    for controller, root, folder in _mounts():
        # A container has only its own part of the tree, mounted as if it were the whole.
        if controller in paths and paths[controller].is_relative_to(root):
            inner = paths[controller].relative_to(root)
            yield from (folder / each for each in (inner, *inner.parents))


def _mounts() -> Iterator[tuple[str, str, Path]]:
    """Each tree's controller, its root and where that is mounted. Version 2's controller is ""."""
    for line in _text(_PROCESS / "mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] == "cgroup2":
            yield "", mount[3], Path(mount[4])
        elif system[0] == "cgroup":
            for controller in {"cpu", "memory"} & set(system[2].split(",")):
                yield controller, mount[3], Path(mount[4])


def _numbers(file: Path) -> list[int]:
    """No limit is written as "max" or -1, and those are left out."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
