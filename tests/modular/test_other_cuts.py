"""The Laplace and unbiased cuts, and the samplers kept for comparison, against known answers."""

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from cut_models import (
    BIASED,
    HPV,
    assert_hpv,
    assert_moments,
    biased_modules,
    hpv_draws,
    hpv_modules,
    normal_draws,
)
from scipy import stats

import imfuse as imf
from imfuse.modular.rivals import naive_cut, stochastic_approximation_cut, tempered_cut

CUT = BIASED["eta0"]
PRODUCT = CUT["cov"] + CUT["m1"] * CUT["m2"]
BAD = {"theta1": 30, "theta2": -30}


def covers(fit, truth, errors=4):
    return np.all(abs(fit.estimate - truth) < errors * fit.se)


def test_laplace_matches_the_hpv_reference():
    post = imf.laplace_cut(*hpv_modules(), rng=1)
    assert_hpv(post, "cut")
    assert post.variance_decomposition().loc["b", "share"] > 0.95


def test_laplace_is_exact_for_a_normal_whose_mean_and_variance_move():
    first = normal_draws()
    second = imf.Module({"x": lambda t: stats.lognorm(np.exp(t / 2), scale=np.exp(t**2))})
    post, t = imf.laplace_cut(first, second, rng=1), first["t"]
    assert_moments(np.log(post["x"]), t**2, np.exp(t / 2))
    assert "at most about 0.01 sd in a mean and 1% in an sd" in repr(post)


def test_laplace_weighs_two_modes_for_each_draw():
    def loglik(x, t):
        return np.logaddexp(stats.norm.logpdf(x, -4, 0.3), 2 * t + stats.norm.logpdf(x, 4, 1))

    post = imf.laplace_cut(normal_draws(), imf.Module({"x": imf.flat()}, loglik), rng=1)
    chance = stats.logistic.cdf(2 * post["t"])
    surprise = ((post["x"] > -2) - chance)[:, None] * np.c_[np.ones(4000), post["t"]]
    assert abs(surprise.mean(axis=0) / stats.sem(surprise)).max() < 4


NOT_NORMAL = {
    "heavy tails": ({"x": lambda t: stats.t(3, t)},),
    "skew": ({"x": lambda t: stats.gamma(0.7, scale=np.exp(t / 9))},),
    "wall": ({"x": imf.flat()}, lambda x, t: np.where(x > t, t - x, -np.inf)),
    "banana": (
        {"x": lambda t: stats.norm(t / 9), "y": imf.flat()},
        lambda x, y: stats.norm.logpdf(y, x**2, 0.2),
    ),
}


@pytest.mark.parametrize("case", NOT_NORMAL)
def test_laplace_refuses_what_is_not_normal(case):
    with pytest.raises(imf.ConvergenceError, match="Use cut"):
        imf.laplace_cut(normal_draws(200), imf.Module(*NOT_NORMAL[case]), draws=200, rng=1)


def test_unbiased_matches_the_closed_forms():
    h = {"theta1": lambda theta1: theta1, "both": lambda theta1, theta2: theta1 * theta2}
    fit = imf.unbiased_cut(*biased_modules(), h, rng=1)
    assert covers(fit, [CUT["m1"], PRODUCT])
    assert fit.weights.sum() == pytest.approx(1)
    assert fit.replicates.shape == (1000, 2)
    assert fit.tv_bound(0) > 0.5 > fit.tv_bound(5) >= fit.tv_bound(10**6) == 0
    assert cloudpickle.loads(cloudpickle.dumps(fit)).summary().equals(fit.summary())
    assert len(fit.plot().lines) == 2


def test_negative_weights_remove_the_bias_of_a_bad_start():
    fit = imf.unbiased_cut(*biased_modules(), ["theta1", "theta2"], start=BAD, lag=1, rng=1)
    assert covers(fit, [CUT["m1"], CUT["m2"]])
    plain = np.average(fit.atoms["theta1"], weights=fit.weights.clip(0))
    assert plain > CUT["m1"] + 8 * fit.se["theta1"]


@pytest.mark.parametrize("lag", [None, 1])
def test_a_pair_that_has_not_met_is_never_cut_short(lag):
    with pytest.raises(imf.ConvergenceError, match="had not met after"):
        imf.unbiased_cut(*biased_modules(), "theta2", start=BAD, lag=lag, max_steps=2, rng=1)


HARD = {
    "heavy tails": (NOT_NORMAL["heavy tails"], lambda x, t: x - t < stats.t.ppf(0.05, 3)),
    "wall": (NOT_NORMAL["wall"], lambda x, t: x - t > -np.log(0.05)),
    "banana": (NOT_NORMAL["banana"], lambda x, y: y - x**2 > 0.2 * stats.norm.isf(0.05)),
    "funnel": (
        (
            {"v": stats.norm(0, 1.5), "x": imf.flat(5)},
            lambda v, x, t: -v - ((x - t) * np.exp(-v)) ** 2 / 2,
        ),
        lambda v: v < 1.5 * stats.norm.ppf(0.05),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", HARD)
def test_unbiased_finds_a_hard_tail_or_raises(case):
    (module, in_tail), first = HARD[case], imf.Module({"t": stats.norm()})
    try:
        fit = imf.unbiased_cut(first, imf.Module(*module), in_tail, replicates=300, rng=1)
    except imf.ConvergenceError:
        assert case == "funnel"
    else:
        assert covers(fit, 0.05)


def test_few_supplied_draws_widen_the_interval():
    first, second = normal_draws(12), imf.Module({"x": lambda t: stats.norm(t, 0.01)})
    row = imf.unbiased_cut(first, second, "x", replicates=120, rng=1).summary().loc["x"]
    expected = stats.ttest_1samp(first["t"], 0).confidence_interval()
    assert (row["lower"], row["upper"]) == pytest.approx(expected, abs=0.01)


def test_an_exact_stage_needs_no_chains():
    first = imf.Module(sample=lambda rng: {"k": rng.poisson(3)})
    second = imf.Module({"x": lambda k: stats.gamma(k + 1)}, derived={"twice": lambda x: 2 * x})
    fit = imf.unbiased_cut(first, second, lambda twice, k: [twice, k == 0], replicates=400, rng=1)
    assert covers(fit, [8, np.exp(-3)])
    assert list(fit.lags) == ["second"]


@pytest.mark.parametrize(
    "h, options, message",
    [
        (3, {}, "h must be a function"),
        ({}, {}, "h must be a function"),
        ([], {}, "h must be a function"),
        (lambda b: b, {}, "h takes 'b'"),
        ("b", {}, "'b' is not in"),
        (lambda theta2: np.log(theta2 - 0.8), {}, "must be finite"),
        (lambda theta2: "high", {}, "must return real numbers"),
        ("theta2", {"start": {"theta3": 1}}, "start has 'theta3'"),
        ("theta2", {"start": {"theta1": np.nan}}, "no density at the start"),
        ("theta2", {"start": {"theta1": [1, 2]}}, "has shape"),
        ("theta2", {"start": 3}, "start must be a dict"),
        ("theta2", {"lag": 0}, "lag must be"),
        ("theta2", {"replicates": 1}, "replicates must be"),
    ],
)
def test_unbiased_names_a_bad_argument(h, options, message):
    with pytest.raises(ValueError, match=message):
        imf.unbiased_cut(*biased_modules(), h, **{"replicates": 20, "rng": 1} | options)


def test_results_do_not_depend_on_the_number_of_workers():
    def both(n_jobs):
        options = {"rng": 2, "n_jobs": n_jobs}
        normal = imf.laplace_cut(normal_draws(2500), follower, **options)
        signed = imf.unbiased_cut(normal_draws(), follower, "x", replicates=300, **options)
        return np.r_[normal["x"], signed.replicates["x"]]

    follower = imf.Module({"x": imf.flat()}, lambda x, t: -((x - t) ** 2))
    assert np.array_equal(both(1), both(2))


def test_one_naive_step_is_far_too_narrow_on_hpv():
    post = naive_cut(hpv_draws(1000), hpv_modules()[1], rng=1)
    assert post["b"].std() < 0.6 * HPV["cut"]["b"]["sd"]
    assert post.summary("b")["ess"].item() < 300


@pytest.mark.parametrize("method", [naive_cut, tempered_cut, stochastic_approximation_cut])
def test_the_rivals_reach_the_cut_with_enough_effort(method):
    effort = {"pool": 1500} if method is stochastic_approximation_cut else {"steps": 40}
    second = imf.Module({"x": imf.flat()}, lambda x, t: -((x - t) ** 2) / 2)
    post = method(normal_draws(1000), second, rng=1, **effort)
    assert_moments(post["x"] - post["t"])
    assert "To report, use cut" in repr(post)


SAMPLERS = [imf.laplace_cut, naive_cut, tempered_cut, stochastic_approximation_cut]


@pytest.mark.parametrize("method", SAMPLERS)
def test_awkward_first_stages_are_read_as_cut_reads_them(method):
    table = pd.DataFrame({"t[2]": ["5", "5"], "t[1]": pd.array([1, 3], "Int64"), "lp__": 0.0})
    second = imf.Module({"x": imf.flat()}, lambda x, t: -(((x - t[..., :1]) * 3) ** 2))
    options = {"steps": 40} if "steps" in (method.__kwdefaults__ or {}) else {}
    for rows in (1, 2):
        post = method(table[:rows], second, draws=rows, rng=1, **options)
        assert post["x"] == pytest.approx([1, 3][:rows], abs=1)
        assert np.isfinite(post.summary().to_numpy()).all()
    with pytest.raises(ValueError, match="only sample="):
        method(table, imf.Module(sample=lambda rng: {"x": 0.0}))
    with pytest.raises(ValueError, match="needs a Module"):
        method(table, table)
    with pytest.raises(ValueError, match="with parameters"):
        method(table, imf.Module(derived={"u": lambda t: t}))


@pytest.mark.parametrize("method", SAMPLERS)
def test_a_likelihood_that_mixes_upstream_draws_is_not_batched(method):
    second = imf.Module({"x": imf.flat()}, lambda x, t: -((x - np.mean(t)) ** 2) * 2)
    small = {"steps": 25, "pool": 64, "grid": 5}
    options = {
        name: value for name, value in small.items() if name in (method.__kwdefaults__ or {})
    }
    with pytest.warns(RuntimeWarning, match="one draw at a time"):
        post = method(normal_draws(100), second, draws=100, rng=1, **options)
    assert np.std(post["x"] - post["t"]) < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("start", ["default", "bad"])
@pytest.mark.parametrize("data", ["biased", "hpv"])
def test_unbiased_intervals_cover(data, start):
    modules, name, truth, bad, runs = {
        "biased": (biased_modules(), "theta2", CUT["m2"], BAD, 100),
        "hpv": (hpv_modules(), "b", HPV["cut"]["b"]["mean"], {"phi": 0.5, "a": 0, "b": -50}, 60),
    }[data]
    options = {"start": bad if start == "bad" else None, "replicates": 100, "progress": False}
    fits = [imf.unbiased_cut(*modules, name, rng=seed, **options) for seed in range(runs)]
    table = pd.concat([fit.summary() for fit in fits])
    hits = int(((table["lower"] < truth) & (truth < table["upper"])).sum())
    assert hits >= stats.binom.ppf(0.001, runs, 0.95)
    assert_moments((table["estimate"] - truth) / table["se"])
