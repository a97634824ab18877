"""What a fit tells its reader: the foot of its table, its labels, and the advice in its errors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import imfuse as imf

from .test_surveys import fitted

ANES = imf.datasets.anes_income()
# Four exact answers, two brackets, an open one and three refusals.
POLL = pd.DataFrame(
    {
        "lo": [1, 2, 3, 5, 2, 4, 6, None, None, None],
        "hi": [1, 2, 3, 5, 4, 6, None, None, None, None],
        "x": [0, 1, 2, 4, 3, 1, 5, 2, 0, 3],
        "z": [1, 0, 3, 4, 2, 2, 6, 1, 1, 2],
        "sex": list("fmfmfmfmfm"),
    }
)


def foot(result):
    return imf.table(result).frame.iloc[:, 0]


@pytest.mark.parametrize(
    "share, n, coarse, lost",
    [(1, "10", "60.0%", None), (0.5, "10", "60.0%", None), (0, "7", "42.9%", "3")],
)
@pytest.mark.parametrize("weights, weighted", [(None, "no"), (1 + POLL.z, "yes")])
def test_the_foot_describes_the_rows_that_n_counts(share, n, coarse, lost, weights, weighted):
    fit = fitted("interval(lo, hi) ~ x", POLL, support=(0, 20), weights=weights)
    facts = foot(fit.assume(share=share, typical=8.5))
    assert list(facts[["N", "Coarse answers", "Weighted"]]) == [n, coarse, weighted]
    assert facts.get("Missing, left out") == lost
    assert facts.get("Open brackets average") == ("8.5" if share < 1 else None)


def test_the_foot_counts_people_and_not_rows():
    fit = fitted("interval(lo, hi) ~ x", POLL, support=(0, 20), freq_weights=[3] * 4 + [2] * 6)
    facts = foot(fit.assume(share=0, typical=8))
    assert list(facts[["N", "Coarse answers", "Missing, left out"]]) == ["18", "33.3%", "6"]


@pytest.mark.parametrize(
    "support, text", [((0.04, 1234567), "0.04 to 1,234,567"), ((1, None), "1 to ∞")]
)
def test_the_support_is_not_rounded(support, text):
    fit = fitted("np.log(interval(lo, hi)) ~ x", POLL[:6], support=support)
    assert foot(fit)["Support"] == text and f"Support: {text}." in repr(fit)


@pytest.mark.filterwarnings("ignore:The first-stage F")
def test_the_foot_tells_estimators_apart():
    plain = foot(fitted("interval(lo, hi) ~ x", POLL[:6]))
    assert not {"Absorbed", "Instruments"} & {*plain.index}
    fit = fitted("interval(lo, hi) ~ [x ~ z]", POLL[:6], absorb="sex", cluster=POLL.index[:6])
    assert list(foot(fit)[["Absorbed", "Instruments"]]) == ["sex (2)", "z"]
    covariate = fitted("x ~ interval(lo, hi)", POLL[:6]).assume(share=0.25)
    assert foot(covariate)["Share of those left free"] == "25%"
    votes = imf.CoarseMNLogit([*"aabbcc", {"b", "c"}], [[1]] * 7, categories=[*"bac"]).fit()
    assert foot(votes)["Base category"] == "b"


def test_a_median_has_a_table_without_intervals():
    ends = np.array([1.0, 2, 4]), np.array([2.0, 3, 5])
    median = imf.collection_region(lambda t, x, y: (y > t) - 0.5, y=ends, start={"median": 2})
    mean = imf.collection_region(lambda t, x, y: y - t, y=ends, start=2)
    assert "conf_int" in repr(mean) and "conf_int" not in repr(median)
    table = imf.table(median, digits=1)
    assert table.frame.iloc[:, 0]["median"] == "[2.0, 3.0]" and "confidence" not in table.notes[0]


def test_a_coefficient_answers_to_its_label():
    data = ANES.assign(**{"TV $": ANES.TVnews}, side=np.where(ANES.selfLR > 4, "right", "left"))
    fit = fitted("interval(lo, hi) ~ Q('TV $') + side * age", data, support=(0, 250))
    names = {"TV $": "Q('TV $')", 'Q("TV $")': "Q('TV $')", "side": "side[T.right]"}
    for label, name in (names | {"side: right × age": "side[T.right]:age"}).items():
        assert fit.witness(label, "upper").equals(fit.witness(name, "upper"))
        assert fit.width(label).name == name
    assert fit.plot_region("side", "age").get_xlabel() == "side: right"
    both = fitted("lo ~ educ + C(educ > 3) + age + C(PID)", ANES)
    assert both.width("educ").name == "educ"
    with pytest.raises(ValueError, match="no coefficient 'PID'"):
        both.witness("PID", "upper")


@pytest.mark.parametrize(
    "left, support, advice",
    [
        ("interval(lo, hi)", None, "fails at inf.*support="),
        ("np.log(interval(lo, hi))", (0, 20), "fails at 0.*support="),
        ("np.log(interval(lo, hi))", (None, 20), "fails at -inf.*support="),
        ("I(1 / (interval(lo, hi) - 4.5))", (0, 20), "row 5.*Change the expression"),
        ("np.log(x)", (0, 20), "row 0.*Change the expression"),
        ("x.map({0: 0, 1: 1})", None, "row 2.*as NaN"),
        ("x", (0, 4), "row 6.*a code"),
    ],
)
def test_a_support_is_advised_only_where_it_helps(left, support, advice):
    with pytest.raises(ValueError, match=advice) as caught:
        fitted(f"{left} ~ z", POLL, support=support)
    assert ("support=(least" in str(caught.value)) == ("support=" in advice)


def test_errors_say_what_to_type():
    data = POLL.assign(lo=POLL.lo.mask(POLL.index == 0), late=POLL.index > 6)
    with pytest.raises(ValueError, match=r"typical=\{1: \.\.\., 6: \.\.\.\}"):
        fitted("interval(lo, hi) ~ x", data, support=(0, 20)).assume(share=0, typical=8)
    with pytest.raises(ValueError, match="typical="):
        fitted("interval(lo, hi) ~ x", POLL, support=(0, 20)).assume(share=0, typical=30)
    with pytest.raises(ValueError, match="no row is left for 'late'"):
        fitted("hi ~ late", data, support=(0, 20)).assume(share=0)
    with pytest.raises(ValueError, match="absorb="):
        fitted("z ~ x | sex", POLL)
    with pytest.raises(ValueError, match="set 'sex' to one value"):
        fitted("z ~ sex", POLL).average_prediction({"sex": ["f", "m"]})


@pytest.mark.parametrize("column, base", [("grade", "'c'"), ("TVnews", 3), ("vote", 1)])
def test_effects_are_against_the_formulas_own_base(column, base):
    data = ANES.astype({"TVnews": int, "vote": int}).assign(
        grade=np.array([*"abcd"])[ANES.index % 4]
    )
    fit = fitted(f"age ~ C({column}, Treatment({base}))", data)
    means = data.age.groupby(data[column].map(str)).mean()
    expected = (means - means[key := str(base).strip("'")]).drop(key)
    effects = fit.average_effect(column).lower
    assert list(effects.index) == [f"{column}[T.{level}]" for level in expected.index]
    np.testing.assert_allclose(effects, expected)


def test_the_slope_of_a_logarithm_over_many_magnitudes():
    data = ANES.assign(size=(ANES.popul + 1) ** 1.5)  # from 1 to 600,000
    fit = fitted("vote ~ np.log(size)", data, family="binomial")
    a, b = fit.bounds.lower
    chance = expit(a + b * np.log(data["size"]))
    expected = (chance * (1 - chance) * b / data["size"]).mean()
    assert fit.average_effect("size").lower.item() == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError, match="no slope"):  # it is infinite at zero
        fitted("vote ~ np.sqrt(popul)", ANES).average_effect("popul")


def test_the_slope_of_a_spline_is_that_of_its_polynomial():
    cubic = np.polynomial.Polynomial.fit(ANES.age, ANES.lo, 3)
    effect = fitted("lo ~ bs(age, df=3)", ANES).average_effect("age")
    assert effect.lower.item() == pytest.approx(cubic.deriv()(ANES.age).mean(), rel=1e-5)


@pytest.mark.parametrize("by_name", [True, False])
def test_averages_move_an_exposure_that_is_a_column(by_name):
    data = ANES.sample(200, random_state=1)
    exposure = "age" if by_name else data.age
    fit = fitted("lo ~ age + educ", data, family="poisson", exposure=exposure, subpop=data.educ > 1)
    (a, b, c), data = fit.bounds.lower, data[data.educ > 1]
    mean = (30 if by_name else data.age) * np.exp(a + b * 30 + c * data.educ)
    assert fit.average_prediction({"age": 30}).lower.item() == pytest.approx(mean.mean())
    slope = np.exp(a + b * data.age + c * data.educ) * (b * data.age + by_name)
    assert fit.average_effect("age").lower.item() == pytest.approx(slope.mean(), rel=1e-5)


def test_averages_of_a_covariate_from_outside_the_table():
    decades = ANES.age.sample(frac=1, random_state=1) / 10  # noqa: F841
    fit = imf.IntervalGLM.from_formula("lo ~ decades + educ", ANES).fit()
    for name in ["decades", "educ"]:
        assert fit.average_effect(name).lower.item() == pytest.approx(fit.bounds.lower[name])


@pytest.mark.parametrize("name", ["sex", "sex.of", "the sex"])
def test_the_advice_for_a_text_outcome_can_be_followed(name):
    data = POLL.rename(columns={"sex": name})
    with pytest.raises(ValueError, match="must hold numbers") as caught:
        fitted(f"`{name}` ~ 1", data)
    left = str(caught.value).partition("write ")[2].partition(", with")[0]
    assert fitted(f"{left} ~ 1", data).bounds.lower.item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "left, ends", [("interval(lo, hi) - 1", [11, 15]), ("interval(lo, hi) >= 3", [3, 4])]
)
def test_a_left_side_is_arithmetic_without_i(left, ends):
    np.testing.assert_allclose(fitted(f"{left} ~ 1", POLL[:6]).bounds.iloc[0], np.divide(ends, 6))
