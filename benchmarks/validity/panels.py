"""Coverage with absorbed effects and instruments: `python -m benchmarks.validity.panels`.

The truth is put on each end of the bounds of a sample a thousand times as large, and the table has
the lesser coverage. A linear model's witnesses at every share follow from those at share 1, so each
sample is fitted once, and those with instruments by plain formulas, a hundred at a time.
The last column is how far the first sample's intervals are from `conf_int`.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import imfuse as imf
from imfuse.interval.core.sandwich import Ends, Sampling, confidence
from imfuse.interval.core.solver import Extremes, Sample, both_ways, ends_of
from imfuse.interval.panels import PanelSolver
from imfuse.support.families import get_family

SHARES, LINEAR = [0, 0.25, 1], get_family("gaussian")


class Design(NamedTuple):
    """People seen some times each, what is absorbed, and the first stage's concentration."""

    people: int
    times: int
    absorb: tuple[str, ...] = ()
    instruments: int = 0
    strength: float = 100
    bracket: float = 1
    clustered: bool = True
    confounding: float = 0.6  # the part of the first stage's noise that the outcome shares


DESIGNS = {
    "100 people, 2 periods": Design(100, 2, ("id",)),
    "300 people, as independent rows": Design(300, 2, ("id",), clustered=False),
    "10 people, 8 years": Design(10, 8, ("id", "year")),
    "120 workers, 30 firms": Design(120, 3, ("id", "firm")),
    "400 workers, 100 firms": Design(400, 3, ("id", "firm")),
    "1 instrument": Design(200, 1, (), 1),
    "3 instruments": Design(200, 1, (), 3),
    "3 instruments, wide brackets": Design(200, 1, (), 3, bracket=8),
    "2 instruments, 20 people absorbed": Design(20, 10, ("id",), 2),
    "3 weak instruments (F = 5)": Design(200, 1, (), 3, strength=12),
    "3 instruments, F = 10": Design(200, 1, (), 3, strength=27),
    "3 instruments, F = 10, wide brackets": Design(200, 1, (), 3, strength=27, bracket=8),
    "1 instrument, F = 10": Design(200, 1, (), 1, strength=9),
    "1 instrument, F = 10, strong confounding": Design(200, 1, (), 1, 9, confounding=0.99),
    "10 instruments, F = 10": Design(200, 1, (), 10, strength=90),
    "10 instruments, F = 20, strong confounding": Design(200, 1, (), 10, 190, confounding=0.99),
}


def draw(rng, design, scale=1):
    n, k = scale * design.people * design.times, design.instruments
    person, year = np.divmod(np.arange(n), design.times)
    d = {"id": person, "year": year, "firm": rng.permutation(n) // 12}
    noise = rng.normal(size=(3 + k, n // design.times, design.times))
    if design.clustered:  # each person's shocks persist
        noise = noise.cumsum(axis=2) / np.sqrt((design.times + 1) / 2)
    shared, own, luck, *Z = noise.reshape(-1, n)
    effect = sum(rng.normal(size=d[name].max() + 1)[d[name]] for name in design.absorb)
    pull = np.sqrt(design.strength * scale / n / max(k, 1))
    rho = design.confounding if k else 0
    x = effect + pull * sum(Z) + rho * shared + np.sqrt(1 - rho**2) * own
    y = 0.5 * x + effect + 0.8 * shared + 0.6 * luck
    lo = y - design.bracket * rng.random(n)
    return d | {"x": x, "y": y, "lo": lo, "hi": lo + design.bracket, "Z": np.reshape(Z, (k, n)).T}


def public(design, d):
    """The fits of the exact outcomes and at each share, as a user would get them."""
    Z = pd.DataFrame(d["Z"]).add_prefix("z")
    table = Z.assign(**{name: column for name, column in d.items() if name != "Z"})
    term = f"[x ~ {' + '.join(Z)}]" if design.instruments else "x"
    options = {"absorb": design.absorb, "cluster": None if design.clustered else table.index}
    exact, coarse = (
        imf.IntervalGLM.from_formula(f"{left} ~ {term}", table, **options).fit()
        for left in ["y", "interval(lo, hi)"]
    )
    return [exact, *(coarse.assume(share=share) for share in SHARES)]


def absorbed_ends(design, d):
    """The bounds, errors and degrees of freedom of the same four fits."""
    ones = np.ones(n := len(d["x"]))
    sampling = Sampling(ones, ones, d["id"] if design.clustered else np.arange(n))
    factors = [d[name] for name in design.absorb]
    sample = Sample(d["x"][:, None], ["x"], None, sampling, factors=factors)
    solver = PanelSolver(LINEAR, sample, d["lo"], d["hi"])
    tips = solver.extremes(directions := both_ways(np.eye(1))).share.astype(float) - 0.5
    exact = (d["y"] - d["lo"]) / design.bracket
    share = np.array([part for tip in tips for part in [exact, *(0.5 + s * tip for s in SHARES)]])
    beta = np.linalg.lstsq(solver.sample.X, (d["lo"] + design.bracket * share).T)[0].T
    directions = directions.repeat(4, axis=0)
    return ends_of(solver, Extremes(directions, np.vecdot(directions, beta), beta, share))[:3]


def instrumented_ends(design, samples):
    """The same for several samples with instruments, side by side, and their first-stage F."""
    G, count = design.people, len(samples)
    x, y, lo, Z = (np.array([d[name] for d in samples]) for name in ["x", "y", "lo", "Z"])
    X = x[..., None]

    def by_person(values):
        return values.reshape(count, G, design.times, *values.shape[2:])

    def within(values):
        means = by_person(values).mean(axis=2, keepdims=True) * bool(design.absorb)
        return (by_person(values) - means).reshape(values.shape)

    if not design.absorb:
        X, Z = (np.dstack([np.ones_like(x), part]) for part in (X, Z))
    X, Q = within(X), np.linalg.qr(within(Z))[0]
    inverse = np.linalg.inv((fitted := Q @ (Q.mT @ X)).mT @ fitted)
    a, half = (fitted @ inverse)[..., -1], design.bracket / 2
    ways = [[y, *(lo + half + way * s * half * np.sign(a) for s in SHARES)] for way in (-1, 1)]
    Y = within(np.dstack([*ways[0], *ways[1]]))
    e = Y - X @ (beta := inverse @ fitted.mT @ Y)
    rows = (
        fitted[..., None] * e[:, :, None] + (X - fitted)[..., None] * (Q @ (Q.mT @ e))[:, :, None]
    )
    noise = (X - fitted) @ inverse[..., -1:]
    rows = np.concatenate([rows, (fitted * noise)[..., None]], axis=3)
    own = by_person(fitted).mT @ by_person(fitted)
    reduced = np.linalg.inv(own.sum(axis=1, keepdims=True) - own)[:, :, -1:]
    error = np.sqrt(((reduced @ by_person(rows).sum(axis=2)) ** 2).sum(axis=(1, 2)) * (G - 1) / G)
    error, strength = error[:, :-1], (inverse[:, -1, -1:] / error[:, -1:]) ** 2 / design.instruments
    parts = by_person(a**2).sum(axis=2)
    parts /= parts.sum(axis=1, keepdims=True)
    df = (1 - 1 / G) ** 2 / ((1 - 2 / G) * (parts**2).sum(axis=1, keepdims=True) + G**-2.0)
    found = np.array(np.broadcast_arrays(beta[:, -1], error, df, strength))
    return found.reshape(4, count, 2, 4).swapaxes(1, 2).reshape(4, 2, -1)


def main(runs=4000, first=0):
    print("| Design | Exact | Share 0 | 0.25 | 1 | Infinite | From conf_int |")
    for name, design in list(DESIGNS.items())[first:]:
        rng = np.random.default_rng(1)
        truth = np.array([fit.bounds.loc["x"] for fit in public(design, draw(rng, design, 1000))])
        samples = [draw(rng, design) for _ in range(runs)]
        if design.instruments:
            parts = [instrumented_ends(design, samples[k : k + 100]) for k in range(0, runs, 100)]
        else:
            parts = [absorbed_ends(design, d) for d in samples]
        found = np.concatenate(parts, axis=2)
        ends = Ends(*found[:3], strength=found[3] if design.instruments else None)
        lower, upper = confidence(ends, 0.95, "parameter").reshape(2, runs, 4, 1)
        whole = np.array([fit.conf_int().loc["x"] for fit in public(design, samples[0])])
        first = np.c_[lower[0], upper[0]]
        distance = np.where(first == whole, 0, abs(first - whole) / np.diff(whole)).max()
        rates = ((lower <= truth) & (truth <= upper)).mean(axis=0).min(axis=1)
        shown = " | ".join(f"{100 * rate:.1f}" for rate in rates)
        print(f"| {name} | {shown} | {np.isinf(upper).mean():.1%} | {distance:.0e} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # of weak instruments
    main(*map(int, sys.argv[1:]))
