"""What Linux says about processes and hardware."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Collection
from pathlib import Path

_PROC = Path("/proc")
_TICK = 1 / os.sysconf("SC_CLK_TCK")


class CpuMeter:
    """The CPU seconds that a process and its children use from now on, apart from those in `without`."""

    def __init__(self, pid: int, without: Collection[int] = ()) -> None:
        self._pid = pid
        self._without = without
        self._start = self._total()

    def seconds(self) -> float:
        return self._total() - self._start

    def _total(self) -> float:
        # A child that ends moves from the second term to the first, so it is never lost.
        fields = _stat(self._pid)
        total = (int(fields[13]) + int(fields[14])) * _TICK
        for pid in {self._pid, *_children(self._pid)}.difference(self._without):
            with contextlib.suppress(OSError):
                # What clock_getcpuclockid(3) returns: nanoseconds over all threads, where /proc has hundredths.
                total += time.clock_gettime(~pid << 3 | 2)
        return total


def _stat(pid: int | str) -> list[str]:
    """The fields after the name, which may itself hold spaces."""
    return (_PROC / str(pid) / "stat").read_text().rpartition(")")[2].split()


def _children(parent: int) -> list[int]:
    found = []
    for entry in _PROC.iterdir():
        with contextlib.suppress(OSError):
            if entry.name.isdigit() and int(_stat(entry.name)[1]) == parent:
                found.append(int(entry.name))
    return found


def busy_seconds() -> float:
    """CPU time used so far by the whole machine, with what a hypervisor has taken from it."""
    user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, (_PROC / "stat").read_text().split()[1:9])
    return (user + nice + system + irq + softirq + steal) * _TICK


def peak_megabytes(pid: int) -> float:
    return int(_field(_PROC / str(pid) / "status", "VmHWM").split()[0]) * 1024 / 1e6


def hardware(folder: Path) -> str:
    memory = int(_field(_PROC / "meminfo", "MemTotal").split()[0]) / 2**20
    model = _field(_PROC / "cpuinfo", "model name") or platform.machine()
    cores, flush = len(os.sched_getaffinity(0)), _flush_seconds(folder) * 1000
    return (
        f"{cores} cores ({model}), {memory:.0f} GiB, fdatasync {flush:.2f} ms, "
        f"Linux, Python {platform.python_version()}"
    )


def _field(file: Path, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)$", file.read_text(), re.MULTILINE)
    return found[1] if found else ""


def _flush_seconds(folder: Path) -> float:
    """The median cost of a commit on this disk. A fast one flatters whoever commits most often."""
    times = []
    with (folder / "flush").open("wb", buffering=0) as file:
        for _ in range(51):
            began = time.perf_counter()
            os.pwrite(file.fileno(), bytes(8192), 0)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - began)
    return sorted(times)[len(times) // 2]
