"""Absorbed effects and instruments, against dummies, statsmodels and brute force."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.sandbox.regression.gmm import IV2SLS

import imfuse as imf

from .test_surveys import CLUSTERED, fitted

SLOPES, LEFT = ["x", "g[T.b]", "g[T.c]"], "interval(lo, hi) ~ "


def panel(n=300, people=25, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 4)), columns=["z", "z2", "u", "o"])
    d = d.assign(id=rng.integers(people, size=n), year=rng.integers(6, size=n))
    d = d.assign(shop=rng.integers(4, size=n), g=rng.choice([*"abc"], n), w=rng.lognormal(size=n))
    d["x"] = d.z + d.z2 + d.u + d.id / people + rng.normal(size=n)
    d["y"] = d.x + d.u + np.sin(d.id) + d.year + rng.normal(size=n)
    return d.assign(lo=np.floor(d.y), hi=np.floor(d.y) + rng.integers(1, 3, n), k=d.index % 3)


RIDGE = 1e-5  # rounding error over the ridge, which a dummy for each cluster leans on
PANEL = panel()
HALVES = np.random.default_rng(0).choice([0.5, 1.5], (25, 12))[PANEL.id]


def same(one, other, tol=1e-7):
    np.testing.assert_allclose(one.iloc[:, :8], other.loc[one.index].iloc[:, :8], tol, tol)


@pytest.mark.filterwarnings("ignore:The interval of")
@pytest.mark.parametrize(
    "x, absorb", [("x", ["id"]), ("[x ~ z]", ["year", "id"]), ("x", ["shop", "id", "year"])]
)
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "id"},
        {"cluster": "id", "weights": "w", "freq_weights": "k", "offset": "o"},
        {"cluster": "id", "subpop": PANEL.z > -1},
        {"cluster": "shop"},
        {"replicates": HALVES, "replicate_scale": 1 / 3},
    ],
    ids=lambda options: "+".join(options),
)
def test_absorbing_is_entering_dummies(absorb, options, x):
    ours = fitted(f"{LEFT}{x} + g", PANEL, absorb=absorb, **options)
    dummies = " + ".join(f"C({name})" for name in absorb)
    assert list(ours.bounds.index) == SLOPES
    theirs = fitted(f"{LEFT}{x} + g + {dummies}", PANEL, **options)
    same(ours.bounds, theirs.bounds)
    same(ours.summary(), theirs.summary(), RIDGE)


def test_the_slope_beside_districts_is_the_reference():
    error = fitted("api00 ~ ell", CLUSTERED, absorb="dnum").summary().lower_se["ell"]
    assert error == pytest.approx(reference("surveys")["one_cluster"]["se"][2], rel=1e-6)


def test_every_question_has_the_answer_of_dummies():
    data = PANEL.assign(lo=PANEL.lo.mask(PANEL.z2 > 1), hi=PANEL.hi.mask(PANEL.z2 > 1))
    options = {"support": (-12, 20), "weights": "w"}
    ours = fitted(f"{LEFT}x + g", data, absorb=["id", "year"], **options)
    theirs = fitted(f"{LEFT}x + g + C(id) + C(year)", data, cluster="id", **options)
    for ask in [
        lambda fit: fit.assume(share=0).bounds.loc[SLOPES],
        lambda fit: fit.assume(share=0.3).conf_int(contrast={"x": 2, "g[T.b]": 1}),
        lambda fit: fit.width("x"),
        lambda fit: fit.witness("x", "upper"),
        lambda fit: fit.contrast({"x": 1, "g[T.c]": -1}),
        lambda fit: fit.average_effect("g").iloc[:, :8],
        lambda fit: fit.compare().loc[SLOPES],
        lambda fit: fit.certify().outer.loc[SLOPES],
    ]:
        np.testing.assert_allclose(ask(ours), ask(theirs), rtol=RIDGE, atol=1e-12)
    # Each root is found to a ten-thousandth of a step of the grid, which is at most 0.16.
    np.testing.assert_allclose(ours.breakdown("x"), theirs.breakdown("x"), atol=2 * 1.6e-5)
    assert ours.contains(ours.compare().midpoint) and not ours.contains(ours.bounds.upper)
    assert "id (25), year (6). Clustered on id." in repr(ours)
    assert ours.plot_region().has_data()
    same(pickle.loads(pickle.dumps(ours)).summary(), ours.summary())


def test_loosely_linked_and_separate_firms():
    rng, worker = np.random.default_rng(0), np.arange(1800) // 3
    firm = worker // 4 + (np.arange(1800) % 12 == 0) * (worker % 200 != 0) * -1
    X, lo = rng.normal(size=(1800, 2)) + firm[:, None], rng.normal(size=1800) + firm**2
    fit = imf.IntervalGLM(lo, lo + 1, X, absorb=np.c_[firm, worker]).fit()
    dummies = np.hstack([pd.get_dummies(worker, dtype=float), pd.get_dummies(firm, dtype=float)])
    a = np.linalg.pinv(X - dummies @ np.linalg.lstsq(dummies, X)[0])
    ends = a @ (lo + 0.5) + np.outer([-0.5, 0.5], abs(a).sum(axis=1))
    np.testing.assert_allclose(fit.bounds.T, ends, atol=1e-6)


@pytest.mark.parametrize("instruments", [["z"], ["z", "z2"]])
def test_two_stage_bounds_are_the_extremes_of_all_corners(instruments):
    d = panel(9).assign(one=1.0)
    fit = fitted(f"{LEFT}o + [x ~ {' + '.join(instruments)}]", d)
    X, Z = d[["one", "o", "x"]].to_numpy(), d[["one", "o", *instruments]].to_numpy()
    corners = itertools.product(*d[["lo", "hi"]].to_numpy())
    found = np.array([IV2SLS(np.array(y), X, Z).fit().params for y in corners])
    np.testing.assert_allclose(fit.bounds.T, [found.min(axis=0), found.max(axis=0)])
    assert IV2SLS(fit.witness("x", "upper"), X, Z).fit().params.iloc[2] == pytest.approx(
        fit.bounds.upper["x"]
    )


@pytest.mark.filterwarnings("ignore:The first-stage F")
@pytest.mark.parametrize("instruments", [["z"], ["z", "z2", "I(z * z2)"]])
def test_two_stage_errors_follow_the_derivative_in_each_weight(instruments):
    d, formula = panel(40), f"[x ~ {' + '.join(instruments)}]"
    fit = fitted(LEFT + formula, d)
    y, X = fit.witness("x", "upper").to_numpy(), np.c_[np.ones(40), d.x]
    Z = np.c_[np.ones(40), d.z, d.z2, d.z * d.z2][:, : 1 + len(instruments)]

    def slope(w):
        first = Z @ np.linalg.solve(Z.T * w @ Z, Z.T * w @ X)
        return np.linalg.solve(first.T * w @ X, first.T * w @ y)[1]

    pulls = [(slope(1 + step) - slope(1 - step)) / 2e-5 for step in 1e-5 * np.eye(40)]
    error = fit.summary(variance="taylor").upper_se["x"]
    assert error == pytest.approx(np.std(pulls, ddof=1) * np.sqrt(40), rel=1e-6)


def test_rows_that_cannot_move_a_coefficient_stay_at_their_midpoints():
    d = PANEL.assign(x=PANEL.x.where(PANEL.id > 5, 0.1))
    witness = fitted(f"{LEFT}x", d, absorb="id").witness("x", "lower")
    np.testing.assert_array_equal(witness == (d.lo + d.hi) / 2, d.id <= 5)


def test_independent_rows_of_a_two_period_panel():
    d = panel(2000).assign(id=np.arange(2000) // 2)
    clustered, rows = (
        fitted("u ~ z", d, absorb="id", cluster=cluster).summary().lower_se["z"]
        for cluster in (None, d.index)
    )
    assert rows == pytest.approx(clustered, rel=0.01)


def test_untidy_input_gives_the_same_fit():
    clean = fitted(f"{LEFT}[x ~ z + z2] + g", PANEL[2:], absorb=["id", "year"]).summary()
    outside = PANEL.z2  # noqa: F841
    d = PANEL.assign(id=("n°" + PANEL.id.astype(str)).astype("category").mask(PANEL.index == 0))
    d = d.assign(year=pd.to_datetime(d.year, unit="D"), z=d.z.mask(d.index == 1))
    d = d.rename(columns={"z": "z [a ~ b]", "year": "año"}).sample(frac=1, random_state=0)
    formula = f"{LEFT}[x~`z [a ~ b]`+outside]+g"
    model = imf.IntervalGLM.from_formula(formula, d, absorb=("año", "id"), nan_policy="omit")
    same(model.fit().summary(), clean)
    X = PANEL[["x"]].assign(const=1)
    arrays = imf.IntervalGLM(PANEL.lo, PANEL.hi, X, absorb=PANEL[["id", "year"]][::-1]).fit()
    same(arrays.summary(), fitted(f"{LEFT}x", PANEL, absorb=["id", "year"]).summary())


@pytest.mark.parametrize(
    "right, options, message",
    [
        ("[x + u ~ z]", {}, "'u' is not identified.*too few instruments"),
        ("z + [x ~ z]", {}, "too few instruments"),
        ("[x ~ 1]", {}, "too few instruments"),
        ("[x ~ I(2 * id)]", {"absorb": "id"}, "too few instruments"),
        ("x + [x ~ z]", {}, "only as x"),
        ("[x ~ nothing]", {}, "'nothing'"),
        ("[x ~ z", {}, "cannot be read"),
        ("[x ~ z]", {"family": "poisson"}, "linear model"),
        ("x", {"absorb": "id", "family": "poisson"}, r"linear model.*C\(name\)"),
        ("interval(x, x + 1)", {"absorb": "id"}, "exact covariates"),
        ("x + np.sqrt(id)", {"absorb": "id"}, r"'np.sqrt\(id\)' does not vary"),
        ("I(year - id)", {"absorb": ["id", "year"]}, "does not vary"),
        ("x + I(x + year)", {"absorb": ["id", "year"]}, "does not vary"),
        ("1", {"absorb": "id"}, "no coefficient"),
        ("x", {"absorb": ["id", "firm"]}, "'firm', not in"),
        ("x", {"absorb": PANEL.id.mask(PANEL.index == 7)}, "missing, but row 7"),
        ("x", {"absorb": 3}, "label for each row"),
        ("x", {"absorb": np.ones((300, 11))}, "limit of 10"),
    ],
)
def test_refusals(right, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(f"abs(y) ~ {right}", PANEL, **options)


def test_absorbed_effects_give_no_predictions():
    fit = fitted("y ~ x", PANEL, absorb="id")
    for ask in fit.predict, fit.average_prediction:
        with pytest.raises(ValueError, match="not estimated"):
            ask()


def test_an_instrumented_model_predicts_without_its_instruments():
    fit = fitted(f"{LEFT}[x ~ z + z2]", PANEL)
    expected = fit.conf_int(contrast={"Intercept": 1, "x": 2})
    np.testing.assert_allclose(fit.predict({"x": 2}).iloc[:, 2:4], expected)


def test_instruments_get_both_tails():
    for term, equal in {"x": False, "[x ~ z]": True}.items():
        fit = fitted(LEFT + term, PANEL)
        assert fit.conf_int().equals(fit.conf_int(covers="set")) == equal


def first_stage(d, instruments):
    """The first stage's effective F: that of a regression on its own fit, over their number."""
    Z = np.c_[np.ones(len(d)), d[instruments]]
    blend = Z @ np.linalg.lstsq(Z, d.x)[0]
    found = OLS(d.x.to_numpy(), np.c_[np.ones(len(d)), blend]).fit(cov_type="HC0")
    return found.tvalues[1] ** 2 * (1 - 1 / len(d)) / len(instruments)


@pytest.mark.parametrize("instruments", [["z"], ["z", "o"]])
def test_intervals_widen_as_instruments_weaken(instruments):
    table = fitted(f"{LEFT}[x ~ {' + '.join(instruments)}]", PANEL).summary(variance="taylor")
    found, F = table.loc["x"], first_stage(PANEL, instruments)
    t = stats.t.ppf(0.975, found.upper_df)
    assert (found.conf_upper - found.upper) / found.upper_se == pytest.approx(t / (1 - t**2 / F))


def test_a_useless_instrument_gives_an_infinite_interval():
    fit = fitted(f"{LEFT}[x ~ o]", PANEL)
    with pytest.warns(UserWarning, match="instruments are weak"):
        found = fit.summary().loc["x"]
    assert first_stage(PANEL, ["o"]) < 3 and np.isfinite(found.upper_se)
    assert (found.conf_lower, found.conf_upper) == (-np.inf, np.inf)


def test_a_contour_is_widened_as_its_interval_is():
    fit = fitted(f"{LEFT}[x ~ z]", PANEL[:90])
    np.testing.assert_allclose(fit.contour("x")(fit.conf_int().loc["x"].to_numpy()), 0.05)
    with pytest.warns(UserWarning, match="instruments are weak"):
        useless = fitted(f"{LEFT}[x ~ o]", PANEL)
        useless.conf_int()
    region = imf.fuse([useless.contour("x"), fit.contour("x")]).region(0.95)
    assert np.isfinite([region.lower, region.upper]).all() and region.lower < 1 < region.upper


def test_sizes_past_the_limits_are_refused():
    ones = np.ones(40)
    fit = imf.IntervalGLM(ones, ones + 1, ones, replicates=np.ones((40, 6000)), replicate_scale=1)
    with pytest.raises(ValueError, match="Replicates times.*over the limit"):
        fit.fit().conf_int()
