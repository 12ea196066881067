"""The CPU time and the memory that a process and its workers use, from Linux's /proc."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _descendants(pid: int) -> Iterator[int]:
    with suppress(OSError):  # it has just ended
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                yield child
                yield from _descendants(child)


def cpu_seconds() -> float:
    """Return the time of this process and its workers, whether or not they have ended."""
    times, ticks = os.times(), 0
    for pid in _descendants(os.getpid()):
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    ended = times.children_user + times.children_system
    return time.process_time() + ended + ticks / os.sysconf("SC_CLK_TCK")


def peak_megabytes() -> float:
    # getrusage would include the peak of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def family_megabytes(pid: int) -> float:
    """Return what a process and those under it hold now. A shared page counts once."""
    kibibytes = 0
    for member in (pid, *_descendants(pid)):
        with suppress(OSError, IndexError):
            rollup = Path(f"/proc/{member}/smaps_rollup").read_text()
            kibibytes += int(rollup.partition("Pss:")[2].split()[0])
    return kibibytes * 1024 / 1e6


def machine_ticks() -> tuple[int, int]:
    """Return the time that all cores have worked, and that a virtual machine's host has kept."""
    user, nice, system, _, _, hard, soft, stolen = map(
        int, Path("/proc/stat").read_text().split()[1:9]
    )
    return user + nice + system + hard + soft, stolen
