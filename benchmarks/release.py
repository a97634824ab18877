"""Time the same function under version 0.1.0, which comes from this repository's history."""

import inspect
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
COMMIT = "4fb095f"
SCRIPT = """\
from __future__ import annotations
import pickle, sys, numpy as np, pandas as pd, imfuse as imf
from scipy import stats
from benchmarks.harness import timed
{source}
arguments = pickle.load(sys.stdin.buffer)
[getattr(imf, name) for name in imf.__all__]  # loading the libraries is not timed
pickle.dump(timed(lambda: {name}(*arguments)), sys.stdout.buffer)
"""


def first_release(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The CPU time of `function(*arguments)` under version 0.1.0, and its value.

    The function may use no globals but `imf`, `np`, `pd` and `stats`. It takes and returns plain
    data.
    """
    script = SCRIPT.format(source=inspect.getsource(function), name=function.__name__)
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", COMMIT, "imfuse"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=files, cwd=folder, check=True)
        Path(folder, "benchmarks").symlink_to(ROOT / "benchmarks")
        command, given = [sys.executable, "-c", script], pickle.dumps(arguments)
        return pickle.loads(subprocess.check_output(command, input=given, cwd=folder))
