"""Data as people hold it gives the answer of clean data, or an error that names the cause."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import imfuse as imf

pytestmark = pytest.mark.filterwarnings("error")
FORMULA = "interval(lo, hi) ~ x + g"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.integers(0, 9, 60), "g": rng.choice(list("abc"), 60)})
    lo = rng.poisson(np.exp(1.5 + 0.1 * table.x)) // 2 * 2 + 1.0
    table = table.assign(lo=lo, hi=lo + rng.choice([0, 2, 4], 60), w=rng.integers(1, 5, 60))
    table.loc[3, ["lo", "hi"]] = np.nan
    table.loc[5, "hi"] = np.nan
    return table.assign(t=rng.integers(1, 4, 60), psu=np.arange(60) % 10).rename("r{}".format)


def model(data, formula=FORMULA, **options):
    options = {"family": "poisson", "support": (0, 30), **options}
    return imf.IntervalGLM.from_formula(formula, data, **options)


@pytest.fixture(scope="module")
def fit(data):
    return model(data, weights="w", exposure="t", cluster="psu").fit()


def numbers(fit):
    return fit.summary().select_dtypes(float).to_numpy()


MESSES = {
    "shuffled": lambda d: d.sample(frac=1, random_state=1),
    "repeated labels": lambda d: d.set_axis(np.arange(len(d)) % 7),
    "two-level labels": lambda d: d.set_index([d.g, d.index]).rename_axis([None, None]),
    "nullable": lambda d: d.convert_dtypes(),
    "objects": lambda d: d.astype(object),
    "narrow": lambda d: d.astype({"x": "int8", "lo": "float32", "hi": "float32", "w": "uint8"}),
    "text": lambda d: d.astype(dict.fromkeys(["lo", "hi", "w", "t", "psu"], "string")),
    "categorical": lambda d: d.astype(dict.fromkeys(["lo", "hi", "w", "t", "psu"], "category")),
    "unused level": lambda d: d.assign(g=pd.Categorical(d.g, list("zabcy"))),
    "infinite ends": lambda d: d.fillna({"lo": -np.inf, "hi": np.inf}),
    "other columns": lambda d: pd.concat([d, pd.DataFrame(np.nan, d.index, [0, "u", "u"])], axis=1),
    "dict": lambda d: d.to_dict("list"),
}


@pytest.mark.parametrize("mess", MESSES)
def test_untidy_tables(data, fit, mess):
    other = model(MESSES[mess](data), weights="w", exposure="t", cluster="psu").fit()
    np.testing.assert_allclose(numbers(other), numbers(fit), rtol=1e-6)


def test_series_are_matched_by_label_and_inputs_are_left_alone(data, fit):
    before, turned = data.copy(), data[::-1]
    other = model(data, weights=turned.w, exposure=turned.t, cluster=turned.psu).fit()
    np.testing.assert_allclose(numbers(other), numbers(fit), rtol=1e-9)
    X = pd.get_dummies(data[["x", "g"]], drop_first=True).assign(one=1).iloc[::-1, [3, 0, 1, 2]]
    options = {"weights": data.w, "exposure": turned.t, "cluster": data.psu, "support": (0, 30)}
    arrays = imf.IntervalGLM(data.lo, turned.hi, X, family="poisson", **options).fit()
    np.testing.assert_allclose(numbers(arrays), numbers(fit), rtol=1e-9)
    pd.testing.assert_index_equal(arrays.witness("x", "upper").index, data.index)
    rates = arrays.predict(X.iloc[:3, ::-1], exposure=1)
    pd.testing.assert_frame_equal(rates, fit.predict(turned[:3], exposure=1))
    pd.testing.assert_frame_equal(data, before)


def test_later_changes_to_the_input_do_not_reach_the_fit():
    lo, hi, X, w = np.array([1.0, 2, 4]), np.array([2.0, 4, 5]), np.ones((3, 1)), np.ones(3)
    stated = imf.IntervalGLM(lo, hi, X, weights=w)
    expected = stated.fit().summary()
    lo[0], hi[1], X[2], w[0] = -9, 90, 7, 50
    pd.testing.assert_frame_equal(stated.fit().summary(), expected)
    fit = stated.fit()
    table = fit.bounds
    table.iloc[0, 0] = 99
    assert fit.bounds.iloc[0, 0] == expected.iloc[0, 0]
    with pytest.raises(AttributeError, match="immutable"):
        fit.model = None
    with pytest.raises(AttributeError):
        stated.support = (0, 1)


def test_odd_names_stay_text(data):
    names = {"x": "<b>âge</b> $1-$2", "lo": "de (€)", "hi": "à.b"}
    odd = data.rename(columns=names).replace({"g": {"a": "_a", "b": "$\\frac$", "c": "<script>"}})
    fit = model(
        odd, "np.log(interval(`de (€)`, `à.b`)) ~ `<b>âge</b> $1-$2` + g", support=(1, 30)
    ).fit()
    clean = model(data, "np.log(interval(lo, hi)) ~ x + g", support=(1, 30)).fit()
    np.testing.assert_allclose(fit.bounds.loc[names["x"]], clean.bounds.loc["x"])
    assert "<b>" not in fit._repr_html_() and "<script>" not in fit._repr_html_()
    for ax in (fit.plot(), fit.plot_region(names["x"], 2)):
        ax.figure.canvas.draw()
    assert ax.get_xlabel() == r"<b>âge</b> \$1-\$2"
    assert fit.explore().picture.value


def test_columns_may_share_a_name_with_a_function(data):
    expected = model(data, "np.log(lo) ~ x + C(g)", support=(1, 30)).fit().bounds
    found = model(
        data.assign(interval=data.lo, C=1), "np.log(interval) ~ x + C(g)", support=(1, 30)
    )
    pd.testing.assert_frame_equal(found.fit().bounds, expected)


def test_every_way_to_write_an_outcome(data):
    data = data.dropna()
    expected = model(data, "interval(np.log(lo), np.log(hi)) ~ x", support=None).fit().bounds
    column = pd.Series(pd.arrays.IntervalArray.from_arrays(data.lo, data.hi), data.index)
    for held in (column, column.astype(object), column.astype("category")):
        for left in ("np.log(y)", "np.log(interval(y))"):
            found = model(data.assign(y=held), f"{left} ~ x").fit().bounds
            pd.testing.assert_frame_equal(found, expected)
    falling = model(data, "I(-np.log(interval(lo, hi))) ~ x", family="gaussian").fit().bounds
    rising = model(data, "np.log(interval(lo=lo, hi=hi)) ~ x", family="gaussian").fit().bounds
    np.testing.assert_allclose(falling, -rising.iloc[:, ::-1])
    rate = model(data, "I(interval(lo, hi) / t) ~ x", weights="t").fit().bounds
    np.testing.assert_allclose(rate, model(data, "interval(lo, hi) ~ x", exposure="t").fit().bounds)


def test_missing_answers_are_kept(data):
    answers = data.assign(yes=(data.lo > 7).astype("boolean").mask(data.lo.isna() | (data.w == 4)))
    answers["word"] = answers.yes.map({True: "yes", False: "no"}).astype(object)
    options = {"family": "binomial", "support": None}
    fit = model(answers, "yes ~ 1", **options).fit()
    shares = np.array([answers.yes.fillna(end).mean() for end in (False, True)])
    np.testing.assert_allclose(fit.bounds.iloc[0], np.log(shares / (1 - shares)))
    assert fit.counts.to_dict() == {
        "exact": answers.yes.count(),
        "bracketed": 0,
        "open": 0,
        "missing": answers.yes.isna().sum(),
    }
    worded = model(answers, "I(word == 'yes') ~ 1", **options).fit()
    pd.testing.assert_frame_equal(worded.bounds, fit.bounds)
    with pytest.raises(ValueError, match="word must hold numbers.*word == '"):
        model(answers, "word ~ 1", **options)


def test_omit_drops_only_rows_that_lack_a_covariate(data):
    holes = data.assign(x=data.x.mask(data.index.isin(["r0", "r9"])))
    options = {"weights": data.w.to_numpy(), "cluster": "psu"}
    fit = model(holes, nan_policy="omit", **options).fit()
    expected = model(data.drop(["r0", "r9"]), weights="w", cluster="psu").fit()
    pd.testing.assert_frame_equal(fit.summary(), expected.summary())
    assert "2 more lack a covariate" in repr(fit) and fit.counts["missing"] == 1
    arrays = imf.IntervalGLM(
        [1, 2, 3], [2, 2, 5], [1, None, 1], weights=[1, 9, 3], nan_policy="omit"
    )
    np.testing.assert_allclose(arrays.fit().bounds, [[2.5, 4.25]])


def test_compare_and_sensitivity(data):
    fit = model(data).fit()
    lo, hi = data.lo.fillna(0), data.hi.fillna(30)
    filled, table = data.assign(y=(lo + hi) / 2), fit.compare()
    for name, rows in [
        ("midpoint", lo >= 0),
        ("complete_case", lo == hi),
        ("respondents", data.lo > 0),
    ]:
        peer = sm.GLM.from_formula("y ~ x + g", filled[rows], family=sm.families.Poisson()).fit()
        np.testing.assert_allclose(table[name], peer.params[table.index], atol=1e-8)
    moved = fit.sensitivity(lower=[0, 1], upper=[30, 60], level=None)
    pd.testing.assert_frame_equal(
        moved.loc[1, 60], model(data, support=(1, 60)).fit().bounds, check_names=False
    )
    assert fit.sensitivity(upper=40).index.names == ["cap", "coefficient"]


def test_predictions_hold_every_completion(data, fit):
    rng, band = np.random.default_rng(2), fit.predict()
    pd.testing.assert_frame_equal(fit.predict(data), band)
    for _ in range(5):
        filled = data.assign(y=rng.uniform(data.lo.fillna(0), data.hi.fillna(30)))
        options = {"family": sm.families.Poisson(), "var_weights": data.w, "exposure": data.t}
        mean = sm.GLM.from_formula("y ~ x + g", filled, **options).fit().fittedvalues
        assert mean.between(band.lower, band.upper).all()
    assert fit.predict(data[:0]).shape == (0, 6)
    np.testing.assert_array_equal(fit.contrast({"x": 0}), [0, 0])


def test_fits_pickle(data, fit):
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).predict(data), fit.predict(data))
    pickle.dumps(fit.contour("x"))
    scale, half = 10, lambda v: v / 2  # noqa: F841
    own = imf.IntervalGLM.from_formula(
        "half(interval(lo, hi)) ~ I(x / scale)", data, support=(0, 30)
    )
    copied = cloudpickle.loads(cloudpickle.dumps(own.fit()))
    pd.testing.assert_frame_equal(copied.sensitivity(upper=50), own.fit().sensitivity(upper=50))


def test_smallest_inputs():
    one = imf.IntervalGLM([2], [8], [[1]], family="poisson").fit()
    np.testing.assert_allclose(one.certify().outer, np.log([[2, 8]]), atol=1e-5)
    with pytest.warns(UserWarning, match="rests on row 0"):
        assert one.conf_int().iloc[0].tolist() == [-np.inf, np.inf]
        assert "Bounds" in repr(one) and one.plot() and one.explore().picture.value
    same = imf.IntervalGLM([0, 0, 0], [0, 0, 0], [[1, 0], [1, 1], [1, 2]]).fit()
    np.testing.assert_array_equal(same.summary().iloc[:, :6], 0)
    assert same.contains([0, 0]) and not same.contains([0, 1e-9]) and same.plot_region()
    origin = imf.IntervalGLM([0, 1, 1], [9, 2, 4], [0, 1, 2]).fit()
    np.testing.assert_allclose(origin.bounds, [[3 / 5, 10 / 5]])


def test_a_function_in_the_formula_fails_in_its_own_words(data):
    def broken(values):
        raise ZeroDivisionError("no good")

    def short(values):
        return values[:3]

    for formula, message in [
        ("lo ~ broken(x)", "no good"),
        ("broken(interval(lo, hi)) ~ x", "no good"),
        ("short(interval(lo, hi)) ~ x", "least and greatest"),
        ("lo ~ short(x)", "3 values for 60 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            imf.IntervalGLM.from_formula(formula, data, support=(0, 30))


def test_an_interrupt_leaves_the_fit_usable(fit, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    before = fit.summary()
    monkeypatch.setattr("imfuse.interval.glm.certificate.Relaxation.split", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.certify()
    pd.testing.assert_frame_equal(fit.summary(), before)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda d: model(d.assign(lo=d.hi + (d.index == "r7"))), "above hi.*'r7'"),
        (lambda d: model(d, support=None), "'r3'.*'r5'.*support="),
        (lambda d: model(d, "np.log(interval(lo, hi)) ~ x", family="gaussian"), "'r3'.*support="),
        (lambda d: model(d, "np.log(interval(lo - 9, hi)) ~ x", support=(-50, 50)), "support="),
        (lambda d: model(d, support=(0, 3)), "within support"),
        (lambda d: model(d, support=(30, 0)), "support must be"),
        (lambda d: model(d, support=30), "support must be"),
        (lambda d: model(d, family="binomial"), r"binomial.*within \(0, 1\)"),
        (lambda d: model(d, family="posson"), "'poisson'"),
        (lambda d: model(d, family="gaussian", link="log"), "several roots"),
        (
            lambda d: model(d, family=sm.families.Binomial(sm.families.links.Cauchy())),
            "several roots",
        ),
        (lambda d: model(d, family="gaussian", exposure="t"), "log link"),
        (lambda d: model(d, exposure=d.t - 1), "exposure must be positive"),
        (lambda d: model(d, weights=-d.w), "weights must be.*'r0'"),
        (lambda d: model(d, weights=d.lo), "weights must be.*'r3'"),
        (lambda d: model(d, weights=0 * d.w), "weight zero"),
        (lambda d: model(d, weights="weight"), "weights='weight'"),
        (lambda d: model(d, weights=[1, 2]), "same length"),
        (lambda d: model(d, weights=d.w.reset_index(drop=True)), "do not match"),
        (lambda d: model(d, freq_weights=d.w / 3), "must be counts"),
        (lambda d: model(d, cluster=d.lo), "cluster must not be missing.*'r3'"),
        (lambda d: model(d, cluster=[1] * 60), "two clusters"),
        (lambda d: model(d, cluster="psu", strata="psu"), "each stratum"),
        (lambda d: model(d, nan_policy="drop"), "'omit'"),
        (lambda d: model(d.assign(g=d.g.mask(d.index == "r8"))), "'r8'.*nan_policy"),
        (lambda d: model(d.assign(x=d.x.astype(str))), "'x' holds numbers as text"),
        (lambda d: model(d.assign(x=pd.Timestamp("2020"))), "number"),
        (lambda d: model(d.assign(x=2)).fit(), "'x' is a combination of 'Intercept'"),
        (lambda d: model(d.assign(x=0)).fit(), "'x' is zero"),
        (lambda d: model(d[:2]).fit(), "fewer distinct rows"),
        (lambda d: model(d[:0]), "no usable rows"),
        (lambda d: model("survey.csv"), "DataFrame"),
        (lambda d: model(d, "interval(lo, hi) ~ z"), "'z'"),
        (lambda d: model(d, "interval(low, hi) ~ x"), "'low'"),
        (lambda d: model(d, "y ~ x"), "'y'"),
        (lambda d: model(d, "~ x"), "must look like"),
        (lambda d: model(d, "interval(lo, hi) ~ 0"), "0 coefficients"),
        (lambda d: model(d, "center(interval(lo, hi)) ~ x"), "other rows"),
        (lambda d: model(d, "I(lo - lo.mean()) ~ x", family="gaussian"), "mean.*yourself"),
        (lambda d: model(d, "x ~ interval(lo, hi)"), "'r3'"),
        (lambda d: model(d.fillna(np.inf), "x ~ interval(t, hi)"), "finite ends|above hi"),
        (lambda d: model(d, "x ~ interval(t, t + 1):interval(w, w + 1)"), "monotone form"),
        (lambda d: model(d, "x ~ center(interval(t, t + 1))"), "other rows"),
        (lambda d: imf.IntervalGLM([], [], np.empty((0, 2))), "rows and columns"),
        (lambda d: imf.IntervalGLM([1, 2], [2, 3], [[1], [np.nan]]), "row 1 has x0=nan"),
        (lambda d: imf.IntervalGLM([1, 2], [2, 3], [[1, 2], [1]]), "rectangular"),
        (lambda d: imf.IntervalGLM([1, 2, 3], [2, 3], [1, 1]), "lo has 3, hi has 2"),
        (lambda d: imf.IntervalGLM([np.inf], [np.inf], [1], support=(0, 1)), "finite number"),
        (lambda d: imf.IntervalGLM(0, 1, np.broadcast_to(1.0, (10**8, 5))), "over the limit"),
        (lambda d: imf.IntervalGLM(0, 1, np.broadcast_to(1.0, (5000, 2000))), "over the limit"),
        (
            lambda d: model({"y": np.ones(10**5), "id": np.arange(10**5)}, "y ~ C(id)"),
            "over the limit",
        ),
        (lambda d: imf.Zonotope([[1, 1]], [0], [np.inf]), "must be finite"),
        (lambda d: imf.Zonotope(np.eye(3), 0, 1).vertices(), "two columns"),
    ],
)
def test_bad_models(data, build, message):
    with pytest.raises(ValueError, match=message):
        build(data)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda f: f.witness("z", "upper"), "no coefficient 'z'.*'x'"),
        (lambda f: f.witness("x", "top"), "'lower', 'upper'"),
        (lambda f: f.contrast({"x": 1, "z": 2}), "no coefficient 'z'"),
        (lambda f: f.contrast([1, 2]), "4 entries"),
        (lambda f: f.contrast({"x": np.nan}), "finite"),
        (lambda f: f.contains([1, 2]), "4 entries"),
        (lambda f: f.contains(np.zeros((2, 4))), "one vector"),
        (lambda f: f.contains({"x": 1}), "lacks 'Intercept'"),
        (lambda f: f.conf_int(95), "0.95"),
        (lambda f: f.conf_int(covers="all"), "'parameter', 'set'"),
        (lambda f: f.certify(time_limit=-1), "time_limit"),
        (lambda f: f.sensitivity(), "upper="),
        (lambda f: f.sensitivity(upper=[3]), "within support"),
        (lambda f: f.predict({"x": 1, "g": "a"}), "exposure="),
        (lambda f: f.predict({"x": 1, "g": "d", "t": 1}), "'d'"),
        (lambda f: f.predict({"x": np.nan, "g": "a", "t": 1}), "missing"),
        (lambda f: f.predict({"g": "a", "t": 1}), "'x'"),
        (lambda f: f.plot_region("x", "x"), "two different"),
    ],
)
def test_bad_questions(fit, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(fit)


def test_explorer_redraws(fit):
    widget, seen = fit.explore(), set()
    for name, value in [
        ("x", "x"),
        ("y", "Intercept"),
        ("cap", widget.controls["cap"].options[0][1]),
    ]:
        widget.controls[name].value = value
        seen.add(bytes(widget.picture.value))
    assert len(seen) == 3


def test_interval_covariates_in_formulas():
    data = pd.DataFrame({"a": [1.0, 0], "b": [1.0, 4], "y": [1.0, 2]})
    fit = imf.IntervalGLM.from_formula("y ~ 0 + interval(a, b)", data).fit()
    np.testing.assert_allclose(fit.bounds, [[9 / 17, (1 + np.sqrt(5)) / 2]], rtol=1e-6)
    np.testing.assert_allclose(fit.predict({"a": 2, "b": 2}).iloc[:, :2], 2 * fit.bounds, rtol=1e-6)
    assert fit.compare().iloc[0, 2:].to_dict() == pytest.approx({"midpoint": 1, "complete_case": 1})
    with pytest.raises(ValueError, match="same value"):
        fit.predict(data)
    points = imf.IntervalGLM.from_formula("interval(y, y + 1) ~ interval(b, b)", data).fit()
    plain = imf.IntervalGLM.from_formula("interval(y, y + 1) ~ b", data).fit()
    np.testing.assert_allclose(points.certify().outer, plain.bounds)
