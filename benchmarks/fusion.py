"""Fusion beside SciPy, at ten times the usual size, and function by function."""

import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, product
from os import times
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize, special, stats
from scipy.optimize import elementwise

import imfuse as imf
from benchmarks.harness import Race, Scaling, Timing, cpu_seconds, measure
from imfuse.support.types import Array


def normal_studies(*shape: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    se = rng.uniform(0.1, 0.5, shape)
    return rng.normal(0.3, se), se


def our_limits(estimate: Array, se: Array) -> Array:
    with warnings.catch_warnings(action="ignore", category=imf.ConflictWarning):
        studies = imf.Studies.from_estimates(estimate, se)
        region = imf.fuse(studies, "product", progress=False).region()
    return np.array([region.lower, region.upper])


def fisher(theta: Any, estimate: Array, se: Array) -> Any:
    p = 2 * special.ndtr(-np.abs(np.asarray(theta)[..., None] - estimate) / se)
    with np.errstate(divide="ignore"):
        return stats.combine_pvalues(p, axis=-1).pvalue


def scipy_limits(estimate: Array, se: Array) -> Array:
    grid = np.linspace((estimate - 4 * se).min(), (estimate + 4 * se).max(), 1001)
    values = fisher(grid, estimate, se)
    best = values.argmax()
    peak = optimize.minimize_scalar(
        lambda theta: -fisher(theta, estimate, se),
        bounds=(grid[best - 1], grid[best + 1]),
        options={"xatol": 1e-9},
    )
    height = -0.05 * peak.fun
    first, last = np.flatnonzero(values > height)[[0, -1]]
    return np.array(
        [
            optimize.brentq(lambda theta: fisher(theta, estimate, se) - height, *grid[i : i + 2])
            for i in (first - 1, last)
        ]
    )


def elementwise_limits(estimate: Array, se: Array) -> Array:
    """The same on Fisher's statistic, which is smoother and cheaper than his p-value."""

    def statistic(theta: Array, rows: Any, level: Any = 0) -> Any:
        i = rows.astype(int)
        z = np.abs(theta[..., None] - estimate[i]) / se[i]
        return -(special.log_ndtr(-z) + np.log(2)).sum(axis=-1) - level

    rows, k = np.arange(len(se)), se.shape[1]
    left, right = (estimate - 6 * se).min(axis=1), (estimate + 6 * se).max(axis=1)
    middle = np.average(estimate, axis=1, weights=se**-2)
    peak = elementwise.find_minimum(statistic, (left, middle, right), args=(rows,))
    level = special.gammainccinv(k, 0.05 * special.gammaincc(k, peak.f_x))
    return np.array(
        [
            elementwise.find_root(
                statistic, ends, args=(rows, level), tolerances={"xatol": 1e-12}
            ).x
            for ends in [(left, peak.x), (peak.x, right)]
        ]
    )


def region_race(work: str, peer: str, rival: Callable[..., Array], *shape: int) -> Race:
    data = normal_studies(*shape)
    gap = np.abs(our_limits(*data) - rival(*data)).max()
    assert gap < 1e-6
    ours, theirs = (cpu_seconds(partial(func, *data)) for func in (our_limits, rival))
    return Race(work, peer, ours, theirs, f"limits within {gap:.0e}")


def gamma_loglik(theta: Any, y: Array) -> Any:
    shape, scale = theta
    constant = y.shape[-1] * (shape * np.log(scale) + special.gammaln(shape))
    return (shape - 1) * np.log(y).sum(axis=-1) - y.sum(axis=-1) / scale - constant


def gamma_mle(y: Array) -> tuple[Array, Array]:
    mean = y.mean(axis=-1)
    s = np.log(mean) - np.log(y).mean(axis=-1)
    shape = (3 - s + np.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
    for _ in range(2):  # secant-like steps that treat log(a) - digamma(a) as 1 / (2 a)
        shape = 1 / (1 / shape + 2 * (s - np.log(shape) + special.digamma(shape)))
    return shape, mean / shape


def gamma_contour(y: Array, draws: int, **options: Any) -> imf.Contour:
    def simulate(theta: Any, rng: np.random.Generator, size: int) -> Any:
        return rng.gamma(theta[0], theta[1], (size, len(y)))

    options |= {"start": [1.0, 1.0], "domain": (0, np.inf), "rng": 1, "progress": False}
    return imf.Contour.from_model(y, gamma_loglik, simulate, draws=draws, **options)


def gamma_race() -> Race:
    y = np.random.default_rng(0).gamma(3, 2, 25)
    grid = np.stack(np.meshgrid(np.linspace(1, 8, 50), np.linspace(0.5, 5, 50)), -1).reshape(-1, 2)

    def ratio(theta: Array, data: Array) -> float:
        shape, _, scale = stats.gamma.fit(data, floc=0)
        return float(gamma_loglik(theta, data) - gamma_loglik((shape, scale), data))

    def loop(points: Array) -> Array:
        rng = np.random.default_rng(2)
        counts = [
            (
                np.array([ratio(t, data) for data in rng.gamma(t[0], t[1], (1000, 25))])
                <= ratio(t, y)
            ).sum()
            for t in points
        ]
        return (1 + np.array(counts, dtype=np.float64)) / 1001

    found: list[Array] = []
    ours = cpu_seconds(lambda: found.append(gamma_contour(y, 1000, mle=gamma_mle)(grid)))
    some = np.argsort(-found[0])[:200:10]
    theirs = cpu_seconds(lambda: found.append(loop(grid[some]))) * len(grid) / len(some)
    gap = np.abs(found[0][some] - found[-1]).max()
    assert gap < 4 * np.sqrt(2 * 0.25 / 1000)
    work = "Gamma likelihood-ratio contour, n = 25, 50 x 50 grid, 1,000 draws"
    peer = "a loop over `gamma.fit` (timed on 20 of the points)"
    return Race(work, peer, ours, theirs, f"within {gap:.3f}, which is Monte Carlo error")


def import_race() -> Race:
    def child_seconds(code: str) -> float:
        seconds = []
        for _ in range(5):
            before = sum(times()[2:4])
            subprocess.run([sys.executable, "-c", code], check=True)
            seconds.append(sum(times()[2:4]) - before)
        return float(np.median(seconds))

    first = "import imfuse as imf; imf.fuse(imf.Studies.from_estimates([0, 1], [1, 2])).region()"
    ours, theirs = child_seconds(first), child_seconds("import scipy.stats, pandas")
    work = "`import imfuse` and a first fusion"
    return Race(work, "importing `scipy.stats` and pandas", ours, theirs, "")


def races() -> Iterator[Race]:
    for k in 5, 50, 1000:
        work = f"Arrays to a 95% product region, {k:,} normal studies"
        yield region_race(work, "`combine_pvalues`, a grid and `brentq`", scipy_limits, k)
    peer = "`scipy.optimize.elementwise`"
    yield region_race("10,000 such fusions of 10", peer, elementwise_limits, 10_000, 10)
    yield gamma_race()
    yield import_race()


def proportions(*shape: int) -> imf.Studies:
    rng = np.random.default_rng(0)
    n = rng.integers(20, 200, shape[-1])
    return imf.Studies.from_binomial(rng.binomial(n, 0.1, shape), n)


def trials(k: int, measure: str = "odds_ratio") -> imf.Studies:
    rng = np.random.default_rng(0)
    n = rng.integers(50, 1000, k)
    return imf.Studies.from_tables(
        rng.binomial(n, 0.1), n, rng.binomial(n, 0.13), n, measure=measure
    )


def rates(k: int) -> imf.Studies:
    rng = np.random.default_rng(0)
    time = rng.uniform(50, 1000, k)
    return imf.Studies.from_rates(rng.poisson(0.1 * time), time, rng.poisson(0.13 * time), time)


def means(k: int, standardized: bool = True) -> imf.Studies:
    difference = np.random.default_rng(0).normal(0.3, 0.1**0.5, k)
    return imf.Studies.from_means(difference, 1, 20, 0, 1, 20, standardized=standardized)


def correlations(k: int) -> imf.Studies:
    estimate, se = normal_studies(k)
    return imf.Studies.from_correlations(np.tanh(estimate), np.round(3 + se**-2))


def black_boxes(k: int) -> list[Any]:
    pairs = zip(*normal_studies(k), strict=True)
    return [lambda theta, y=y, se=se: 2 * special.ndtr(-abs(theta - y) / se) for y, se in pairs]


def grids(k: int) -> list[imf.Contour]:
    theta = np.linspace(-4, 4, 201)
    return [imf.Contour.from_grid(theta, func(theta)) for func in black_boxes(k)]


def drawn(ax: Any) -> None:
    ax.figure.canvas.draw()
    plt.close(ax.figure)


def redraw(fused: imf.Fused) -> Callable[[], None]:
    """What `explore` does when one study is taken out, and a different one each time."""
    control, turns, k = fused.explore().controls["studies"], count(1), len(fused.studies)

    def step() -> None:
        turn = next(turns)  # two out in later rounds, so that no fit is remembered
        control.value = tuple(np.delete(range(k), [turn % k, (turn + turn // k) % k]).tolist())

    return step


def small_and_large(work: str, prepare: Callable[[int], Callable[[], object]], k: int) -> Timing:
    """The time of the call that `prepare` gives, for 10 studies and for `k`."""
    with warnings.catch_warnings(action="ignore", category=imf.ConflictWarning):
        prepare(10)()  # loading the libraries is not timed
        small, large = (cpu_seconds(prepare(size), budget=0.2) for size in (10, k))
    return Timing(work, "10 studies", small, f"{k:,} studies", large)


def scaling() -> Iterator[Scaling]:
    for shape in (10_000,), (100_000,), (100_000, 10), (1_000_000, 10):
        size = f"{shape[0]:,} studies" if len(shape) == 1 else f"{shape[0]:,} fusions of 10"
        yield measure("Product region", size, partial(our_limits, *normal_studies(*shape)))

    def pooled(make: Callable[[int], imf.Studies], k: int) -> object:
        with warnings.catch_warnings(action="ignore", category=imf.ConflictWarning):
            return imf.pool(make(k)).summary()

    kinds = {"exact tables": trials, "pairs of rates": rates, "correlations": correlations}
    for (unit, make), k in product(kinds.items(), (50, 500)):
        yield measure("`pool`", f"{k} {unit}", partial(pooled, make, k))


def timings() -> Iterator[Timing]:
    def normal(k: int, df: float | None = None) -> imf.Studies:
        return imf.Studies.from_estimates(*normal_studies(k), df=df)

    def region(studies: Any, rule: Any = "product", **options: Any) -> imf.Region:
        return imf.fuse(studies, rule, **options).region()

    def mixed(k: int) -> list[imf.Contour]:
        return [*normal(k // 2), *means(k // 2)]

    jobs: dict[str, tuple[Callable[[int], Any], int]] = {
        "Min rule": (lambda k: region(normal(k), "min"), 1000),
        "Mean rule": (lambda k: region(normal(k), "mean"), 1000),
        "Weighted product": (lambda k: region(normal(k), weights="design"), 1000),
        "Weighted mean": (lambda k: region(normal(k), "mean", weights="design"), 1000),
        "Stouffer": (lambda k: region(normal(k), "stouffer", weights="design"), 1000),
        "Callable rule": (lambda k: region(normal(k), lambda p: np.sqrt(p).sum(axis=-1)), 100),
        "Product of t studies": (lambda k: region(normal(k, 5)), 1000),
        "Product of standardized differences": (lambda k: region(means(k)), 1000),
        "Product of exact tables": (lambda k: region(trials(k)), 1000),
        "Product of black boxes": (lambda k: region(black_boxes(k)), 100),
        "Product of grids": (lambda k: region(grids(k)), 100),
        "Products of binomials, 500 at once": (lambda k: region(proportions(500, k)), 30),
        "Default `fuse`, or `pool`, of normal estimates": (lambda k: region(normal(k), None), 1000),
        "The same, of t studies": (lambda k: region(normal(k, 5), None), 1000),
        "The same, of mean differences": (lambda k: region(means(k, False), None), 1000),
        "The same, of standardized differences": (lambda k: region(means(k), None), 1000),
        "The same, of correlations": (lambda k: region(correlations(k), None), 1000),
        "The same, of proportions": (lambda k: region(proportions(k), None), 1000),
        "The same, of risk ratios": (lambda k: region(trials(k, "risk_ratio"), None), 1000),
        "The same, of rate ratios": (lambda k: region(rates(k), None), 1000),
        "The same, of exact tables": (lambda k: region(trials(k), None), 1000),
        "Default `fuse` of two kinds of study": (lambda k: region(mixed(k), None), 1000),
        "`leave_one_out`": (lambda k: imf.fuse(normal(k), progress=False).leave_one_out(), 100),
        "`compare`": (lambda k: imf.fuse(normal(k)).compare(), 100),
        "`plot`": (lambda k: drawn(imf.fuse(normal(k)).plot()), 500),
        "`plot_forest`": (lambda k: drawn(imf.fuse(normal(k)).plot_forest()), 500),
        "`plot_forest` of tables in three subgroups": (
            lambda k: drawn(imf.fuse(trials(k)).plot_forest(by=np.arange(k) % 3)),
            100,
        ),
        "`table` of a fusion": (lambda k: imf.table(imf.fuse(trials(k))).to_latex(), 100),
    }
    for work, (job, k) in jobs.items():
        yield small_and_large(work, partial(partial, job), k)
    for kind, make in {"estimates": normal, "exact tables": trials}.items():
        work = f"Redrawing `explore` of {kind}"
        yield small_and_large(work, lambda k: redraw(imf.fuse(make(k))), 100)  # noqa: B023

    def profiled(n: int) -> imf.Region:
        y = np.random.default_rng(0).gamma(3, 2, n)
        return gamma_contour(y, 2000, interest=0, nuisance=(0.5, 8), mle=gamma_mle).region()

    small, large = (cpu_seconds(partial(profiled, n)) for n in (10, 100))
    yield Timing(
        "`from_model` region, gamma shape with scale profiled", "n = 10", small, "n = 100", large
    )
