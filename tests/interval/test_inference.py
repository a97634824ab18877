"""Standard errors against statsmodels and formulas, and coverage by simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

import imfuse as imf

from .test_search import FAMILIES, moderate

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")


def one_step(peer, beta, units):
    """The jackknife error from one Newton step for each unit, by statsmodels' derivatives."""
    X, moves = peer.exog, []
    score, bend = peer.score_obs(beta, scale=1), peer.hessian_factor(beta, scale=1)
    for kept in units != np.unique(units)[:, None]:
        moves.append(np.linalg.solve((X.T * bend * kept) @ X, kept @ score))
    return np.sqrt(np.square(moves).sum(axis=0) * (1 - 1 / len(moves)))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("design", ["plain", "weights", "freq_weights", "cluster"])
def test_exact_data_equal_statsmodels(name, design):
    rng = np.random.default_rng(1)
    y, _, X = moderate(rng, 60)
    X[:, 1] = X[:, 1].round(1)  # so that rows merge
    weights, counts, cluster = rng.uniform(0.5, 2, 60), rng.integers(1, 4, 60), np.arange(60) % 12
    ours = {"weights": weights, "freq_weights": counts, "cluster": cluster}
    ours = {design: ours[design]} if design in ours else {}
    table = imf.IntervalGLM(y, y, X, family=FAMILIES[name], **ours).fit().summary()

    rows = np.repeat(np.arange(60), counts if design == "freq_weights" else 1)
    peer = sm.GLM(y[rows], X[rows], FAMILIES[name], var_weights=ours.get("weights"))
    beta = peer.fit(tol=1e-13, tol_criterion="params").params
    errors = one_step(peer, beta, cluster if design == "cluster" else np.arange(len(rows)))
    np.testing.assert_allclose(table[["lower", "upper"]].T, [beta] * 2, atol=1e-9)
    np.testing.assert_allclose(table[["lower_se", "upper_se"]].T, [errors] * 2, rtol=1e-7)
    np.testing.assert_allclose(table.conf_upper, stats.t.ppf(0.975, table.upper_df, beta, errors))


def test_stratified_mean_has_the_textbook_error():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"h": np.repeat(list("abc"), 40), "psu": np.tile(np.arange(8), 15)})
    data = data.assign(w=rng.uniform(1, 5, 120), y=rng.normal(data.h == "a"))
    data.loc[data.psu == 3, "w"] = 0  # outside the subpopulation, but still sampled
    z = data.w * (data.y - np.average(data.y, weights=data.w)) / data.w.sum()
    for cluster, totals in [
        ("psu", z.groupby([data.h, data.psu]).sum()),
        (None, z.set_axis(data.h)),
    ]:
        by_stratum = totals.groupby(level="h")
        fit = imf.IntervalGLM.from_formula("y ~ 1", data, weights="w", strata="h", cluster=cluster)
        expected = np.sqrt((by_stratum.var() * by_stratum.size()).sum())
        assert fit.fit().summary(variance="taylor").lower_se.item() == pytest.approx(expected)


@pytest.fixture(scope="module")
def anes_fit():
    anes = imf.datasets.anes_income()
    options = {"family": "poisson", "support": (0, 250)}
    return anes, imf.IntervalGLM.from_formula(
        "interval(lo, hi) ~ educ + age", anes, **options
    ).fit()


def test_intervals_and_contour_follow_from_the_witnesses(anes_fit):
    anes, fit = anes_fit
    X, contrast = sm.add_constant(anes[["educ", "age"]]), {"educ": 4, "age": 1}
    (lower, below), (upper, above) = (
        (beta @ [0, 4, 1], np.sqrt(944 / 943 * cov.dot([0, 4, 1]) @ [0, 4, 1]))
        for side in ("lower", "upper")
        for peer in [sm.GLM(fit.witness(contrast, side), X, sm.families.Poisson())]
        for beta, cov in [(peer.fit().params, peer.fit(cov_type="HC0").cov_params())]
    )
    np.testing.assert_allclose(fit.contrast(contrast), [lower, upper])
    t = stats.t(944 - 3)
    whole = fit.conf_int(0.9, covers="set", contrast=contrast, variance="taylor")
    k = t.ppf(0.95)
    np.testing.assert_allclose(whole, [[lower - k * below, upper + k * above]], rtol=1e-6)
    whole = fit.conf_int(0.9, covers="set", contrast=contrast)
    np.testing.assert_allclose(fit.contour(contrast).region(0.9).intervals, whole, rtol=1e-6)
    assert fit.contour(contrast)((lower + upper) / 2) == 1
    c = (lower - fit.conf_int(0.9, contrast=contrast, variance="taylor").lower.item()) / below
    assert t.cdf(c + (upper - lower) / max(below, above)) - t.cdf(-c) == pytest.approx(0.9)


def test_one_infinite_bound_leaves_a_one_sided_contour():
    y = np.r_[np.arange(40) % 2, [1] * 6, [np.nan] * 4]
    X = np.column_stack([np.ones(50), np.arange(50) >= 40])
    fit = imf.IntervalGLM(y, y, X, family="binomial").fit()
    whole = fit.conf_int(covers="set").iloc[1]
    assert whole.upper == np.inf and np.isfinite(whole.lower)
    np.testing.assert_allclose(fit.contour(1).region().intervals, [whole])


def poisson_brackets(rng, n):
    X = np.column_stack([np.ones(n), rng.normal(size=n), rng.random(n) < 0.5])
    lo = rng.poisson(np.exp(X @ [1.5, 0.4, 0.3])) // 3 * 3
    return imf.IntervalGLM(lo, lo + 2, X, family="poisson")


def missing_logit(rng, n):
    X = np.column_stack([np.ones(n), rng.normal(size=n), rng.random(n) < 0.5])
    y = np.where(rng.random(n) < 0.2, np.nan, rng.random(n) < expit(X @ [-0.3, 0.8, 0.5]))
    return imf.IntervalGLM(y, y, X, family="binomial")


def clustered(rng, n):
    cluster = np.arange(n) // 8
    shared = rng.normal(size=(2, n // 8))[:, cluster]
    X = np.column_stack([np.ones(n), (shared[0] + rng.normal(size=n)) / 2, rng.random(n) < 0.5])
    lo = rng.poisson(np.exp(X @ [1.5, 0.4, 0.3] + 0.3 * shared[1])) // 3 * 3
    weights = rng.uniform(0.5, 2, n) * (1 + X[:, 2])
    return imf.IntervalGLM(lo, lo + 2, X, family="poisson", weights=weights, cluster=cluster)


def coverage(design, runs, population):
    """For each coefficient: coverage of the lower end, of the upper end, and of the whole set."""
    rng = np.random.default_rng(3)
    ends = design(rng, population).fit().bounds.to_numpy()
    hits = []
    for _ in range(runs):
        fit = design(rng, 1000).fit()
        point, whole = (fit.conf_int(covers=what).to_numpy() for what in ("parameter", "set"))
        inside = (point[:, :1] <= ends) & (ends <= point[:, 1:])
        hits.append(np.c_[inside, (whole[:, 0] <= ends[:, 0]) & (ends[:, 1] <= whole[:, 1])])
    return np.mean(hits, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("design", [poisson_brackets, missing_logit, clustered])
def test_coverage_at_either_end(design):
    rates, runs = coverage(design, 1000, 2_000_000), 1000
    print(design.__name__, rates.tolist())
    assert rates.min() >= 0.94 - 2.5 * np.sqrt(0.95 * 0.05 / runs)
    assert rates.max() <= 0.98


@pytest.mark.filterwarnings("ignore::imfuse.ConflictWarning")
@pytest.mark.parametrize("runs", [25, pytest.param(2000, marks=pytest.mark.slow)])
def test_fused_surveys_cover_a_truth_on_the_bound(runs):
    rng, hits = np.random.default_rng(4), []
    for _ in range(runs):
        bounds, midpoints = [], []
        for step in (1, 2, 4):
            # The high group sits at the top of its brackets and the low one at the bottom.
            x = rng.integers(0, 2, 300)
            y, X = 1 + rng.poisson(8 * np.exp(0.3 * x)), np.column_stack([np.ones(300), x])
            lo = y - step * x
            for found, ends in [(bounds, (lo, lo + step)), (midpoints, [lo + step / 2] * 2)]:
                found.append(imf.IntervalGLM(*ends, X).fit().contour(1))
        truth = 8 * (np.exp(0.3) - 1)
        hits.append([imf.fuse(contours)(truth) >= 0.05 for contours in (bounds, midpoints)])
    ours, naive = np.mean(hits, axis=0)
    print(f"fused bounds cover {ours}, fused midpoints {naive}")
    assert ours >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / runs) and naive < 0.2


def test_strata_whose_rows_mostly_have_no_weight():
    rng = np.random.default_rng(0)
    y, X, strata = rng.normal(size=2400), np.ones((2400, 1)), np.arange(2400) % 40
    inside = rng.random(2400) < 0.3
    zeros, domain = (
        imf.IntervalGLM(y, y, X, strata=strata, **options).fit().summary().lower_se.item()
        for options in ({"weights": 1.0 * inside}, {"subpop": inside})
    )
    assert zeros == pytest.approx(domain, rel=1e-6)  # past 2,000 units, some moves are rough
