"""Random effects and meta-regression against independent answers, and against metafor's."""

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from pytest import approx
from scipy import optimize, special, stats

import imfuse as imf
from imfuse.fusion.methods.fits import NormalFit, robust_test, sandwich
from imfuse.fusion.numerics.variances import Layout

S, META = imf.Studies, reference("meta")
NORMAL = ["bcg", "bcg_ablat", "konstantopoulos2011", "konstantopoulos2011_year"]


def inputs(name):
    given = {key: np.array(values) for key, values in META[name]["inputs"].items()}
    return S.from_estimates(given["y"], np.sqrt(given["v"])), given["X"], given.get("cluster")


def check(target, estimate, lower, upper):
    assert estimate == approx(target["estimate"], abs=target["estimate_tolerance"])
    assert [lower, upper] == approx(target["limits"], abs=target["limits_tolerance"])


def check_spread(case, fit):
    theirs = next(iter(case["metafor"].values()))
    if "tau_reml" in case:
        limits = fit.heterogeneity().region().intervals[0]
        assert fit.tau == approx(case["tau_reml"], abs=case["tau_tolerance"])
        assert limits == approx(case["tau_limits"], abs=case["tau_limits_tolerance"])
        assert [fit.tau, *limits] == approx([theirs["tau"], *theirs["tau_ci"]], abs=1e-3)
    else:
        both = [fit.tau_between, np.sqrt(fit.tau**2 - fit.tau_between**2)]
        assert both == approx(case["sd_between_within"], abs=case["sd_tolerance"])
        assert both == approx(theirs["tau"], abs=1e-3)


@pytest.mark.parametrize("name", NORMAL)
def test_meta_regression(name):
    case, (studies, X, cluster) = META[name], inputs(name)
    formula, data = "~ x" if X.shape[1] > 1 else "~ 1", pd.DataFrame({"x": X[:, -1]})
    fit = imf.meta_regression(formula, studies, data=data, cluster=cluster)
    for target in case["targets"].values():
        if target["new_study"]:
            row = fit.predict(pd.DataFrame({"x": target["contrast"][-1:]})).iloc[0]
            check(target, row.estimate, row.new_lower, row.new_upper)
        else:
            contour = fit.contour(target["contrast"])
            check(target, contour.mode, *contour.region().intervals[0])
    theirs = next(iter(case["metafor"].values()))["estimate"]
    assert fit.summary().estimate.to_numpy() == approx(theirs, abs=1e-4)
    check_spread(case, fit)


@pytest.mark.parametrize("name", ["bcg", "konstantopoulos2011"])
def test_random_effects(name):
    case, (studies, _, cluster) = META[name], inputs(name)
    fit = imf.random_effects(studies, cluster=cluster)
    for target in case["targets"].values():
        contour = fit.prediction() if target["new_study"] else fit
        check(target, contour.mode, *contour.region().intervals[0])
    check_spread(case, fit)


def test_sparse_tables():
    case = META["nielweise2007"]
    fit = imf.random_effects(S.from_tables(**case["inputs"]))
    check(case["targets"]["mean"], *np.log([fit.mode, *fit.region().intervals[0]]))
    assert fit.tau == approx(case["tau_ml"], abs=case["tau_tolerance"])
    assert fit.conflict == approx(case["conflict_p"]["value"], abs=case["conflict_p"]["tolerance"])
    theirs = case["metafor"]["rma.glmm CM.EL"]
    assert [np.log(fit.mode), fit.tau] == approx([theirs["estimate"], theirs["tau"]], abs=3e-3)


def test_cluster_robust_errors_are_clubsandwichs():
    case = META["konstantopoulos2011_year"]
    y, v, X, cluster = (np.array(case["inputs"][key]) for key in ("y", "v", "X", "cluster"))
    fit, theirs = (
        NormalFit(y[None], Layout(v, X, y, cluster)),
        case["metafor"]["rma.mv REML"]["cr2"],
    )
    for j, contrast in enumerate(np.eye(2)):
        _, variance, df = sandwich(fit, contrast[None])
        assert [variance.item() ** 0.5, df] == approx([theirs["se"][j], theirs["df"][j]], rel=1e-3)


def test_joint_robust_test_is_hotellings_when_clusters_are_alike():
    y, X = np.random.default_rng(0).normal(size=(9, 3)), np.c_[np.ones(3), np.eye(3)[:, 1:]]
    layout = Layout(np.ones(27), np.tile(X, (9, 1)), y.ravel(), np.arange(27) // 3)
    gaps = y[:, 1:] - y[:, :1]
    t2 = 9 * gaps.mean(axis=0) @ np.linalg.solve(np.cov(gaps.T), gaps.mean(axis=0))
    found = robust_test(NormalFit(y.reshape(1, -1), layout), np.eye(3)[1:])
    assert found == approx(stats.f.sf(t2 * 7 / 16, 2, 7))


def test_q_and_i2_are_the_published_ones():
    studies, X, _ = inputs("bcg_ablat")
    mean = imf.random_effects(studies, draws=999)
    slope = imf.meta_regression("~ x", studies, data=pd.DataFrame({"x": X[:, 1]}))
    found = [mean.Q, mean.I2, slope.Q, slope.I2]
    assert found == approx([152.233, 0.9222, 30.7331, 0.6839], rel=1e-3)


def test_a_factor_has_the_f_test_when_errors_are_equal_and_small():
    group = np.arange(12) % 3
    y = np.random.default_rng(0).normal(group * 0.6)
    data = pd.DataFrame({"g": group})
    fit = imf.meta_regression("~ C(g)", S.from_estimates(y, 0.01), data=data)
    exact = stats.f_oneway(*y.reshape(4, 3).T).pvalue
    assert fit.test("C(g)") == fit.test() == approx(exact, abs=3 * (exact / 20_000) ** 0.5)


EVENTS, SIZE = np.array([0, 2, 9, 1, 14, 30, 3, 22]), np.array([40, 55, 60, 35, 90, 95, 20, 50])
DOSE = np.arange(8.0)
LAWS = {
    "proportions": (
        S.from_binomial(EVENTS, SIZE),
        lambda t: stats.binom.pmf(EVENTS, SIZE, special.expit(t)),
        special.logit,
    ),
    "rates": (
        S.from_poisson(EVENTS, SIZE),
        lambda t: stats.poisson.pmf(EVENTS, SIZE * np.exp(t)),
        np.log,
    ),
    "rate ratios": (
        S.from_rates(EVENTS, SIZE, 7, 70),
        lambda t: stats.binom.pmf(EVENTS, EVENTS + 7, special.expit(t + np.log(SIZE / 70))),
        np.log,
    ),
}


@pytest.mark.parametrize("kind", LAWS)
def test_counts_maximize_their_integrated_likelihood(kind):
    (studies, pmf, link), b = LAWS[kind], np.linspace(-6, 6, 241)[:, None]

    def minus_loglik(mean, tau):
        return -np.log((pmf(mean + tau * b) * np.exp(-(b**2) / 2)).sum(axis=0)).sum()

    fit, best = (
        imf.random_effects(studies),
        optimize.minimize(lambda t: minus_loglik(*t), [-1, 1]).x,
    )
    assert [link(fit.mode), fit.tau] == approx([best[0], abs(best[1])], abs=5e-3)
    region, new = fit.region(), fit.prediction_interval()
    assert 0 < new.lower < region.lower < fit.mode < region.upper < new.upper

    slope = imf.meta_regression("~ dose", studies, data=pd.DataFrame({"dose": DOSE}))
    best = optimize.minimize(lambda t: minus_loglik(t[0] + t[1] * DOSE, slope.tau), [-3, 0.3]).x
    assert slope.summary().estimate.to_numpy() == approx(best, abs=0.01)
    at_four = slope.predict(pd.DataFrame({"dose": [4]})).estimate.item()
    assert link(at_four) == approx(best @ [1, 4], abs=0.01)


def test_correlations_vary_on_fishers_scale():
    r, data = np.array([0.1, 0.5, 0.3, 0.7, 0.2, 0.8, 0.6, 0.9]), pd.DataFrame({"dose": DOSE})
    z = S.from_estimates(np.arctanh(r) - r / (2 * SIZE - 2), (SIZE - 3) ** -0.5)
    both = S.from_correlations(r, SIZE), z
    ours, plain = (imf.random_effects(studies) for studies in both)
    assert ours.region().intervals == approx(np.tanh(plain.region().intervals))
    assert ours.tau == approx(plain.tau)
    ours, plain = (imf.meta_regression("~ dose", studies, data=data) for studies in both)
    assert ours.predict(data[:2]).to_numpy() == approx(np.tanh(plain.predict(data[:2]).to_numpy()))
    assert "Fisher" in repr(ours)


def test_tau_in_many_clusters_has_the_limits_of_the_analysis_of_variance():
    rng, m, n = np.random.default_rng(0), 40, 10
    y = rng.normal(0, 0.15, (m, n)) + rng.normal(0, 1, (m, 1))
    within, between = y.var(axis=1).sum() * n, y.mean(axis=1).var() * m * n

    def deviance(tau):
        own = np.linspace(0.005, 0.03, 2000)
        first, second = own + 0.1**2, own + 0.1**2 + n * (tau**2 - own)
        twice = m * (n - 1) * np.log(first) + within / first
        return (twice + (m - 1) * np.log(second) + between / second).min()

    studies = imf.Studies.from_estimates(y.ravel(), 0.1)
    fit = imf.random_effects(studies, cluster=np.arange(m * n) // n, draws=99)
    for limit in fit.heterogeneity().region().intervals.ravel():
        assert deviance(limit) - deviance(fit.tau) == approx(stats.chi2.ppf(0.95, 1), abs=0.01)
