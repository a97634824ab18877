"""The search finds the true extremes: against certificates, brute force and closed forms."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import imfuse as imf

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")

F, L = sm.families, sm.families.links
with warnings.catch_warnings(action="ignore"):
    FAMILIES = {
        "gaussian": F.Gaussian(),
        "poisson": F.Poisson(),
        "poisson-sqrt": F.Poisson(L.Sqrt()),
        "poisson-identity": F.Poisson(L.Identity()),
        "gamma": F.Gamma(),
        "gamma-log": F.Gamma(L.Log()),
        "inverse-gaussian": F.InverseGaussian(),
        "inverse-gaussian-inverse": F.InverseGaussian(L.InversePower()),
        "negative-binomial": F.NegativeBinomial(alpha=0.8),
        "tweedie": F.Tweedie(var_power=1.4),
        "logit": F.Binomial(),
        "probit": F.Binomial(L.Probit()),
        "cloglog": F.Binomial(L.CLogLog()),
        "loglog": F.Binomial(L.LogLog()),
        "binomial-log": F.Binomial(L.Log()),
        "binomial-identity": F.Binomial(L.Identity()),
    }


def moderate(rng, n=40):
    """Intervals within (0, 1), which every family accepts."""
    X = np.column_stack([np.ones(n), rng.uniform(-1, 1, n), rng.random(n) < 0.5])
    middle = 0.42 + 0.08 * X[:, 1] + rng.uniform(-0.1, 0.1, n)
    return middle - rng.uniform(0, 0.12, n), middle + rng.uniform(0, 0.2, n), X


def wide(rng, family, n, p):
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    if p > 2 and rng.random() < 0.3:
        X[:, 1] = np.arange(n) % 3 == 0
    eta = X @ rng.normal(0, 0.5, p) + rng.normal(0, 0.7, n)
    reach = rng.uniform(0, 1, (2, n)) * [[-1], [1]]
    if family == "poisson":
        return *np.exp(1 + eta + rng.uniform(1, 2.5) * reach), X
    if n >= 100 and rng.random() < 0.5:
        y, missing = rng.random(n) < expit(eta), rng.random(n) < 0.4
        return y & ~missing, y | missing, X
    return *np.clip(expit(eta) + 0.7 * reach, 0.02, 0.98), X


def peer_fit(y, X, family, **options):
    start = np.eye(X.shape[1])[0] * family.link(np.array([y.mean()]))
    return sm.GLM(y, X, family, **options).fit(start, tol=1e-12, tol_criterion="params").params


@pytest.mark.parametrize("name", FAMILIES)
def test_completions_stay_inside_and_witnesses_attain(name):
    rng, family = np.random.default_rng(1), FAMILIES[name]
    lo, hi, X = moderate(rng)
    weights, offset = rng.uniform(0.5, 2, len(lo)), rng.uniform(-0.02, 0.02, len(lo))
    fit = imf.IntervalGLM(lo, hi, X, family=family, weights=weights, offset=offset).fit()
    options, bounds = {"var_weights": weights, "offset": offset}, fit.bounds
    for j, side in itertools.product(range(3), ["lower", "upper"]):
        witness = fit.witness(j, side).to_numpy()
        beta = peer_fit(witness, X, family, **options)
        assert beta[j] == pytest.approx(bounds[side].iloc[j], abs=1e-8)
        assert fit.contains(beta)
        assert not fit.contains(beta + np.eye(3)[j] * (1e-4 if side == "upper" else -1e-4))
        # Completions near a witness are the ones most likely to pass it.
        for changed in (0.05, 1):
            y = np.where(rng.random(len(lo)) < changed, rng.uniform(lo, hi), witness)
            beta = peer_fit(y, X, family, **options)
            assert np.all((bounds.lower - 1e-9 <= beta) & (beta <= bounds.upper + 1e-9))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_can_be_certified(name):
    lo, hi, X = moderate(np.random.default_rng(2), 15)
    fit = imf.IntervalGLM(lo, hi, X[:, :2], family=FAMILIES[name]).fit()
    certified, width = fit.certify(), np.diff(fit.bounds)
    assert np.all(certified.gap <= 1e-6 * width)
    assert np.all(abs(certified.outer - fit.bounds) <= 2e-6 * width)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_certificate_recovers_from_a_poor_search(family, monkeypatch):
    lo, hi, X = wide(np.random.default_rng(3), family, 12, 3)
    model = imf.IntervalGLM(lo, hi, X, family=family)
    best = model.fit().bounds
    monkeypatch.setattr(
        "imfuse.interval.glm.region.EstimateSet.optimize",
        lambda self, goals: self.table.center[np.zeros(len(goals), dtype=int)],
    )
    poor = model.fit()
    monkeypatch.undo()
    certified = poor.certify(tol=1e-3)
    np.testing.assert_allclose(certified.bounds, best, atol=1e-4)
    assert np.all(certified.outer.lower <= best.lower) and np.all(
        certified.outer.upper >= best.upper
    )


def shortfalls(seeds, sizes, columns):
    for seed in seeds:
        rng, family = np.random.default_rng(seed), ["poisson", "binomial"][seed % 2]
        n, p = sizes[seed // 2 % len(sizes)], rng.choice(columns)
        fit = imf.IntervalGLM(*wide(rng, family, n, p), family=family).fit()
        outer = fit.certify(tol=2e-5, time_limit=600, progress=False).outer
        yield from np.ravel(abs(outer - fit.bounds) / np.diff(fit.bounds))


def test_fresh_wide_bounds_are_certified():
    assert max(shortfalls(range(8), [12, 40], [2, 3])) < 1e-4


@pytest.mark.slow
def test_hundreds_of_fresh_wide_bounds_are_certified():
    gaps = list(shortfalls(range(100, 170), [12, 20, 50, 200, 1000], [2, 3, 4]))
    print(f"{len(gaps)} bounds, largest distance to the outer bound {max(gaps):.2g} of the width")
    assert len(gaps) >= 300 and max(gaps) < 1e-4


def test_linear_bounds_have_a_closed_form():
    rng = np.random.default_rng(4)
    X = np.column_stack([np.ones(5000), rng.normal(size=(5000, 3))])
    lo = rng.normal(size=5000)
    hi, hat = lo + rng.exponential(size=5000), np.linalg.pinv(X)
    fit = imf.IntervalGLM(lo, hi, X).fit()
    expected = [
        np.minimum(hat * lo, hat * hi).sum(axis=1),
        np.maximum(hat * lo, hat * hi).sum(axis=1),
    ]
    np.testing.assert_allclose(fit.bounds.T, expected, rtol=1e-10)
    pd.testing.assert_frame_equal(fit.certify(time_limit=0).outer, fit.bounds)


def test_groups_have_a_closed_form_and_certify():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"g": rng.choice(list("abcde"), 300), "lo": rng.uniform(0.1, 3, 300)})
    data["hi"] = data.lo + rng.exponential(4, 300) * (data.g != "c")
    ends = np.log(data.groupby("g").mean()).to_numpy()
    fit = imf.IntervalGLM.from_formula("interval(lo, hi) ~ g", data, family="poisson").fit()
    expected = np.vstack([ends[:1], ends[1:] - ends[0, ::-1]])
    np.testing.assert_allclose(fit.bounds, expected, atol=1e-9)
    np.testing.assert_allclose(fit.certify().outer, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["poisson", "gamma-log"])
def test_many_categories(name):
    rng = np.random.default_rng(9)
    X = np.column_stack(
        [np.ones(200), np.eye(20)[np.arange(200) % 20, 1:], rng.normal(2000, 5, 200)]
    )
    lo = rng.uniform(1, 5, 200)
    hi, mixed = lo + rng.exponential(2, 200), rng.normal(size=(21, 21))
    fit = imf.IntervalGLM(lo, hi, X, family=FAMILIES[name]).fit()
    dense = imf.IntervalGLM(
        lo, hi, (X - 2000 * np.eye(21)[20]) @ mixed, family=FAMILIES[name]
    ).fit()
    np.testing.assert_allclose(dense.contrast(mixed[1:4]), fit.bounds[1:4], atol=1e-4)
    peer = sm.GLM(fit.witness(20, "upper"), X, FAMILIES[name]).fit(tol=1e-13)
    found = fit.summary().iloc[20]
    score, bend = (
        f(peer.params, scale=1) for f in (peer.model.score_obs, peer.model.hessian_factor)
    )
    moves = [np.linalg.solve((X.T * bend * k) @ X, -(~k @ score))[20] for k in np.eye(200) == 0]
    moves = np.array(moves) * np.sqrt(1 - 1 / 200)
    np.testing.assert_allclose(
        [found.upper, found.upper_se], [peer.params.iloc[20], np.linalg.norm(moves)], rtol=1e-5
    )


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("copies", [30, 300])
def test_a_large_table_finds_the_peaks_of_the_small_one_that_it_repeats(family, copies):
    lo, hi, X = wide(np.random.default_rng(6), family, 90, 3)
    small = imf.IntervalGLM(lo, hi, X, family=family).fit().bounds
    blurred = np.tile(X, (copies, 1))
    blurred[:, 2] += np.random.default_rng(0).normal(0, 1e-9, len(blurred))
    large = imf.IntervalGLM(np.tile(lo, copies), np.tile(hi, copies), blurred, family=family).fit()
    assert np.all(abs(large.bounds - small) < 1e-5 * np.diff(small))


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_many_predictions_equal_single_searches(family):
    rng = np.random.default_rng(7)
    fit = imf.IntervalGLM(*wide(rng, family, 20, 4), family=family).fit()
    rows = rng.normal(size=(150, 4))
    together = fit.contrast(rows)
    apart = pd.concat([fit.contrast(rows[i : i + 10]) for i in range(0, 150, 10)]).to_numpy()
    assert np.all(abs(together - apart) < 1e-4 * np.diff(apart))


GROUPS = np.array([[1, 0], [1, 0], [1, 1], [1, 1]])
ln = np.log


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("poisson", [[ln(3), ln(4)], [-np.inf, 0]]),
        ("negative-binomial", [[ln(3), ln(4)], [-np.inf, 0]]),
        ("tweedie", [[ln(3), ln(4)], [-np.inf, 0]]),
        ("gamma-log", [[ln(3), ln(4)], [-np.inf, 0]]),
        ("gamma", [[1 / 4, 1 / 3], [0, np.inf]]),
        ("inverse-gaussian", [[1 / 16, 1 / 9], [0, np.inf]]),
    ],
)
def test_a_group_that_can_be_all_zero(name, expected):
    fit = imf.IntervalGLM([2, 4, 0, 0], [4, 4, 3, 3], GROUPS, family=FAMILIES[name]).fit()
    np.testing.assert_allclose(fit.bounds, expected, atol=1e-7)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "loglog"])
def test_a_group_that_nobody_answered_for(link):
    half = FAMILIES[link].link(np.array([0.5]))[0]
    y = [0, 1, np.nan, np.nan]
    fit = imf.IntervalGLM(y, y, GROUPS, family="binomial", link=link).fit()
    np.testing.assert_allclose(fit.bounds, [[half, half], [-np.inf, np.inf]], atol=1e-7)
    np.testing.assert_allclose(
        fit.predict([[1, 0], [1, 1]], level=None), [[0.5, 0.5], [0, 1]], atol=1e-7
    )


def test_gamma_log_runs_away_without_a_separate_group():
    X = np.column_stack([np.ones(8), [1, 0, 1, 0, 0, 0, 1, 0], [-3, -6, -18, 0, -1, 7, 16, 2]])
    lo, hi = [3, 0, 6, 0, 3, 0, 0, 0], [3, 0, 6, 0, 3, 0, 0, 9]
    fit = imf.IntervalGLM(lo, hi, X, family="gamma", link="log").fit()
    y = np.r_[lo[:-1], 0.009]
    beta = imf.IntervalGLM(y, y, X, family="gamma", link="log").fit().bounds.lower
    np.testing.assert_allclose(X.T @ (y * np.exp(-X @ beta) - 1), 0, atol=1e-6)
    assert np.all((fit.bounds.lower <= beta) & (beta <= fit.bounds.upper))


def test_a_group_that_is_always_separated():
    y = [2, 4, 0, 0]
    fit = imf.IntervalGLM(y, y, GROUPS, family="poisson").fit()
    np.testing.assert_allclose(fit.bounds, [[ln(3), ln(3)], [-np.inf, -np.inf]])
    assert fit.conf_int().iloc[1].tolist() == [-np.inf, np.inf]


def test_a_rare_separable_group_in_a_large_sample():
    rng = np.random.default_rng(8)
    x, rare = rng.normal(size=20_000), np.isin(np.arange(20_000), [7, 4321, 15_001])
    y = np.where(rng.random(20_000) < 0.1, np.nan, rng.random(20_000) < expit(x))
    y[rare] = [1, np.nan, 1]
    X = np.column_stack([np.ones(20_000), x, rare])
    bounds = imf.IntervalGLM(y, y, X, family="binomial").fit().bounds
    assert np.isinf(bounds).to_numpy().ravel().tolist() == [False] * 5 + [True]
    without = imf.IntervalGLM(y[~rare], y[~rare], X[~rare, :2], family="binomial").fit().bounds
    assert np.all(bounds.lower[:2] <= without.lower + 1e-6)
    assert np.all(bounds.upper[:2] >= without.upper - 1e-6)
    np.testing.assert_allclose(bounds[:2], without, atol=2e-3)


def test_infinite_exactly_when_some_corner_is_separated():
    x = np.arange(6.0)
    X = np.column_stack([np.ones(6), x])
    for y in itertools.islice(itertools.product([0, 1, np.nan], repeat=6), 0, None, 13):
        y = np.array(y)
        ones, zeros = x[y == 1], x[y == 0]
        rises = zeros.max(initial=-1) < ones.min(initial=9)
        falls = ones.max(initial=-1) < zeros.min(initial=9)
        slope = imf.IntervalGLM(y, y, X, family="binomial").fit().bounds.iloc[1]
        assert (slope.upper == np.inf, slope.lower == -np.inf) == (rises, falls)


def test_a_completion_with_no_estimate_is_reported():
    X = np.column_stack([np.ones(4), np.arange(4)])
    model = imf.IntervalGLM([0, 0, 5, 9], [1, 1, 6, 9], X, family="poisson", link="identity")
    with pytest.raises(imf.ConvergenceError, match="edge of its range"):
        model.fit()


def test_a_start_is_found_when_least_squares_gives_no_valid_mean():
    X, offset = np.column_stack([np.ones(6), np.arange(6)]), np.array([0, 0, -5.0, 0, 0, 0])
    y = np.array([0.2, 0.3, 4, 0.1, 0.2, 0.15])
    fit = imf.IntervalGLM(y, y, X, family="gamma", offset=offset).fit()
    eta = X @ fit.bounds.lower + offset
    assert np.all(eta > 0)
    np.testing.assert_allclose((y - 1 / eta) @ X, 0, atol=1e-8)
    with pytest.raises(ValueError, match="valid mean"):
        imf.IntervalGLM(y, y, X[:, 1:] - 2.5, family="gamma").fit()


def test_a_sparse_table_agrees_with_its_dense_twin():
    rng = np.random.default_rng(10)
    level, year = np.r_[np.arange(2098) % 11, 11, 11], rng.normal(2000, 5, 2100)
    y = np.where(rng.random(2100) < 0.1, np.nan, rng.random(2100) < expit((year - 2000) / 9))
    y[-2:] = 0, np.nan  # the last level can be separated
    X, options = np.c_[np.eye(12)[level], year], {"family": "poisson", "support": (0, 1)}
    mixed = np.eye(13) + np.tril(np.ones((13, 13)), -1) / 4
    sparse, dense = (imf.IntervalGLM(y, y, Z, **options).fit() for Z in (X, X @ mixed))
    tables = [fit._solver.region.table for fit in (sparse, dense)]  # noqa: SLF001
    assert tables[0].sparse and not tables[1].sparse
    assert np.isinf(sparse.bounds).to_numpy().sum() == 1
    np.testing.assert_allclose(dense.contrast(mixed[[0, 12]]), sparse.bounds.iloc[[0, 12]], 1e-5)
