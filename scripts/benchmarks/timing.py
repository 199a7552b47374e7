"""What every benchmark shares: timing two contenders in turn, and one row of the table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    work: str
    seconds: float
    peer: str
    peer_seconds: float
    note: str = ""

    @property
    def ratio(self) -> float:
        """How many times faster than the peer we are."""
        return self.peer_seconds / self.seconds


def fastest(*contenders: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each contender's best time in seconds. They take turns, so that a slow spell of the machine hits all alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(repeats):
        for position, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def command(name: str, *arguments: object) -> list[str]:
    """The argument list for a program of this environment: `python`, `compare-tensors`, ..."""
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def process(argv: list[str], code: int = 0) -> Callable[[], None]:
    """A contender that runs a whole process, which must end with this exit code."""

    def run() -> None:
        done = subprocess.run(argv, capture_output=True, check=False)
        if done.returncode != code:
            raise RuntimeError(f"{argv} ended with {done.returncode}: {os.fsdecode(done.stderr[-500:])}")

    return run


def peak_mib(argv: list[str]) -> float:
    """A process's peak resident memory. A small parent starts it, since a child inherits its parent's peak."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", parent, *argv]))
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
