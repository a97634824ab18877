"""Coverage of 95% regions from `random_effects` and `meta_regression`, beside Knapp-Hartung's.

Run `python -m benchmarks.validity.heterogeneity [table ...]`. All data are simulated. The runs of a
design share one simulated null, so they go through the engine's own parts; the first run of each
cell is checked against the public call. `length` is the median of our length over theirs.
"""

import itertools
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import imfuse as imf
from imfuse.fusion.heterogeneity import STEPS
from imfuse.fusion.methods.effects import Effects
from imfuse.fusion.methods.fits import NormalFit, robust_test, sandwich, selected
from imfuse.fusion.methods.random_mean import ONE, RandomMean, plausibility
from imfuse.fusion.numerics.variances import Layout
from imfuse.fusion.studies import roster_of
from imfuse.support.types import Array, Indices

S, Row = imf.Studies, dict[str, float]
SEED = int(np.random.default_rng(0).integers(2**63))  # what the public calls use without `rng`
METHOD, CLUSTERED = RandomMean(seed=SEED, progress=False), RandomMean(5000, SEED, progress=False)
SURE = -3  # no worst null has its 95% cutoff above this ratio, so there is no need to simulate one


def contour_at(fit: NormalFit, c: Array, null: Array, truth: Any, new: bool = False) -> Array:
    rows = np.arange(len(fit.y))
    return plausibility(fit.profile(c, new).ratio(truth + 0.0 * rows, rows), null)


def lengths(fit: NormalFit, c: Array, null: Array, new: bool = False) -> Array:
    """Of each region's hull. The region is the union of one interval a node."""
    center = fit.solution.beta @ c
    variance = ((fit.solution.root @ c) ** 2).sum(axis=2) + new * fit.nodes.sum(axis=2)
    room = fit.height - np.quantile(null, 0.05)
    half = np.sqrt(np.where(room > 0, room, np.nan) * variance)
    return np.nanmax(center + half, axis=1) - np.nanmin(center - half, axis=1)


def knapp_hartung(fit: NormalFit, c: Array, new: bool = False) -> tuple[Array, Array]:
    """Its center and half-length at the REML variance, or the usual prediction interval's."""
    _, squares, beta, root = (part[:, 0] for part in fit.solution)
    variance, df = ((root @ c) ** 2).sum(axis=1), fit.layout.df.sum()
    variance = variance + fit.variances.sum(axis=1) if new else variance * squares / df
    return beta @ c, stats.t.ppf(0.975, df - new) * np.sqrt(variance)


def public(y: Array, v: Array, X: Array, cluster: Indices | None = None) -> imf.MetaRegression:
    data = pd.DataFrame(X).add_prefix("x")
    formula = "~ 0 + " + " + ".join(data)
    return imf.meta_regression(formula, S.from_estimates(y, v**0.5), data=data, cluster=cluster)


def normal_cell(
    rng: np.random.Generator, se: Array, X: Array, c: Array, tau: float, new: bool, runs: int
) -> Row:
    y = rng.normal(size=(runs, len(se))) * np.hypot(se, tau)
    fit, truth = NormalFit(y, Layout(se**2, X, y[0], None)), new * tau * rng.normal(size=runs)
    null = METHOD.nulls(fit.layout, c[None, None], new)[0]
    p, ours = contour_at(fit, c, null, truth, new), lengths(fit, c, null, new)
    first = public(y[0], se**2, X).predict(pd.DataFrame([c]).add_prefix("x")).iloc[0]
    assert np.isclose(np.ptp(first.to_numpy()[3:] if new else first.to_numpy()[1:3]), ours[0], 0.01)
    center, half = knapp_hartung(fit, c, new)
    theirs = (abs(center - truth) < half).mean()
    return {"ours": (p > 0.05).mean(), "theirs": theirs, "length": np.median(ours / half) / 2}


def regression(rng: np.random.Generator, runs: int = 2000) -> pd.DataFrame:
    def spread(k: int) -> Array:
        return rng.permutation(np.geomspace(0.08, 0.5, k))

    pair, large = np.arange(10) < 2, np.r_[0.03, [0.4] * 9]
    designs = {f"k = {k}": (spread(k), rng.normal(size=k)) for k in (5, 10, 30)} | {
        "high leverage": (spread(10), np.r_[6, rng.normal(size=9)]),
        "subgroup of two": (spread(10), pair),
        "subgroup of two, two dominant": (np.r_[0.03, 0.4, 0.03, [0.4] * 7], pair),
        "five coefficients": (spread(10), rng.normal(size=(10, 4))),
        "subgroup of one": (spread(8), np.arange(8) == 0),
        "errors 1 to 100, as moderator": (se := np.geomspace(0.01, 1, 12), se),
        "mean, k = 3": (np.linspace(0.2, 0.4, 3), np.empty((3, 0))),
        "mean, one large of 10": (large, np.empty((10, 0))),
    }
    rows = {}
    for (name, (se, x)), tau in itertools.product(designs.items(), [0, 0.1, 0.3, 1]):
        X = np.c_[np.ones(len(se)), x]
        rows[name, tau] = normal_cell(rng, se, X, np.eye(X.shape[1])[-1], tau, False, runs)
    return pd.DataFrame(rows).T


def prediction(rng: np.random.Generator, runs: int = 2000) -> pd.DataFrame:
    designs = {
        f"k = {k}": (np.linspace(0.2, 0.4, k), np.ones((k, 1)), [1.0]) for k in (4, 10, 20, 50)
    } | {
        "one large of 10": (np.r_[0.03, [0.4] * 9], np.ones((10, 1)), [1.0]),
        "beyond a moderator": (np.geomspace(0.1, 0.5, 12), np.c_[np.ones(12), :12], [1.0, 15]),
    }
    rows = {}
    for (name, (se, X, c)), tau in itertools.product(designs.items(), [0.1, 0.2, 0.5, 1]):
        rows[name, tau] = normal_cell(rng, se, X, np.array(c), tau, True, runs)
    return pd.DataFrame(rows).T


def cluster_cell(
    rng: np.random.Generator, m: int, omega: float, rho: float, slopes: float, runs: int
) -> dict[str, Row]:
    """`rho` correlates the errors in a cluster, and `slopes` is the SD of the clusters' slopes."""
    cluster = np.arange(m).repeat(np.resize([2, 6, 1, 3, 4], m))
    k, se, x = len(cluster), rng.uniform(0.1, 0.3, len(cluster)), rng.normal(size=len(cluster))
    x -= (np.bincount(cluster, x) / np.bincount(cluster))[cluster]
    X, shared = np.c_[np.ones(k), np.linspace(-1, 1, m)[cluster], x], rng.normal(size=(3, runs, m))
    y = rng.normal(size=(runs, k)) * np.sqrt((1 - rho) * se**2 + 0.1**2)
    y += np.einsum("irk,ik->rk", shared[..., cluster], [omega + 0 * x, rho**0.5 * se, slopes * x])
    layout, rows = Layout(se**2, X, y[0], cluster), {}
    fit, nulls = NormalFit(y, layout), CLUSTERED.nulls(layout, np.eye(3)[:, None])
    some, first = [NormalFit(y[[i]], layout) for i in range(20)], public(y[0], se**2, X, cluster)
    for j, name in enumerate(["mean", "between", "within"]):
        c = np.eye(3)[j]
        p, ours = contour_at(fit, c, nulls[j], 0), lengths(fit, c, nulls[j])[:20]
        robust = [sandwich(one, c[None]) for one in some]
        theirs = np.array([2 * stats.t.ppf(0.975, df) * v.item() ** 0.5 for _, v, df in robust])
        rows[name] = {"model alone": (p > 0.05).mean()}
        if name == "within":
            ours = np.maximum(ours, theirs)
            for i in np.union1d(0, np.flatnonzero(p <= 0.05)):
                p[i] = max(p[i], robust_test(NormalFit(y[[i]], layout), c[None]))
        assert first.summary().p.iloc[j] > p[0] - 0.01
        rows[name] |= {"ours": (p > 0.05).mean(), "length": np.median(ours / theirs)}
    return rows


def clusters(rng: np.random.Generator, runs: int = 1000) -> pd.DataFrame:
    """Here `length` is over that of the cluster-robust (CR2) interval."""
    settings = {
        "as modeled": (0.3, 0, 0),
        "errors correlated 0.6": (0.1, 0.6, 0),
        "slopes vary": (0.2, 0, 0.2),
    }
    rows = {}
    for m, (name, setting) in itertools.product([5, 10, 20], settings.items()):
        rows |= {(m, name, c): row for c, row in cluster_cell(rng, m, *setting, runs).items()}
    return pd.DataFrame(rows).T


def tau_in_clusters(rng: np.random.Generator, runs: int = 1000) -> pd.DataFrame:
    """Coverage of `heterogeneity()` with clusters, by the SDs within and between them."""
    rows, share = {}, np.sin(np.linspace(0, np.pi / 2, 401)[:, None]) ** 2
    sds = (0, 0), (0.1, 0), (0, 0.1), (0.1, 0.1), (0.4, 0), (0, 0.4), (0.1, 0.4), (0.3, 0.3), (1, 1)
    for m in 3, 5, 10, 30:
        cluster = np.arange(m).repeat(np.resize([2, 6, 1, 3, 4], m))
        se = rng.uniform(0.1, 0.3, k := len(cluster))
        layout = Layout(se**2, np.ones((k, 1)), se, cluster)
        for within, between in *sds, (0.1, 2):
            y, tau = rng.normal(size=(runs, k)) * np.hypot(se, within), np.hypot(within, between)
            y += between * rng.normal(size=(runs, m))[:, cluster]
            at_truth = np.tile(tau**2 * np.c_[share, 1 - share], (runs, 1, 1))
            nodes = np.hstack([NormalFit(y, layout).variances[:, None], at_truth])
            loglik = np.subtract(*layout.solve(y, nodes)[:2])
            p = stats.chi2.sf(loglik[:, 0] - loglik[:, 1:].max(axis=1), 1)
            first = imf.random_effects(S.from_estimates(y[0], se), cluster=cluster, draws=99)
            assert abs(first.heterogeneity()(tau) - p[0]) < 0.02
            rows[m, within, between] = {"ours": (p > 0.05).mean()}
    return pd.DataFrame(rows).T


def published(
    rng: np.random.Generator, se: Array, chance: Callable[..., Array], runs: int
) -> Array:
    """Estimates of effects around 0.1 with SD 0.2, each drawn again until it is published."""
    y, waiting = np.empty((runs, len(se))), np.ones((runs, len(se)), dtype=bool)
    while waiting.any():
        y = np.where(waiting, rng.normal(0.1, np.hypot(se, 0.2), y.shape), y)
        waiting &= rng.random(y.shape) > chance(y / se)
    return y


def selection_cell(
    rng: np.random.Generator, k: int, chance: Callable[..., Array], runs: int
) -> Row:
    se, X, c = np.geomspace(0.1, 0.5, k), np.ones((k, 1)), np.ones(1)
    y = published(rng, se, chance, runs)
    fit = NormalFit(y, layout := Layout(se**2, X, y[0], None))
    covered = contour_at(fit, c, METHOD.nulls(layout)[0], 0.1) > 0.05
    null = METHOD.nulls(Layout(se**2, X, y[0], None, restricted=False))[0]
    for i in np.flatnonzero(~covered):
        one = NormalFit(y[[i]], layout)
        covered[i] = any(
            plausibility(p.ratio(np.r_[0.1], ONE), null)[0] > 0.05
            or p.mode[0] < 0.1 < fit.solution.beta[i, 0, 0]
            for p in (selected(one, 4, step, 1) for step in STEPS)
        )
    fits = [imf.random_effects(S.from_estimates(row, se), draws=4000) for row in y[:11]]
    regions = [each.selection(4, favors="higher").region() for each in fits]
    assert np.mean([0.1 in region for region in regions] == covered[:11]) > 0.9
    center, half = knapp_hartung(fit, c)
    length = np.median([region.length for region in regions] / half[:11]) / 2
    return {"ours": covered.mean(), "theirs": (abs(center - 0.1) < half).mean(), "length": length}


def selection(rng: np.random.Generator, runs: int = 1000) -> pd.DataFrame:
    """The contour allows for a ratio of 4, and Knapp-Hartung's interval for none."""
    chances: dict[str, Callable[..., Array]] = {
        "none": np.ones_like,
        "2 at z = 1.645": lambda z: np.where(z > 1.645, 1, 0.5),
        "4 at z = 1.96": lambda z: np.where(z > 1.96, 1, 0.25),
        "4 on the sign": lambda z: np.where(z > 0, 1, 0.25),
        "4 at z = 0.4": lambda z: np.where(z > 0.4, 1, 0.25),
        "4 at z = 0.8": lambda z: np.where(z > 0.8, 1, 0.25),
        "4 at z = 1.2": lambda z: np.where(z > 1.2, 1, 0.25),
        "4, smoothly": lambda z: 0.25 + 0.75 * special.ndtr(z - 1),
    }
    cells = itertools.product([10, 30, 100, 300], chances)
    return pd.DataFrame({(k, n): selection_cell(rng, k, chances[n], runs) for k, n in cells}).T


def arms(
    rng: np.random.Generator, effect: Array, risk: float, measure: str, share: float = 0
) -> imf.Studies:
    """Two binomials. The control arm takes a `share` of each study's departure from the mean."""
    n = np.geomspace(50, 500, len(effect)).astype(int)
    link, back = {
        "odds_ratio": (special.logit, special.expit),
        "risk_ratio": (np.log, np.exp),
        "risk_difference": (np.positive, np.positive),
    }[measure]
    control = link(risk) - share * (effect - MEANS[measure])
    a, c = (rng.binomial(n, back(arm).clip(0, 1)) for arm in (control + effect, control))
    return S.from_tables(a, n, c, n, measure=measure)


def margins(rng: np.random.Generator, effect: Array, risk: float) -> imf.Studies:
    """Tables whose totals of events were drawn before their effects."""
    n = np.geomspace(50, 500, len(effect)).astype(int)
    total = np.maximum(rng.binomial(2 * n, risk), 1)
    a = stats.nchypergeom_fisher.rvs(2 * n, n, total, np.exp(effect), random_state=rng)
    return S.from_tables(a, n, total - a, n)


def proportions(rng: np.random.Generator, effect: Array) -> imf.Studies:
    n = np.geomspace(20, 200, len(effect)).astype(int)
    return S.from_binomial(rng.binomial(n, special.expit(effect)), n)


def rates(rng: np.random.Generator, effect: Array) -> imf.Studies:
    time = np.geomspace(20, 200, len(effect))
    return S.from_poisson(rng.poisson(time * np.exp(effect)), time)


def standardized(rng: np.random.Generator, effect: Array) -> imf.Studies:
    n = np.geomspace(6, 40, len(effect)).round()
    sd = np.sqrt(rng.chisquare(2 * n - 2) / (2 * n - 2))
    return S.from_means(rng.normal(effect, (2 / n) ** 0.5), sd, n, 0, sd, n, standardized=True)


def correlations(rng: np.random.Generator, effect: Array) -> imf.Studies:
    n = np.geomspace(10, 100, len(effect)).round()
    t = np.sinh(effect) * np.sqrt(rng.chisquare(n - 1)) + rng.normal(size=len(n))
    return S.from_correlations(t / np.sqrt(t**2 + rng.chisquare(n - 2)), n)


def own_cell(
    rng: np.random.Generator,
    draw: Callable[..., imf.Studies],
    k: int,
    mean: float,
    tau: float,
    runs: int,
    model: str = "mean",
) -> Row:
    """Studies whose variances, and so whose nulls, change from run to run."""
    cluster = np.arange(k) % (k // 3) if model == "clusters" else np.arange(k)
    X = np.c_[np.ones(k), np.resize([-1.0, 1, 0], k)][:, : 1 + (model == "slope")]
    c, truth, found, sizes = np.eye(X.shape[1])[-1], 0.5 if model == "slope" else mean, [], []
    method = replace(CLUSTERED, cluster=pd.Index(cluster)) if model == "clusters" else METHOD
    for run in range(runs):
        noise = rng.normal(size=k)[cluster] * 0.8 + rng.normal(size=k) * 0.6
        studies = draw(rng, X @ [mean, 0.5][: len(c)] + tau * noise)
        effects = Effects(roster_of(studies).panel)
        used = np.flatnonzero(effects.panel.present[0])
        fit = method.fit(effects, ONE, used, X[used])
        ratio = fit.profile(c).ratio(np.r_[truth], ONE)[0]
        p = 1.0 if ratio > SURE else plausibility(ratio, method.nulls(fit.layout, c[None, None])[0])
        y, v = effects.y[:, used], effects.v[0, used]
        center, half = knapp_hartung(NormalFit(y, Layout(v, X[used], y[0], None)), c)
        found.append([p > 0.05, abs(center[0] - truth) < half[0]])
        if run < 11 and model == "mean":
            result, scale = imf.random_effects(studies), effects.panel.scale
            ends = result.region().intervals.flat[[0, -1]]
            with np.errstate(divide="ignore"):
                ends = effects.link.there(np.log(ends) if scale == "log" else ends)
            assert ends[0] < truth < ends[1] or not found[-1][0]
            sizes.append(np.ptp(ends) / half[0] / 2)
    ours, theirs = np.mean(found, axis=0)
    return {"ours": ours, "theirs": theirs, "length": np.median(sizes) if sizes else np.nan}


MEANS = {"odds_ratio": -0.5, "risk_ratio": -0.5, "risk_difference": -0.03}


def counts(rng: np.random.Generator, runs: int = 500) -> pd.DataFrame:
    rows, odds = {}, partial(arms, measure="odds_ratio")
    for k, risk, tau in [
        (3, 0.3, 0.5),
        (5, 0.05, 1),
        (10, 0.1, 0.5),
        (10, 0.005, 0),
        (30, 0.005, 1),
        (30, 0.05, 1),
    ]:
        for name, draw in ("totals fixed", margins), ("control risk fixed", odds):
            cell = own_cell(rng, partial(draw, risk=risk), k, -0.5, tau, runs)
            rows[f"{name}, risk {risk}", k, tau] = cell
    others: dict[str, Any] = {
        "arms vary alike, risk 0.005": (partial(odds, risk=0.005, share=0.5), 30, -0.5, 1),
        "risk ratios, risk 0.1": (partial(arms, risk=0.1, measure="risk_ratio"), 10, -0.5, 0.5),
        "proportions near 0.05": (proportions, 10, -3, 1),
        "rates near 0.02": (rates, 6, -4, 0.7),
    }
    for name, (draw, k, mean, tau) in others.items():
        rows[name, k, tau] = own_cell(rng, draw, k, mean, tau, runs)
    return pd.DataFrame(rows).T


def others(rng: np.random.Generator, runs: int = 500) -> pd.DataFrame:
    """Counts with a moderator or clusters, and estimates whose errors are estimated."""
    sparse, differences = partial(margins, risk=0.02), partial(arms, measure="risk_difference")
    cells: dict[str, Any] = {
        "slope of sparse tables": (sparse, 12, -0.5, 0.5, runs, "slope"),
        "sparse tables in 8 clusters": (sparse, 24, -0.5, 0.7, runs, "clusters"),
        "proportions in 8 clusters": (proportions, 24, -3, 1, runs, "clusters"),
        "standardized, few": (standardized, 8, 0.8, 0.3, runs),
        "standardized, many": (standardized, 60, 0.8, 0.3, runs),
        "risk differences": (partial(differences, risk=0.08), 20, -0.03, 0.015, runs),
        "correlations": (correlations, 40, 0.6, 0.15, runs),
    }
    return pd.DataFrame({name: own_cell(rng, *cell) for name, cell in cells.items()}).T


if __name__ == "__main__":
    tables = regression, prediction, clusters, selection, counts, others, tau_in_clusters
    for seed, table in enumerate(tables):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            found = table(np.random.default_rng(seed))
            print(table.__name__, found.round(3).to_string(), "", sep="\n", flush=True)
