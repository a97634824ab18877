"""The performance page, from the rows that the benchmarks report."""

import os
import platform
from importlib.metadata import version
from itertools import chain

from cpuinfo import get_cpu_info

from benchmarks.harness import Race, Row, Scaling, Timing

PARTS = {
    "Fusion": ["fusion", "meta"],
    "Interval data": ["interval", "surveys", "equations"],
    "Cut posteriors": ["modular", "glm", "mixed", "other_cuts", "programs"],
    "Two cores": ["workers"],
}
LIBRARIES = "numpy scipy pandas statsmodels matplotlib pyfixest jax blackjax numpyro".split()
WIDE, TEXT, NUMBER = "-" * 8, "-" * 5, "--:"
TABLES = {
    Race: (
        "Against the alternatives",
        {"Work": WIDE, "Peer": WIDE}
        | dict.fromkeys(["imfuse", "Peer's time", "Ratio"], NUMBER)
        | {"Agreement": WIDE},
    ),
    Scaling: ("As problems grow", {"Work": WIDE, "Size": TEXT, "Time": NUMBER, "Memory": NUMBER}),
    Timing: (
        "Every function and widget",
        {"Work": WIDE, "Small": TEXT, "Time": NUMBER, "Large": TEXT, "Time ": NUMBER},
    ),
}

TEMPLATE = """\
---
title: Performance
description: How fast each method is, beside the best alternative and as problems grow.
order: 5
---

`make bench` measures every figure here in one run, and writes this page. Times are CPU time on one
thread unless a row says otherwise, through the public interface with its checks and defaults. Each
is the median of as many runs as fit in about a second. The workloads are in `benchmarks/`.

{machine}

Each method has three tables.

- **Against the alternatives.** The ratio is the peer's time over ours, so above 1 we are faster.
  Some peers do less work, such as one ordinary fit against all the bounds. Each workload checks
  the answers before it reports a time.
- **As problems grow.** Memory is the peak that the work allocates, as traced by `tracemalloc`,
  which does not see JAX's arrays. Sizes past the [limits](02_guarantees.ipynb#sizes) are refused.
- **Every function and widget.** A widget's time is that of one redraw.

{sections}
"""


def duration(seconds: float) -> str:
    """Two or three figures, in a unit that suits."""
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms")
    return f"{value:.{0 if value >= 10 else 1 if value >= 1 else 2}f}\N{NO-BREAK SPACE}{unit}"


def times(ratio: float) -> str:
    """A ratio, such as 1,200× or 0.45×."""
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"


def table(columns: dict[str, str], rows: list[list[str]]) -> str:
    """A Markdown table; `columns` maps each heading to its rule, which sets width and alignment."""
    lines = [list(columns), list(columns.values()), *rows]
    text = "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in ln) + " |" for ln in lines)
    return text.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")


def cells(row: Row) -> list[str]:
    """The text of one row."""
    match row:
        case Race(work, peer, ours, theirs, agreement):
            return [work, peer, duration(ours), duration(theirs), times(theirs / ours), agreement]
        case Scaling(work, size, seconds, megabytes):
            return [work, size, duration(seconds), f"{megabytes:,.0f}\N{NO-BREAK SPACE}MB"]
        case Timing(work, small, small_seconds, large, large_seconds):
            return [work, small, duration(small_seconds), large, duration(large_seconds)]


def section(title: str, rows: list[Row]) -> str:
    """One method's tables."""
    parts = [f"## {title}"]
    for kind, (heading, columns) in TABLES.items():
        if own := [cells(row) for row in rows if isinstance(row, kind)]:
            parts += [f"### {heading}"] * (len(own) < len(rows)) + [table(columns, own)]
    return "\n\n".join(parts)


def performance_page(rows: dict[str, list[Row]]) -> str:
    """The page's text, from each module's rows."""
    cpu = get_cpu_info()
    wide = "with" if "avx512f" in cpu.get("flags", []) else "without"
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    sections = (section(t, [*chain(*map(rows.get, modules))]) for t, modules in PARTS.items())
    return TEMPLATE.format(
        machine=f"The processor was an {cpu['brand_raw']} {wide} AVX-512, with {os.cpu_count()} "
        f"cores. The software was Python {platform.python_version()}, {libraries}.",
        sections="\n\n".join(sections),
    )
