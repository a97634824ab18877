"""Run every notebook as written and, if it exports a module, with its tests aimed at that."""

import codeop
import importlib

import matplotlib.pyplot as plt
import pytest
from conftest import ROOT
from nbdev.test import nb_test_cells

NBS = ROOT / "nbs"
EXPORTS = {"export", "exports", "exporti"}
SLOW = pytest.mark.slow


def runs():
    for path in sorted(NBS.glob("**/*.ipynb")):
        if ".ipynb_checkpoints" in path.parts:
            continue
        text, name = path.read_text(encoding="utf-8"), path.relative_to(NBS).with_suffix("")
        yield pytest.param(path, "notebook", id=f"{name.as_posix()}-notebook")
        for mode, sign in ("library", "#| default_exp"), ("slow", "#| slow"):
            if sign in text:
                yield pytest.param(path, mode, id=f"{name.as_posix()}-{mode}", marks=SLOW)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize(("path", "mode"), list(runs()))
def test_notebook(path, mode, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    # What a reader sees must run without what is hidden, so each has a namespace of its own.
    shown, hidden = ({"__name__": "__main__", "__spec__": None} for _ in range(2))
    compile_ = codeop.Compile()  # carries `from __future__` across cells, as a kernel does
    for cell in nb_test_cells(path, set() if mode == "slow" else {"slow"}):
        before = dict(shown)
        if mode == "library" and "default_exp" in cell.directives_:
            module = importlib.import_module(f"imfuse.{cell.directives_['default_exp']}")
            shown |= {k: v for k, v in vars(module).items() if not k.startswith("__")}
        if mode != "library" or not EXPORTS & cell.directives_.keys():
            code = compile_(cell.source + "\n", f"{path.name}#{cell.id}", "exec")
            exec(code, hidden if "hide" in cell.directives_ else shown)
            plt.close("all")  # as a kernel does after each cell
        hidden |= {k: v for k, v in shown.items() if k not in before or before[k] is not v}
