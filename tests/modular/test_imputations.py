"""A list of imputed tables as the first stage, against a loop of fits and Rubin's rules."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import imfuse as imf
from imfuse.modular.density.draws import Draws
from imfuse.modular.fitting.stages import conditionals
from imfuse.modular.inputs.draws import read_draws
from imfuse.modular.module import specs_of

glm, N, M = imf.Module.glm, 300, 10
WIDE = stats.norm(0, 100)


def patients(rng):
    table = pd.DataFrame(
        {
            "x": rng.normal(size=N),
            "stage": rng.choice(["I", "II", "é III"], N),
            "grade": rng.integers(1, 4, N),
            "dose": rng.choice([0.5, 1.5], N),
            "flag": rng.random(N) < 0.5,
            "years": rng.uniform(1, 3, N),
            "status": rng.choice(["alive", "dead"], N),
        },
        [f"p{i}" for i in range(N)],
    )
    eta = 0.5 * table["x"] + (table["stage"] == "II")
    return table.assign(y=rng.normal(eta), count=rng.poisson(table["years"] * np.exp(eta)))


RNG = np.random.default_rng(0)
FULL = patients(RNG).assign(age=RNG.normal(size=N))
GAPS = pd.DataFrame(RNG.random(FULL.shape) < 0.1, FULL.index, FULL.columns).assign(age=False)
DATA = FULL.astype({"flag": object}).mask(GAPS)
TABLES = [FULL.mask(GAPS, patients(RNG).assign(age=0)).astype(FULL.dtypes) for _ in range(M)]


@pytest.mark.parametrize(
    "formula, family",
    [
        ("y ~ x + C(stage) + age", "Gaussian"),
        ("count ~ x * stage + C(grade)", "Poisson"),
        ("I(1 * (status == 'dead')) ~ x + stage", "Binomial"),
    ],
)
def test_a_loop_of_fits_and_rubins_rules(formula, family):
    family, count = getattr(sm.families, family)(), family == "Poisson"
    module = glm(formula, DATA, family=family, exposure="years" if count else None, prior=WIDE)
    post = imf.cut(TABLES, module, rng=1)
    fits = [
        smf.glm(formula, t, family=family, exposure=t.years if count else None).fit()
        for t in TABLES
    ]
    each, se = pd.DataFrame([f.params for f in fits]), pd.DataFrame([f.bse for f in fits])
    names = [f"coef[{name}]" for name in each]
    which = post["imputation"]
    z = (post.to_frame(names).to_numpy() - each.to_numpy()[which]) / se.to_numpy()[which]
    # Four Monte Carlo errors, and 0.1 for the gap between a posterior's mean and its mode.
    assert abs(pd.DataFrame(z).groupby(which).mean()).max(axis=None) < 4 / np.sqrt(400) + 0.1
    assert z.std(axis=0) == pytest.approx(1, abs=0.06)
    table, rubin = post.summary(names), (se**2).mean() + (1 + 1 / M) * each.var()
    assert np.sqrt(table.sd**2 + 2 * table.mcse**2).tolist() == pytest.approx(
        np.sqrt(rubin).tolist(), rel=0.06
    )


def test_few_tables_are_reported_with_what_rubins_rules_would_add():
    centers = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])
    module = imf.Module(sample=lambda rng, imputation: {"b": rng.normal(centers[imputation % 5])})
    post, between = imf.cut(TABLES[:5], module, rng=1), centers.var(ddof=1)
    total = 1 + 1.2 * between
    rubin = stats.t.ppf(0.975, 4 * (total / (1.2 * between)) ** 2) * np.sqrt(total)
    excess = rubin / (1.96 * np.sqrt(1 + centers.var())) - 1
    said = float(imf.table(post).notes[-1].split()[-1][:-2]) / 100
    assert said == pytest.approx(excess, abs=0.02)
    assert "Rubin" not in repr(imf.cut(TABLES * 10, module, draws=1000, rng=1))


def heights(first, module, row=0):
    """The coefficients' names, and the log density at three points."""
    upstream = read_draws(first) if first else Draws()
    model = specs_of([module], "")[0].bind(upstream)
    x = np.linspace(-0.3, 0.4, 3 * model.dim).reshape(3, -1)
    return model.names, conditionals(model, upstream)(x, np.full(3, row)).tolist()


def model(data, formula="count ~ x * stage + C(grade) + flag", **options):
    return glm(formula, data, **{"family": "poisson", "exposure": "years", "prior": WIDE} | options)


@pytest.mark.parametrize(
    "formula",
    [
        "count ~ x * stage + C(grade) + flag",
        "count ~ 0 + stage + flag:age",
        "count ~ C(stage, Treatment('II')):age + C(dose)",
        "count ~ I(stage == 'II') + np.log(years) + I(x * age)",
        "count ~ stage.map({'I': 1, 'II': 2, 'é III': 5})",
        "count ~ I(x - x.mean()) + C(x > 0) + I(~flag)",
        "I(status == 'dead') ~ C(grade, Sum)",
        "flag ~ stage:C(grade)",
    ],
)
def test_each_imputation_is_the_model_of_its_own_table(formula):
    for k in (0, 7):
        names, expected = heights(None, model(TABLES[k], formula))
        assert heights(TABLES, model(DATA, formula), k) == (names, pytest.approx(expected))


def each(change):
    return [change(table) for table in TABLES]


SAME = {
    "shuffled tables": ([t.sample(frac=1, random_state=k) for k, t in enumerate(TABLES)], DATA),
    "shuffled data": (tuple(TABLES), DATA.sample(frac=1, random_state=1)),
    "absent columns": (TABLES, DATA[["age"]]),
    "only the imputed columns": (each(lambda t: t.drop(columns="age")), DATA),
    "nullable": (each(pd.DataFrame.convert_dtypes), DATA.convert_dtypes()),
    "arrow": (
        each(lambda t: t.convert_dtypes(dtype_backend="pyarrow")),
        DATA.convert_dtypes(dtype_backend="pyarrow"),
    ),
    "objects": (each(lambda t: t.astype(object)), DATA.astype(object)),
    "small types": (each(lambda t: t.astype({"x": "float32", "grade": "int8"})), DATA),
    "categories in the tables": (each(lambda t: t.astype({"stage": "category"})), DATA),
    "categories in the data": (TABLES, DATA.astype({"stage": "category"})),
    "polars": (each(pl.from_pandas), pl.from_pandas(DATA)),
    "repeated labels": (
        each(lambda t: t.set_axis(np.arange(N) // 3)),
        DATA.set_axis(np.arange(N) // 3),
    ),
    "labels as text": (each(lambda t: t.set_axis(np.arange(N).astype(str))), DATA.reset_index()),
    "extra rows": (each(lambda t: pd.concat([t.iloc[:5].add_prefix("q", axis=0), t])), DATA),
}


@pytest.mark.parametrize("case", SAME)
def test_the_same_imputations_however_they_are_held(case):
    names, expected = heights(None, model(TABLES[3]))
    assert heights(SAME[case][0], model(SAME[case][1]), 3) == (names, pytest.approx(expected))


def test_categories_keep_their_order_and_meaning():
    kinds = {
        "stage": pd.CategoricalDtype(["II", "é III", "I", "none"], True),
        "grade": pd.CategoricalDtype([3, 1, 2]),
    }
    formula = "count ~ grade + stage + I(stage > 'II'):age"
    names, expected = heights(None, model(TABLES[3].astype(kinds), formula))
    for tables, data in [(TABLES, DATA.astype(kinds)), (each(lambda t: t.astype(kinds)), DATA)]:
        assert heights(tables, model(data, formula), 3) == (names, pytest.approx(expected))


def test_a_level_that_only_one_imputation_has():
    tables = [*TABLES[:9], TABLES[9].assign(stage=DATA["stage"].fillna("IV"))]
    names, expected = heights(None, model(tables[9], "count ~ stage"))
    assert heights(tables, model(DATA, "count ~ stage"), 9) == (names, pytest.approx(expected))


def test_a_chain_of_modules_keeps_the_tables():
    tables = each(pd.DataFrame.copy)
    first = imf.cut(tables, glm("x ~ stage", DATA, name="fit"), draws=200, rng=1)
    tables[0]["y"] = np.nan
    ys = np.array([table["y"] for table in TABLES])
    own = imf.Module(derived={"total": lambda imputation: ys.sum(axis=1)[imputation]})
    post = imf.cut(first, own, glm("y ~ fit_mean", DATA, offset="x"), draws=200, rng=1)
    assert np.array_equal(post["total"], np.repeat(ys.sum(axis=1), 20))
    assert "imputation" not in post.summary().index and "10 first-stage draws" in repr(post)
    assert post.variance_decomposition().loc["coef[fit_mean]", "share"] > 0


WRONG = {
    "keep its other values, but row 1": (each(lambda t: t[::-1].reset_index()), DATA.reset_index()),
    "Imputed table 0 must fill the gaps.*Impute that column": ([DATA, *TABLES], DATA),
    "the data with their gaps": (TABLES, TABLES[0]),
    "imputations in a list": (dict(enumerate(TABLES)), DATA),
    "gaps in 'x' and keep": (each(lambda t: t.assign(x=t.x / 2)), DATA),
    "gaps in 'stage' and keep": (each(lambda t: t.assign(stage=t.stage.factorize()[0])), DATA),
    "lacks 'p0'": (each(lambda t: t.iloc[1:]), DATA),
    "must not be missing, but row 'p.*x=nan": ([TABLES[0], TABLES[1].drop(columns="x")], DATA),
    "must not be missing": ({"t": [1.0]}, DATA),
    "must be a count": ([TABLES[0].assign(count=DATA["count"].fillna(0.5))], DATA),
    "exposure": ([TABLES[0].assign(years=DATA["years"].fillna(-1))], DATA),
    "numbers as text": (each(lambda t: t.astype({"x": str})), DATA.drop(columns="x")),
    "Join chains": ([pd.DataFrame({"x": np.ones(1000)})] * 4, FULL.reset_index().drop(columns="x")),
    "list of imputed DataFrames": ([TABLES[0], TABLES[1].to_numpy()], DATA),
}


@pytest.mark.parametrize("message", WRONG)
def test_errors_name_the_cause(message):
    with pytest.raises(ValueError, match=message):
        imf.cut(WRONG[message][0], model(WRONG[message][1]))


def test_plug_in_says_why_it_cannot():
    with pytest.raises(ValueError, match="no mean to plug in"):
        imf.plug_in(TABLES, model(DATA))
