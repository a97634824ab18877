"""Run the benchmarks and write the site's performance page.

`python -m benchmarks fusion` runs only that module, prints its rows, and leaves the page alone.
"""

import os

# One thread for us and for every peer. The libraries read these when they are first imported.
os.environ.update(
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    XLA_FLAGS="--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    MPLBACKEND="Agg",
)

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

from benchmarks.harness import rows_of
from benchmarks.page import PARTS, performance_page

PAGE = Path(__file__).parent.parent / "nbs" / "manual" / "05_performance.qmd"
MODULES = list(chain(*PARTS.values()))


def main(names: list[str]) -> None:
    """Collect the rows of the named modules, or of all."""
    # Each has a new process, so that none is timed with another's caches or memory.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = {name: pool.submit(rows_of, name).result() for name in names or MODULES}
    if not names:
        PAGE.write_text(performance_page(rows), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
