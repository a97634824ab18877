"""Shares, breakdowns, widths, averages and the errors of predictions."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import reference
from scipy.special import expit

import imfuse as imf
from imfuse.interval.core import polytopes
from imfuse.interval.glm.region import Solver

from .test_surveys import CHOLESTEROL, DESIGN, NHANES, fitted, halves

KNOWN, ANES = reference("surveys"), imf.datasets.anes_income()
AGES = dict(
    zip(["(0,19]", "(19,39]", "(39,59]", "(59,Inf]"], NHANES.age.cat.categories, strict=True)
)
PAIRS = {"bounds": "{}", "se": "{}_se", "df": "{}_df", "ci": "conf_{}"}


def agrees(row, known, rtol=1e-5):
    for key, column in PAIRS.items():
        ours = [row[column.format(side)] for side in ("lower", "upper")]
        np.testing.assert_allclose(ours, known[key], rtol=rtol, err_msg=key)


@pytest.fixture(scope="module")
def cholesterol():
    return fitted(CHOLESTEROL, NHANES, **DESIGN)


@pytest.fixture(scope="module")
def income():
    return fitted("interval(lo, hi) ~ educ + age", ANES, support=(0, 250))


@pytest.mark.parametrize("name", [name for name in KNOWN if "by_share" in KNOWN[name]])
def test_shares_agree_with_the_reference(name, cholesterol):
    known, term = KNOWN[name], KNOWN[name]["term"]
    if name.startswith("nhanes"):
        fit, by, term = cholesterol, "age", "female" if "sex" in name else "age[T.40-59]"
    else:
        options = {"family": known["family"], "support": (0, 250)}
        fit, by = fitted(f"interval(lo, hi) ~ {known['formula']}", ANES, **options), "lo"
    for share, values in known["by_share"].items():
        assumed = fit.assume(share=float(share), typical=150)
        tolerance = 1e-6 * np.ptp(values["bounds"]) + 1e-8
        np.testing.assert_allclose(assumed.bounds.loc[term], values["bounds"], 1e-8, tolerance)
        agrees(assumed.summary().loc[term], values, rtol=1e-3)
        np.testing.assert_allclose(assumed.conf_int(covers="set").loc[term], values["ci_set"], 1e-3)
    shares = [np.inf if share is None else share for share in known["breakdown"].values()]
    np.testing.assert_allclose(fit.breakdown(term, typical=150), shares, atol=1e-3)
    parts = {AGES.get(k) or float(k): part for k, part in known["width_by_group"].items()}
    pd.testing.assert_series_equal(
        fit.width(term, by=by).iloc[:4].reset_index(drop=True),
        pd.Series(parts.values(), name=term),
        rtol=1e-3,
    )
    assert list(fit.width(term, by=by).index[:4]) == list(parts)


def test_a_share_splits_each_row_into_a_free_and_an_ordinary_part():
    data = ANES[::8].assign(
        w=ANES.educ, lo=ANES.lo.mask(ANES.age < 30), hi=ANES.hi.mask(ANES.age < 30)
    )
    data.loc[data.lo == 0, "lo"] = np.nan
    formula, options = "np.log(interval(lo, hi)) ~ educ", {"weights": "w", "support": (1, 250)}
    usual = np.sqrt(data.lo * data.hi).mask(data.lo == 105, 150).mask(data.hi == 3, 2)
    ordinary = data.assign(lo=usual, hi=usual, w=0.7 * data.w).dropna(subset="lo")
    split = fitted(formula, pd.concat([data.assign(w=0.3 * data.w), ordinary]), **options)
    assumed = fitted(formula, data, **options).assume(share=0.3, typical={105: 150, 3: 2})
    np.testing.assert_allclose(assumed.bounds, split.bounds)
    assert "at most 30%" in repr(assumed)
    again = assumed.assume(share=0.9).assume(share=0.3).sensitivity(upper=250)
    np.testing.assert_allclose(again.iloc[:, 2:4], assumed.conf_int())


def test_replicates_follow_the_share():
    options = halves(0.5)
    none = fitted("high ~ female", NHANES, **{**options, "subpop": None}).assume(share=0)
    pd.testing.assert_frame_equal(
        none.summary(), fitted("high ~ female", NHANES, **options).summary()
    )


def test_interval_covariates_shrink_to_their_midpoints():
    fit = fitted("age ~ interval(lo, hi)", ANES[::20].assign(hi=ANES.hi.clip(upper=250)))
    np.testing.assert_allclose(fit.assume(share=0).bounds.T, [fit.compare().midpoint] * 2)
    assert np.all(np.diff(fit.assume(share=0.5).bounds) < np.diff(fit.bounds))


def test_breakdown_when_a_level_has_no_answers():
    data = NHANES.assign(high=NHANES.high.mask(NHANES.race == "other"))
    data["sex"] = np.where(data.female, "woman", "man")
    fit = fitted("high ~ race + sex", data, **DESIGN)
    assert 0 < fit.breakdown("sex").bounds < 1 and fit.breakdown("race[T.other]").bounds == 0
    assert "zero from" in fit.plot_breakdown("sex").get_legend().texts[-1].get_text()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda f: f.assume(share=0.5), "open bracket.*lo=105.*typical="),
        (lambda f: f.breakdown("educ"), "open bracket"),
        (lambda f: f.assume(share=0.5, typical=100), "within it"),
        (lambda f: f.assume(share=0.5, typical={90: 150}), "within it"),
        (lambda f: f.assume(share=0.5, typical=300), "support"),
        (lambda f: f.assume(share=0.5, typical=[150, 2]), "a number"),
        (lambda f: f.assume(share=10), "from 0 to 1"),
        (lambda f: f.assume(share=np.nan), "from 0 to 1"),
        (lambda f: f.width("educ", by="nothing"), "columns are"),
        (lambda f: f.average_effect("vote"), "no column 'vote'"),
        (lambda f: f.average_effect(["educ", "age"]), "no column"),
        (lambda f: f.average_effect("educ", values=[1]), "1 values"),
        (lambda f: f.average_prediction({"sex": 1}), "no column 'sex'"),
    ],
)
def test_bad_questions_are_refused(income, call, message):
    with pytest.raises(ValueError, match=message):
        call(income)


@pytest.mark.parametrize("name", ["nhanes_averages", "nhanes_adult_averages"])
def test_averages_agree_with_the_reference(name, cholesterol):
    adults = NHANES.age != "0-19"
    fit = fitted(CHOLESTEROL, NHANES, **DESIGN, subpop=adults) if "adult" in name else cholesterol
    asked = {
        "sex_effect": lambda **k: fit.average_effect("female", **k),
        "women": lambda **k: fit.average_prediction({"female": 1}, **k),
        "men": lambda **k: fit.average_prediction({"female": 0}, **k),
        "as_observed": fit.average_prediction,
        "sex_effect_respondents": lambda **k: fit.assume(share=0).average_effect("female", **k),
    }
    for key, known in KNOWN[name].items():
        if key != "define":
            row = asked[key](covers="set").iloc[0]
            agrees(row, {**known, "ci": known["ci_set"]}, rtol=1e-3)
            agrees(asked[key]().iloc[0], known, rtol=1e-3)
            tolerance = 1e-4 * np.ptp(known["bounds"]) + 1e-9
            np.testing.assert_allclose([row.lower, row.upper], known["bounds"], 0, tolerance)
            if peer := known.get("R_estimate_and_JKn_se"):
                np.testing.assert_allclose([row.lower, row.lower_se], peer, rtol=1e-3)


def test_effects_of_exact_data_are_those_of_statsmodels():
    data = ANES.assign(side=np.where(ANES.selfLR > 4, "right", "left"), old=ANES.age >= 65)
    formula = "vote ~ side + old + C(TVnews) + age + I(age**2) + educ:side"
    fit = fitted(formula, data, family="binomial", link="probit")
    peer = sm.GLM.from_formula(
        formula, data, family=sm.families.Binomial(sm.families.links.Probit())
    )
    peer = peer.fit(tol=1e-12)
    mean = lambda **at: peer.predict(data.assign(**at)).mean()  # noqa: E731
    effects = {name: fit.average_effect(name).lower for name in ["side", "old", "TVnews", "age"]}
    assert effects["side"]["side[T.right]"] == pytest.approx(mean(side="right") - mean(side="left"))
    assert effects["old"]["old"] == pytest.approx(mean(old=True) - mean(old=False), rel=1e-5)
    assert effects["TVnews"].iloc[6] == pytest.approx(mean(TVnews=7) - mean(TVnews=0), rel=1e-5)
    slope = (mean(age=data.age + 0.01) - mean(age=data.age - 0.01)) / 0.02
    assert effects["age"]["age"] == pytest.approx(slope, rel=1e-5)
    with pytest.raises(ValueError, match="no slope"):
        fitted("vote ~ I(age >= 65)", data).average_effect("age")


def test_the_average_slope_of_a_line_is_its_coefficient(income):
    X = ANES[["educ", "age"]].assign(one=1)
    for fit in income, imf.IntervalGLM(ANES.lo, ANES.hi, X, support=(0, 250)).fit():
        pd.testing.assert_frame_equal(fit.average_effect("educ"), fit.summary().loc[["educ"]])


def brute_force_miss(seed):
    """How far the best corner goes past an average effect's bounds, as a share of their width."""
    rng, n, free = np.random.default_rng(seed), 30, 8
    X = np.column_stack([np.ones(n), np.arange(n) % 2, rng.normal(size=n)])
    family, mean = [("binomial", expit), ("poisson", np.exp)][seed % 2]
    lo = mean(X @ rng.normal(0, 0.7, 3) + rng.normal(size=n))
    hi = lo.copy()
    lo[:free], hi[:free] = 0, 1 if family == "binomial" else 3 * lo.mean()
    name = ["x1", "x2"][seed // 2 % 2]
    ours = imf.IntervalGLM(lo, hi, X, family=family).fit().average_effect(name).iloc[0]
    y, beta = np.tile(lo, (2**free, 1)), np.zeros((2**free, 3))
    y[:, :free] = np.array(list(itertools.product([0, 1], repeat=free))) * hi[:free]
    variance = (lambda m: m * (1 - m)) if family == "binomial" else (lambda m: m)
    for _ in range(40):
        fitted_ = mean(beta @ X.T)
        step = np.linalg.solve(X.T * variance(fitted_)[:, None] @ X, ((y - fitted_) @ X)[..., None])
        beta += step[..., 0] / np.maximum(1, np.linalg.norm(step, axis=1))
    if name == "x1":
        corners = (
            mean(beta @ (X * [1, 0, 1] + [0, 1, 0]).T) - mean(beta @ (X * [1, 0, 1]).T)
        ).mean(1)
    else:
        corners = variance(mean(beta @ X.T)).mean(axis=1) * beta[:, 2]
    short = np.array([ours.lower - corners.min(), corners.max() - ours.upper])
    return short / (ours.upper - ours.lower)


@pytest.mark.parametrize("count", [8, pytest.param(300, marks=pytest.mark.slow)])
def test_average_effects_reach_every_corner(count):
    short = np.array([brute_force_miss(seed) for seed in range(count)])
    assert short.max() < 1e-3 and np.median(abs(short)) < 1e-6 and short.min() > -0.1


@pytest.mark.parametrize("family, link", [("poisson", "log"), ("gamma", "inverse")])
def test_the_interval_of_a_prediction_is_that_of_its_contrast(family, link):
    options = {"family": family, "support": (1, 250), "cluster": "popul"}
    fit = fitted("interval(lo, hi) ~ educ", ANES, **options)
    rows = pd.DataFrame({"Intercept": 1, "educ": [1, 3, 3, 5]})
    expected = np.sort(fit.model.family.mean(fit.conf_int(0.9, contrast=rows).to_numpy()), axis=1)
    np.testing.assert_allclose(fit.predict(rows, level=0.9).iloc[:, 2:4], expected, rtol=1e-6)


def test_many_predictions_borrow_witnesses(income):
    many = income.predict()
    own = income.conf_int(contrast=ANES[["educ", "age"]].assign(Intercept=1)[::20])
    margins = own.to_numpy() - many.to_numpy()[::20, :2]
    np.testing.assert_allclose(
        many.to_numpy()[::20, 2:4] - many.to_numpy()[::20, :2], margins, 0.02
    )


def test_predictions_of_a_line_take_linear_work(monkeypatch):
    work, farthest, scores = [], polytopes.farthest, Solver.scores

    def counted(segments, directions):
        whole = len(segments) * len(directions) <= 60_000 or len(directions) <= 8
        work[-1] += len(segments) * (len(directions) if whole else 1)
        return farthest(segments, directions)

    def passes(self, found, k):
        work[-1] += len(self.lo)
        return scores(self, found, k)

    monkeypatch.setattr(polytopes, "farthest", counted)
    monkeypatch.setattr(Solver, "scores", passes)
    for n in 2500, 10_000:
        rng, work = np.random.default_rng(0), [*work, 0]
        X = np.column_stack([np.ones(n), rng.normal(size=n), rng.random(n) < 0.5])
        lo = np.floor(X[:, 1] + rng.normal(size=n))
        band = imf.IntervalGLM(lo, lo + 1, X).fit().predict()
        hat = X[:20] @ np.linalg.pinv(X)
        np.testing.assert_allclose(band.upper[:20], hat @ lo + hat.clip(0).sum(axis=1), atol=1e-10)
    assert 0 < work[1] < 5 * work[0]
