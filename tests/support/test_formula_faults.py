"""A formula means what statsmodels takes it to mean, however the table is held, or is refused."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import imfuse as imf


def fitted(formula, data, **options):
    return imf.IntervalGLM.from_formula(formula, data, **options).fit()


def estimates(formula, data, **options):
    return fitted(formula, data, **options).bounds["lower"]


def predictions(fit, rows=None):
    return fit.predict(rows)["lower"].to_numpy()


def people(seed=0, n=80):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(1, 3, n),
            "age": rng.integers(18, 90, n),
            "code": rng.permutation(np.arange(n) % 3 + 1),
            "g": rng.permutation(np.array(["b", "é", "a"])[np.arange(n) % 3]),
            "flag": rng.permutation(np.arange(n) % 2 == 0),
            "my x": rng.normal(size=n),
        }
    )


HOLDERS = {
    "plain": lambda d: d,
    "shuffled labels": lambda d: d.set_axis(np.arange(len(d))[::-1] % 7),
    "int8": lambda d: d.astype({"age": "int8", "code": "uint8"}),
    "nullable": lambda d: d.convert_dtypes().astype({"age": "Int8"}),
    "objects": lambda d: d.astype(object),
    "categorical": lambda d: d.astype({"g": "category"}),
    "arrow-backed": lambda d: d.astype({"age": "int8"}).convert_dtypes(dtype_backend="pyarrow"),
    "arrow": lambda d: pa.Table.from_pandas(d.astype({"age": "int16"})),
    "polars": lambda d: pl.from_pandas(d).cast({"age": pl.UInt8, "g": pl.Categorical})[:, ::-1],
}
NUMBERS = ["x", "np.log(x)", "I(age**2)", "center(age)", "Q('my x')", "I(age * code)"]
NUMBERS += ["bs(x, df=4)", "standardize(Q('my x'))", "I(-age)"]
FACTORS = ["g", "C(g, Helmert)", "C(code)", "C(code, Sum)", "flag", "I(~flag)", "C(age >= 55)"]
FACTORS += ["I(age > 50)", "I(flag & (x > 2))", "C(g, Treatment('é'))"]


@pytest.mark.parametrize("seed", range(90))
def test_random_formulas_give_the_fits_and_predictions_of_statsmodels(seed):
    rng, data = np.random.default_rng(seed), people(seed, 150)
    for _ in range(20):
        a, b = rng.choice(NUMBERS, 2, replace=False)
        f, h = rng.choice(FACTORS, 2, replace=False)
        forms = [f"{a} + {f}", f"{f}:{a}", f"{f} * {a} + {b}", f"0 + {f} + {a}", f"{f} * {h}"]
        formula = "y ~ " + rng.choice([*forms, f"{a}:{b} + {f}", f"{f}:{h}", f"{a} + {f}:{a}"])
        peer = smf.ols(formula, data)
        if np.linalg.matrix_rank(peer.exog) == peer.exog.shape[1]:
            break
    hold, other = (list(HOLDERS.values())[k % len(HOLDERS)] for k in (seed, seed // 9))
    fit, new = fitted(formula, hold(data)), data.iloc[[5, 3, 3]].assign(age=[30, 88, 61])
    np.testing.assert_allclose(predictions(fit), peer.fit().fittedvalues, atol=1e-7)
    np.testing.assert_allclose(predictions(fit, other(new)), peer.fit().predict(new), atol=1e-7)


def test_outside_columns_are_matched_by_label():
    data = pd.DataFrame({"x": [0.0, 0, 1, 1], "answer": ["1-5", "1-5", "11-15", "11-15"]})
    br = pd.DataFrame({"lo": [1, 1, 11, 11], "hi": [5, 5, 15, 15]})  # noqa: F841
    for rows in [data, data.sort_values("x", ascending=False), data.iloc[[2, 0]]]:
        fit = imf.IntervalGLM.from_formula("interval(br.lo, br.hi) ~ x", rows).fit()
        np.testing.assert_allclose(fit.bounds.loc["x"], [6, 14])


@pytest.mark.parametrize(
    ("term", "same"),
    [
        ("s", "age"),
        ("I(s**2)", "I(age**2)"),
        ("I(x * whole.age)", "I(x * age)"),
        ("C(whole['g'])", "g"),
        ("np.where(flag, s, 0)", "I(flag * age)"),
        ("center(s.clip(30))", "center(age.clip(30))"),
        ("I(x * s.mean())", "I(x * 1000)"),
        ("code.map(scores)", "I(code**2)"),
    ],
)
def test_outside_values_follow_sorting_subsetting_and_omission(term, same):
    whole = people()
    s, scores = whole.age.astype("int8").sort_values(), pd.Series(np.arange(100) ** 2)  # noqa: F841
    data = whole.sample(frac=0.8, random_state=1)
    data = data.assign(x=data.x.mask(data.age > 80))
    same = same.replace("1000", str(s.mean()))
    found = imf.IntervalGLM.from_formula(f"y ~ np.log(x) + {term}", data, nan_policy="omit").fit()
    expected = smf.ols(f"y ~ np.log(x) + {same}", data.dropna()).fit()
    np.testing.assert_allclose(found.bounds["lower"].sort_values(), expected.params.sort_values())


def test_outside_values_that_cannot_be_matched_or_extended_are_refused():
    data = people()
    s, z = data.x.set_axis(data.index + 1), data.x.to_numpy()  # noqa: F841
    with pytest.raises(ValueError, match="labels of s do not match"):
        imf.IntervalGLM.from_formula("y ~ s", data)
    fit = imf.IntervalGLM.from_formula("y ~ z", data).fit()
    with pytest.raises(ValueError, match="needs a column for 'z'"):
        fit.predict(data[::-1])
    np.testing.assert_allclose(predictions(fit, {"z": z[:2]}), predictions(fit)[:2])
    with pytest.raises(ValueError, match="other rows"):
        imf.IntervalGLM.from_formula("y ~ I(z - z.mean())", data).fit().predict({"z": 1})


def test_small_integers_do_not_wrap_beside_a_factor_of_them():
    data = pd.DataFrame({"age": np.arange(18, 90, dtype="int8")})
    data["y"] = data.age.astype(float) ** 2 / 100
    assert estimates("y ~ I(age**2) + C(age >= 65)", data)["I(age ** 2)"] == pytest.approx(0.01)


def test_booleans_are_factors_that_keep_their_names_and_add_up():
    data = people()
    assert list(estimates("y ~ flag:x", data).index[1:]) == ["flag[False]:x", "flag[True]:x"]
    assert list(estimates("y ~ flag * x", data).index[1:]) == ["flag", "x", "flag:x"]
    assert "C(age // 30)[T.1]" in estimates("y ~ C(age // 30)", data)
    count = data.assign(count=1 * data.flag + 1 * (data.x > 2))
    found = estimates("y ~ I(flag + (x > 2))", data)
    np.testing.assert_allclose(found, smf.ols("y ~ count", count).fit().params)


AGES = pd.DataFrame({"age": [20, 40, 60, 80], "y": [2.0, 4, 6, 8]})


@pytest.mark.parametrize(
    "term",
    [
        "I(age - age.mean())",
        "I(age / np.std(age))",
        "age.rank()",
        "age.cumsum()",
        "I(age > np.median(age))",
        "pd.qcut(age, 2)",
        "I(age - age.min())",
        "poly(age - age.mean(), 2)",
        "I(age.diff().fillna(0))",
    ],
)
@pytest.mark.filterwarnings("ignore:The interval of 0 is infinite")
def test_a_term_that_looks_at_other_rows_is_not_recomputed_for_new_ones(term):
    fit = fitted(f"y ~ {term}", AGES)
    with pytest.raises(ValueError, match="other rows"):
        fit.predict({"age": [70, 80]})
    np.testing.assert_allclose(predictions(fit, AGES), predictions(fit))


def decades(age):
    return age / 10


@pytest.mark.parametrize("term", ["center(age)", "decades(age)", "age.clip(0, 99)", "poly(age, 2)"])
def test_a_term_that_remembers_or_looks_at_one_row_predicts(term):
    np.testing.assert_allclose(predictions(fitted(f"y ~ {term}", AGES), {"age": 80}), 8)


def test_codes_and_order_of_categories_are_those_of_the_fitted_data():
    levels = ["none", "school", "unused", "college"]
    school = pd.Categorical(["none", "school", "college"] * 2, levels, ordered=True)
    data = pd.DataFrame({"school": school, "y": school.codes * 2.0})
    fit = fitted("y ~ I(school.cat.codes)", data)
    np.testing.assert_allclose(fit.bounds["lower"], [0, 2], atol=1e-9)
    np.testing.assert_allclose(predictions(fit, {"school": "college"}), 6)
    fit = fitted("y ~ I(school >= 'school')", data)
    np.testing.assert_allclose(predictions(fit, {"school": ["college", "none"]}), [4, 0], atol=1e-9)
    with pytest.raises(ValueError, match="without the categories 'College'"):
        fit.predict({"school": "College"})


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("term", ["g.map({})", "I(2 * g.map({}) / 2)"])
def test_scores_given_to_categories_have_one_slope(holder, term):
    data, scores = people(), {"a": 1, "b": 2, "é": 5}
    expected = smf.ols("y ~ score", data.assign(score=data.g.map(scores))).fit().params
    found = estimates(f"y ~ {term.format(scores)}", HOLDERS[holder](data))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    "form",
    [
        "{},5",
        "{}%",
        "{} %",
        "${},000",
        "{} kg",
        "-{}.0",
        "1 {}0",
        "{}e3",
        "€ {}",
        "2020-01-{}",
        "1/{}/2020",
    ],
)
def test_numbers_and_dates_held_as_text_are_refused_unless_marked(form):
    data = people().assign(z=lambda d: [form.format(10 + k) for k in d.code])
    for hold in HOLDERS.values():
        with pytest.raises(ValueError, match=r"C\(z\)"):
            fitted("y ~ z", hold(data))
    assert (
        len(estimates("y ~ C(z)", data))
        == len(estimates("y ~ z", data.astype({"z": "category"})))
        == 3
    )


def test_one_label_among_ages_does_not_make_them_categories():
    data = people()
    for ages in [data.age.astype(str), data.age.astype(object)]:
        with pytest.raises(ValueError, match="numbers as text"):
            fitted("y ~ age", data.assign(age=ages.mask(data.age > 85, "89 or older")))


def test_decimals_are_numbers():
    data = people().round(2)
    exact = data.assign(x=[Decimal(str(x)) for x in data.x])
    for held in [
        exact,
        pl.from_pandas(exact),
        exact.astype({"x": pd.ArrowDtype(pa.decimal128(5, 2))}),
    ]:
        np.testing.assert_allclose(estimates("y ~ x", held), estimates("y ~ x", data))


@pytest.mark.parametrize("term", ["id.astype(str)", "C(id // 2)", "pd.Categorical(id)", "C(id):x"])
def test_a_column_for_each_identifier_is_refused_before_it_is_built(term):
    data = pd.DataFrame({"id": np.arange(40_000), "y": 1.0, "x": 2.0})
    with pytest.raises(ValueError, match="over the limit"):
        fitted(f"y ~ {term}", data)


@pytest.mark.parametrize(
    "term",
    [
        "pd.cut(age, [30, 60, 90])",
        "C(pd.cut(age, [30, 60, 90]))",
        "g.map({'a': 'one', 'b': 'two'})",
    ],
)
def test_a_row_that_falls_in_no_category_is_not_the_baseline(term):
    with pytest.raises(ValueError, match="must not be missing, but row"):
        fitted(f"y ~ {term}", people())


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ x + offset(np.log(age))", "offset="),
        ("y ~ factor(code)", r"C\(x\)"),
        ("y ~ as.factor(code)", r"C\(\)"),
        ("cbind(code, age) ~ x", "trials="),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ x + np.log(x)**2", r"I\(x\*\*2\)"),
        ("y ~ sqrt(x)", "np.sqrt"),
        ("y ~ when", "dt.days"),
        ("y ~ day", "dt.days"),
        ("y ~ I(when - when.min())", "dt.days"),
    ],
)
def test_other_spellings_are_told_the_one_here(formula, advice):
    data = people().assign(when=pd.date_range("2020-01-01", periods=80))
    data["day"] = [datetime.date(2020, 1, 1 + k) for k in data.code]
    with pytest.raises(ValueError, match=advice):
        fitted(formula, data)


def test_crossing_a_sum_and_counting_days_still_work():
    data = people().assign(when=pd.date_range("2020-01-01", periods=80), t=range(80))
    assert len(estimates("y ~ (x + age)**2", data)) == 4
    found = estimates("y ~ I((when - when.min()).dt.days)", data)
    np.testing.assert_allclose(found, estimates("y ~ t", data))


def test_other_frames_are_matched_by_their_column_names():
    data = people()[["y", "x", "age"]].assign(one=1.0)
    X = data[["one", "x", "age"]]
    fit = imf.IntervalGLM(data.y, data.y, pl.from_pandas(X)).fit()
    assert list(fit.bounds.index) == list(X)
    for rows in [pl.from_pandas(X.iloc[:3, ::-1]), pa.Table.from_pandas(X.iloc[:3, ::-1])]:
        np.testing.assert_allclose(predictions(fit, rows), predictions(fit)[:3])


@pytest.mark.parametrize("term", ["C(g, Helmert)", "flag:x", "I(~flag)", "center(Q('my x'))"])
def test_a_module_reads_formulas_in_the_same_way(term):
    data = people(n=300)
    post = imf.cut(
        {"unused": np.arange(10.0)},
        imf.Module.glm(f"y ~ {term}", pl.from_pandas(data)),
        draws=500,
        rng=1,
    )
    peer = smf.ols(f"y ~ {term}", data).fit()
    assert np.all(abs(post["coef"].mean(axis=0) - peer.params) < 0.3 * peer.bse)


@pytest.mark.parametrize(
    ("term", "same"),
    [
        ("C(big**3 > 1e29)", "I((1.0 * big)**3 > 1e29)"),
        ("C(identifier)", "C(code)"),
        ("exp10(x)", "I(10**x)"),
        ("I(Q('µg')**2)", "I(x**2)"),
        ("scale(scale)", "x"),
        ("C(Q('class'))", "g"),
    ],
)
def test_huge_integers_and_awkward_names_mean_what_they_say(term, same):
    data = people().assign(big=lambda d: d.age * 10**8, identifier=lambda d: 2**60 + d.code)
    named = data.assign(**{"µg": data.x, "scale": data.x, "class": data.g})
    expected = smf.ols(f"y ~ {same}", data).fit().fittedvalues
    np.testing.assert_allclose(predictions(fitted(f"y ~ {term}", named)), expected)


@pytest.mark.parametrize(("term", "message"), [("g", "has blanks"), ("id", "uses 'id', but")])
def test_blank_answers_and_absent_columns_are_named(term, message):
    data = people().assign(g=lambda d: d.g.mask(d.age > 80, " "))
    with pytest.raises(ValueError, match=message):
        fitted(f"y ~ {term}", data)


@pytest.mark.parametrize(
    "left", ["y - 1", "-1 + y", "-y", "100 * y", "y / x", "y ** 2", "age >= 50", "I(~flag) - 1"]
)
def test_arithmetic_on_the_left_is_done(left):
    data = people()
    y = eval(left.replace("I(~flag)", "(~flag)"), {}, dict(data.items())).astype(float)
    expected = smf.ols("z ~ code", data.assign(z=y)).fit().params
    np.testing.assert_allclose(estimates(f"{left} ~ code", data), expected)
    wide = {"coef": imf.flat()}
    post = imf.cut(imf.Module.glm(f"{left} ~ code", data, prior=wide), rng=1).summary("coef")
    assert (abs(post["mean"].to_numpy() - expected) < 5 * post.mcse.to_numpy()).all()


@pytest.mark.parametrize("twin", ["a ", " a", "e\N{COMBINING ACUTE ACCENT}"])
@pytest.mark.parametrize("term", ["g", "C(g)", "g:x"])
def test_levels_that_look_alike_are_refused(term, twin):
    data = people()
    data.loc[:1, "g"] = twin
    with pytest.raises(ValueError, match="look alike"):
        fitted(f"y ~ {term}", data)


@pytest.mark.parametrize(("family", "y"), [("binomial", "flag"), ("poisson", "age")])
def test_a_quasi_family_is_the_family_itself_but_has_no_posterior(family, y):
    plain, quasi = (fitted(f"{y} ~ x", people(), family=p + family) for p in ("", "quasi"))
    pd.testing.assert_frame_equal(plain.summary(), quasi.summary())
    with pytest.raises(ValueError, match="family"):
        imf.Module.glm(f"{y} ~ x", people(), family="quasi" + family)


@pytest.mark.parametrize("slip", ["Yes ", "yes", "YES", "", " "])
@pytest.mark.parametrize("term", ["I(v == 'Yes')", "v.isin(['Yes', 'Maybe'])", "I(v != wanted)"])
def test_a_slip_in_an_answer_is_not_counted_as_another_answer(term, slip):
    wanted = "Yes"  # noqa: F841
    d = people().assign(v=["Yes", "No", "No", slip] * 20, count=np.arange(80) % 5)
    gaps = d.assign(v=d.v.mask(d.index < 2))
    for formula, data in [(f"{term} ~ x", d), (f"{term} ~ x", gaps), (f"y ~ {term}", d)]:
        with pytest.raises(ValueError, match=f"miscount {slip!r} in v"):
            imf.IntervalGLM.from_formula(formula, data)
    draws = {"u": np.random.default_rng(0).normal(size=(20, 80))}
    for formula in [f"{term} ~ u", f"count ~ I(u * {term})"]:
        with pytest.raises(ValueError, match=f"miscount {slip!r} in v"):
            imf.cut(draws, imf.Module.glm(formula, d, family="poisson"))


@pytest.mark.parametrize(
    "term, share",
    [
        ("I(g == 'AA')", 0.25),
        ("v.isin(['Yes', 'yes '])", 0.5),
        ("I(v.str.strip().str.lower() == 'yes')", 0.5),
        ("I(v == 'No')", 0.5),
    ],
)
def test_spellings_that_are_meant_or_harmless_pass(term, share):
    d = pd.DataFrame({"g": ["AA", "Aa", "aa", "Aa"], "v": ["Yes", "yes ", "No", "No"]})
    assert estimates(f"{term} ~ 1", d).item() == pytest.approx(share)


def _eight_studies():
    return imf.Studies.from_estimates(np.arange(8) % 3 / 4, 0.3)


USES_OF_LABELS = {
    "term": lambda d: fitted("y ~ place", d),
    "cluster": lambda d: imf.IntervalGLM.from_formula("y ~ x", d, cluster="place").fit(),
    "strata": lambda d: imf.IntervalGLM.from_formula("y ~ x", d, strata="place").fit(),
    "absorb": lambda d: imf.IntervalGLM.from_formula("y ~ x", d, absorb="place").fit(),
    "outcome": lambda d: imf.CoarseMNLogit.from_formula("place ~ x", d).fit(),
    "groups": lambda d: imf.cut(imf.Module.glm("y ~ (1 | place)", d), draws=100, rng=1),
    "papers": lambda d: imf.random_effects(_eight_studies(), cluster=d.place[:8], draws=99),
    "subgroups": lambda d: imf.fuse(_eight_studies()).plot_forest(by=d.place[:8]),
}


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("use", USES_OF_LABELS)
def test_a_slip_in_capitals_does_not_split_a_group(use, dtype):
    place = pd.Series(["North", "north", "South", "East"] * 20, dtype=dtype)
    with pytest.raises(ValueError, match="look alike: '[Nn]orth', '[Nn]orth'"):
        USES_OF_LABELS[use](people().assign(place=place))


@pytest.mark.parametrize("use", ["cluster", "strata", "absorb"])
def test_a_stray_space_does_not_split_a_design_label(use):
    with pytest.raises(ValueError, match="look alike"):
        USES_OF_LABELS[use](people().assign(place=["North", "North ", "South", "East"] * 20))


def test_genotypes_stay_three_levels():
    d = people().assign(place=["AA", "Aa", "aa", "Aa"] * 20)
    means = d.groupby("place").y.mean().to_numpy()
    assert np.asarray(estimates("y ~ 0 + place", d)) == pytest.approx(means)
