"""What every benchmark shares: how time is measured, and the rows that a workload reports.

Each other module here defines some of `races()`, `scaling()` and `timings()`, which yield the rows
below. `python -m benchmarks` runs them all and writes the performance page.
"""

import importlib
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Race:
    """One workload, timed beside its peer in the same run."""

    work: str
    peer: str
    seconds: float
    peer_seconds: float
    agreement: str  # how closely the answers agreed; the workload asserts it


@dataclass
class Scaling:
    """Time and peak memory of one workload at one size."""

    work: str
    size: str
    seconds: float
    megabytes: float


@dataclass
class Timing:
    """One public function or widget, on a small and a large input."""

    work: str
    small: str
    small_seconds: float
    large: str
    large_seconds: float


Row = Race | Scaling | Timing


def cpu_seconds(work: Callable[[], object], *, budget: float = 1.0) -> float:
    """Median CPU time over as many runs as fit in `budget` seconds, and at least one."""
    times: list[float] = []
    while sum(times) < budget and len(times) < 200:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The time of `work`, and what it returned."""
    last = {}
    return cpu_seconds(lambda: last.update(result=work())), last["result"]


def rows_of(name: str) -> list[Row]:
    """Run one module's workloads, printing each row as it comes."""
    module, rows = importlib.import_module(f"benchmarks.{name}"), []
    for kind in "races", "scaling", "timings":
        for row in getattr(module, kind, list)():
            print(row, flush=True)
            rows.append(row)
    return rows


def measure(work: str, size: str, run: Callable[[], object]) -> Scaling:
    """Time `run`, then run it once more, traced, for the peak of what it allocates."""
    seconds = cpu_seconds(run)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Scaling(work, size, seconds, peak / 1e6)
