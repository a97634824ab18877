"""`Module.glm` on tables as people hold them: the clean answer, or a clear error."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats

import imfuse as imf
from imfuse.modular.fitting.stages import conditionals
from imfuse.modular.inputs.draws import read_draws
from imfuse.modular.module import specs_of

glm = imf.Module.glm
AREAS = ["Zürich", "<b>Bern</b>", "$1-$2", "Aarau"]
RNG = np.random.default_rng(0)
AIR = RNG.normal([1, 2, 3, 4], 0.25, (1000, 4)).astype(np.float32).astype(float)
AREA = np.r_[np.arange(4), RNG.integers(4, size=20)]
DATA = pd.DataFrame(
    {
        "y": RNG.poisson(2 + AREA),
        "age": RNG.integers(20, 70, 24),
        "sex": RNG.choice(["f", "m"], 24),
        "years": RNG.integers(1, 4, 24),
    },
    index=np.take(AREAS, AREA),
)
LABELLED = {"air": pd.DataFrame(AIR, columns=AREAS)}


def bind(module, upstream):
    return specs_of([module], "")[0].bind(upstream)


def counts(data, formula="y ~ np.log(air) * sex + age", **options):
    return glm(formula, data, **{"family": "poisson", "exposure": "years"} | options)


def heights(draws, module):
    """The log density at a few points, which is all that the sampler sees of a model."""
    upstream = read_draws(draws)
    target = conditionals(bind(module, upstream), upstream)
    return target(np.linspace(-0.02, 0.03, 25).reshape(5, 5), np.arange(5))


def numbered(pattern, start=1):
    return pd.DataFrame(AIR, columns=[pattern.format(i + start) for i in range(4)])


def dataset(dim, labels):
    return xr.Dataset({"air": (("draw", dim), AIR)}, coords={dim: labels})


DAYS = pd.date_range("2020-01-01", periods=4)
SAME = {
    "shuffled rows": (LABELLED, DATA.sample(frac=1, random_state=1)),
    "shuffled draws": ({"air": LABELLED["air"].iloc[:, ::-1]}, DATA),
    "unused element": ({"air": LABELLED["air"].assign(Chur=-1.0)}, DATA),
    "by position": ({"air": AIR[:, AREA]}, DATA.reset_index(drop=True)),
    "position despite labels": ({"air": AIR[:, AREA]}, DATA),
    "csv": (numbered("air[{}]"), DATA.set_axis(AREA + 1)),
    "cmdstan": (numbered("air.{}").assign(lp__=0.0), DATA.set_axis(AREA + 1.0)),
    "codes as text": (numbered("air[0{}]", 1001), DATA.set_axis([f"0{i + 1001}" for i in AREA])),
    "dates": ({"air": pd.DataFrame(AIR, columns=DAYS.astype(str))}, DATA.set_axis(DAYS[AREA])),
    "named column": (dataset("area", AREAS), DATA.reset_index(names="area")),
    "named level": (dataset("area", AREAS), DATA.rename_axis("area").set_index(AREA, append=True)),
    "categorical index": (LABELLED, DATA.set_axis(pd.CategoricalIndex(DATA.index))),
    "two dimensions": (
        xr.Dataset(
            {"air": (("draw", "row", "col"), AIR.reshape(-1, 2, 2))},
            coords={"row": ["n", "s"], "col": [7, 8]},
        ),
        DATA.assign(row=np.take(["n", "s"], AREA // 2), col=7 + AREA % 2),
    ),
    "a matrix from JAGS": (
        pd.DataFrame(AIR, columns=["air[1,7]", "air[1,8]", "air[2,7]", "air[2,8]"]),
        DATA.set_index([1 + AREA // 2, 7 + AREA % 2]),
    ),
    "numbered by ArviZ": (dataset("air_dim_0", range(4)), DATA.set_axis(AREA)),
    "untidy labels": (LABELLED, DATA.rename({"Zürich": "Zu\u0308rich", "Aarau": " Aarau "})),
    "columns of lists and dates": (
        {"air": pd.DataFrame(AIR[:, AREA], columns=np.arange(1, 25))},
        DATA.reset_index(drop=True).assign(visits=[[1, 2]] * 24, day=DAYS[AREA]),
    ),
    "labels listed in order": (
        {"air": pd.DataFrame(AIR[:, AREA]).add_prefix("p")},
        DATA.reset_index(drop=True).assign(id=[f"p{i}" for i in range(24)]),
    ),
    "nullable": (LABELLED, DATA.convert_dtypes()),
    "objects": (LABELLED, DATA.astype(object)),
    "small types": (LABELLED, DATA.astype({"y": "uint8", "age": "int8", "years": "float32"})),
    "float32 draws": ({"air": LABELLED["air"].astype("float32")}, DATA),
    "unused level": (LABELLED, DATA.astype({"sex": pd.CategoricalDtype(["d", "f", "m"])})),
    "counts as text": (LABELLED, DATA.astype({"y": str, "years": str})),
    "idle columns": (LABELLED, DATA.assign(**{"note (1)": None, "coef": 1})),
}


@pytest.mark.parametrize("case", SAME)
def test_the_same_model_however_it_is_held(case):
    draws, data = SAME[case]
    assert np.allclose(heights(draws, counts(data)), heights(LABELLED, counts(DATA)), rtol=1e-10)


def test_naming_the_index_settles_where_it_counts_from():
    draws, rest = dataset("air_dim_0", range(4)), DATA[AREA > 0]
    named = rest.set_axis(AREA[AREA > 0]).rename_axis("air_dim_0")
    assert np.allclose(heights(draws, counts(named)), heights(LABELLED, counts(rest)), rtol=1e-10)


def test_shuffled_rows_give_the_same_draws():
    formula = "y ~ I(air * age) + air + sex"
    one, other = (
        imf.cut(LABELLED, counts(data, formula, name="fit"), rng=1)
        for data in (DATA, DATA.iloc[::-1])
    )
    assert np.array_equal(one["fit_coef"], other["fit_coef"])
    assert np.array_equal(one["fit_mean"], other["fit_mean"][:, ::-1])


def test_an_option_is_matched_by_label():
    data, draws = DATA.reset_index(drop=True), {"air": AIR[:, AREA]}
    found = heights(draws, counts(data, exposure=data.years.iloc[::-1]))
    assert np.array_equal(found, heights(draws, counts(data)))


def test_small_integers_do_not_overflow_in_a_product():
    formula = "y ~ I(age * age * air / 1e4) * sex + age"
    small = heights(LABELLED, counts(DATA.astype({"age": "int8"}), formula))
    assert np.allclose(small, heights(LABELLED, counts(DATA, formula)))


@pytest.mark.parametrize(
    "term",
    [
        "bs(np.log(air), df=4)",
        "I(air > np.median(air))",
        "C(pd.qcut(air, 2, labels=False)):bs(air, df=3)",
    ],
)
def test_people_in_areas_get_their_own_rows_of_a_spline(term):
    module = counts(DATA, f"y ~ {term}", prior=stats.norm())
    one, other = (
        bind(module, read_draws(draws)).regression.design
        for draws in ({"air": LABELLED["air"][:6]}, {"air": AIR[:6, AREA]})
    )
    found = one.matrices({"air": AIR[:6]}, np.arange(6))[0][:, np.argsort(one.order)]
    assert np.allclose(found, other.matrices({"air": AIR[:6, AREA]}, np.arange(6))[0])


def changed(column, value):
    data = DATA.astype({column: object})
    data.iloc[3, data.columns.get_loc(column)] = value
    return data


FOUR = DATA.iloc[:4]
WRONG = {
    "lacks 'Basel'": (LABELLED, lambda: counts(DATA.rename({"Aarau": "Basel"}))),
    "If it does, add 1": (numbered("air[{}]"), lambda: counts(DATA.set_axis(AREA))),
    "may count from 0": (numbered("air[{}]"), lambda: counts(DATA.set_axis(AREA).drop(0))),
    "subtract 1": (dataset("air_dim_0", range(4)), lambda: counts(DATA.set_axis(AREA + 1).drop(4))),
    "data.set_index('index')": (
        numbered("air[{}]"),
        lambda: counts(FOUR.reset_index(drop=True)[::-1].assign(y=0).reset_index()),
    ),
    "data.set_index('j')": (
        dataset("air_dim_0", range(4)),
        lambda: counts(FOUR.reset_index(drop=True).assign(j=[2, 1, 4, 3], y=0)),
    ),
    "repeats 'a'": ({"air": pd.DataFrame(AIR, columns=list("aabc"))}, lambda: counts(DATA)),
    "data.set_index('town')": (LABELLED, lambda: counts(FOUR[::-1].reset_index(names="town"))),
    "set_index(...)": (LABELLED, lambda: counts(FOUR.reset_index(drop=True))),
    "as a plain array": (
        LABELLED,
        lambda: counts(FOUR[::-1].rename({"Aarau": "AARAU"}).reset_index()),
    ),
    "data.set_index('area')": (
        numbered("air[{}]"),
        lambda: counts(FOUR.reset_index(drop=True).assign(id=[1, 2, 3, 4], area=[2, 1, 4, 3], y=0)),
    ),
    "count from 1": (dataset("i", [1, 2, 3, 4]), lambda: counts(DATA.set_axis(AREA).drop(0))),
    "they start 7, 2, 9": ({"air": AIR}, lambda: counts(FOUR.set_axis([7, 2, 9, 3]))),
    "4 elements, but the data have 24 rows": ({"air": AIR}, lambda: counts(DATA)),
    "have been reordered": ({"air": AIR}, lambda: counts(FOUR.set_axis([2, 0, 1, 3]))),
    "has shape (2, 2)": ({"air": AIR.reshape(-1, 2, 2)}, lambda: counts(FOUR)),
    "draw 0 (position (0, 1)) has air=nan": ({"air": [[1, np.nan]]}, lambda: counts(DATA)),
    "both a column": (LABELLED, lambda: counts(DATA.assign(air=1.0))),
    "'smog' is neither": (LABELLED, lambda: counts(DATA, "y ~ smog")),
    "'AREA' is neither": (LABELLED, lambda: counts(DATA, "y ~ np.log1p(AREA)")),
    "'yeras' is neither": (LABELLED, lambda: counts(DATA, exposure="yeras")),
    "np.log(air) must be finite, but row 'Zürich'": (
        {"air": LABELLED["air"] - 0.6},
        lambda: counts(DATA),
    ),
    "name='second'": (LABELLED | {"coef": AIR}, lambda: counts(DATA)),
    "row 'Aarau' has y=nan": (LABELLED, lambda: counts(changed("y", None))),
    "row 'Aarau' has age=nan": (LABELLED, lambda: counts(changed("age", None))),
    "row 'Aarau' has exposure=0": (LABELLED, lambda: counts(changed("years", 0))),
    "give exposure=": (LABELLED, lambda: counts(changed("y", 0.5))),
    "must be a count": (LABELLED, lambda: counts(changed("y", -1))),
    "upstream draw 0: A poisson": (LABELLED, lambda: counts(DATA, "air ~ age")),
    "numbers as text": (LABELLED, lambda: counts(DATA.astype({"age": str}))),
    "must be 0 or 1": (LABELLED, lambda: glm("y ~ air", DATA, family="binomial")),
    "up to trials": (LABELLED, lambda: glm("y ~ air", DATA, family="binomial", trials="years")),
    "I(sex == 'f')": (LABELLED, lambda: glm("sex ~ air", DATA, family="binomial")),
    "must be positive": (LABELLED, lambda: glm("y ~ air", changed("y", 0), family="gamma")),
    "must be whole numbers": (LABELLED, lambda: counts(DATA, "y ~ C(air)")),
    "reproduce the outcome": (LABELLED, lambda: glm("y ~ air + z", DATA.assign(z=2 * DATA.y + 1))),
    "no rows": (LABELLED, lambda: counts(DATA.iloc[:0])),
    "no coefficients": (LABELLED, lambda: counts(DATA, "y ~ 0")),
    "'age' is a combination": (LABELLED, lambda: counts(DATA.assign(age=1))),
    "'mu' is a combination": ({"mu": AIR[:, 0]}, lambda: counts(DATA, "y ~ mu")),
    "is 3 in every row": (LABELLED, lambda: glm("y ~ air", DATA.assign(y=3))),
    "several columns": (LABELLED, lambda: counts(pd.concat([DATA, DATA.age], axis=1))),
    "same length": (LABELLED, lambda: counts(DATA, exposure=[1, 2])),
    "needs the log link": (LABELLED, lambda: counts(DATA, family="gaussian")),
    "is for the binomial": (LABELLED, lambda: counts(DATA, trials=9)),
    "Tweedie": (LABELLED, lambda: counts(DATA, family=sm.families.Tweedie(var_power=1.5))),
    "one word": (LABELLED, lambda: counts(DATA, name="my fit")),
    "must look like": (LABELLED, lambda: counts(DATA, "air")),
    "prior has 'scale'": (LABELLED, lambda: counts(DATA, prior={"scale": stats.expon()})),
    "needs (5,)": (LABELLED, lambda: counts(DATA, prior=stats.norm([0, 0], 1))),
    "invalid parameters": (LABELLED, lambda: counts(DATA, prior=stats.norm(0, 0))),
    "scipy distribution": (LABELLED, lambda: counts(DATA, prior={"age": 1.0})),
    "'scale' must be positive": (
        LABELLED,
        lambda: glm("y ~ air", DATA, prior={"scale": imf.flat()}),
    ),
    "over the limit": (
        LABELLED,
        lambda: glm("y ~ C(person)", {"y": np.arange(1e5), "person": np.arange(1e5)}),
    ),
}


@pytest.mark.parametrize("message", WRONG)
def test_errors_name_the_cause(message):
    draws, module = WRONG[message]
    with pytest.raises(ValueError, match=re.escape(message)):
        imf.cut(draws, module(), rng=1)


def test_a_function_that_raises_is_reported():
    def broken(values):
        raise KeyError("no such station")

    with pytest.raises(ValueError, match="no such station"):
        imf.cut(LABELLED, glm("y ~ broken(air)", DATA))
    with pytest.raises(ValueError, match="np.diff"):
        imf.cut(LABELLED, glm("y ~ np.diff(air)", DATA))


def test_one_row_one_draw_and_a_constant_element():
    module = glm("y ~ 0 + air", FOUR.iloc[2:3].assign(y=7), family="poisson", prior=imf.flat())
    post = imf.cut({"air": LABELLED["air"].iloc[:1]}, module, rng=1)
    assert stats.kstest(np.exp(post["coef"][:, 0] * AIR[0, 2]), stats.gamma(7).cdf).pvalue > 1e-3
    constant = imf.cut({"air": LABELLED["air"].assign(Aarau=4.0)}, counts(DATA), rng=1)
    assert constant.diagnostics["converged"].all()


@pytest.mark.filterwarnings("error")
def test_what_the_data_cannot_determine_is_refused_or_left_to_the_prior():
    data = DATA.assign(old=DATA.age > 45, none=0)
    separated = glm("old ~ age", data, family="binomial", prior=imf.flat())
    with pytest.raises(imf.ConvergenceError):
        imf.cut(separated, draws=1000, rng=1, max_steps=100)
    rate = np.exp(imf.cut(glm("none ~ 1", data, family="poisson"), rng=1)["coef"][:, 0])
    grid = np.linspace(-20, 2, 2000)
    density = stats.norm.pdf(grid, np.log(0.5 / 25), 2.5) * np.exp(-24 * np.exp(grid))
    cdf = np.cumsum(density) / density.sum()
    assert stats.kstest(np.interp(np.log(rate), grid, cdf), "uniform").pvalue > 1e-3


def test_collinear_columns_are_allowed_with_priors_of_ones_own():
    post = imf.cut(counts(DATA.assign(none=0.0), "y ~ none", prior=stats.norm(0, 2)), rng=1)
    assert stats.kstest(post["coef"][:, 1], stats.norm(0, 2).cdf).pvalue > 1e-3


def test_results_keep_text_and_leave_inputs_alone():
    data = DATA.reset_index(names="area").set_axis(DATA.index)
    before, module = data.copy(), counts(data, "y ~ area + age:air")
    pd.testing.assert_frame_equal(data, before)
    data["y"] = -1
    post = pickle.loads(pickle.dumps(imf.cut(LABELLED, module, rng=1)))
    assert "coef[area[T.<b>Bern</b>]]" in post.summary().index
    assert "<b>" not in post._repr_html_()
    post.plot().figure.canvas.draw()
    assert "age:air" in post.to_datatree()["posterior"]["coef"].coords["coef_dim_0"]
    assert post.variance_decomposition().shape == (5, 4)


@pytest.mark.slow
def test_workers_give_the_same_draws():
    module = counts(DATA, "y ~ bs(air, df=3) + np.log(air):age", name="fit")
    one, two = (imf.cut(LABELLED, module, rng=1, n_jobs=jobs) for jobs in (1, 2))
    assert np.array_equal(one["fit_coef"], two["fit_coef"])
