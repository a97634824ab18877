"""Predictive checks of formula modules, which need no simulator."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import imfuse as imf

glm, RNG = imf.Module.glm, np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=80), "n": RNG.integers(5, 30, 80)}, RNG.permutation(80))
MEAN = np.exp(1 + DATA["x"].to_numpy() / 2)
LAWS = {
    "gaussian": lambda mean, s: stats.norm(mean, s),
    "poisson": lambda mean, s: stats.poisson(mean),
    "binomial": lambda mean, s: stats.binom(DATA["n"].to_numpy(), mean / (1 + mean)),
    "gamma": lambda mean, s: stats.gamma(s**-2, scale=mean * s**2),
    "inverse_gaussian": lambda mean, s: stats.invgauss(mean * s**2, scale=s**-2),
    "fixed alpha": lambda mean, s: stats.nbinom(2, 2 / (2 + mean)),
}
OPTIONS = {
    "gaussian": {},
    "inverse_gaussian": {"family": "inverse_gaussian", "link": "inverse"},
    "binomial": {"family": "binomial", "trials": "n"},
    "fixed alpha": {"family": sm.families.NegativeBinomial(alpha=0.5)},
}


@pytest.mark.parametrize("family", LAWS)
def test_each_family_against_its_distribution_function(family):
    y = LAWS[family](MEAN, 0.4).rvs(random_state=1)
    options = OPTIONS.get(family, {"family": family, "link": "log"})
    post = imf.cut(glm("y ~ x", DATA.assign(y=y), **options), draws=1000, rng=1)
    eta = post["coef"][:, :1] + post["coef"][:, 1:] * DATA["x"].to_numpy()
    scale = post["scale"][:, None] if "scale" in post.keys() else None
    law = LAWS[family](
        {"gaussian": eta, "inverse_gaussian": 1 / eta}.get(family, np.exp(eta)), scale
    )
    table = pickle.loads(pickle.dumps(post)).predictive_check(rng=1).summary()
    assert table.index.equals(DATA.index) and np.array_equal(table["observed"], y)
    exact = (law.sf(y) + law.sf(y - 1e-9)).mean(axis=0) / 2
    assert table["p"].to_numpy() == pytest.approx(exact, abs=4 * 0.5 / np.sqrt(1000))


@pytest.mark.parametrize("alpha", [1e-9, 0.5])
def test_a_poisson_result_reports_its_dispersion(alpha):
    data = DATA.assign(
        y=stats.nbinom.rvs(1 / alpha, 1 / (1 + alpha * MEAN * DATA["n"]), random_state=1)
    )
    post = imf.cut(glm("y ~ x", data, family="poisson", exposure="n"), draws=1000, rng=1)
    fit = smf.glm("y ~ x", data, family=sm.families.Poisson(), exposure=data["n"]).fit()
    shown = float(re.search(r"Dispersion.*: ([\d.]+) \(", repr(post))[1])
    assert shown == pytest.approx(fit.pearson_chi2 / fit.df_resid, rel=0.02)
    assert ("negative_binomial" in repr(post)) == (alpha == 0.5)


@pytest.mark.parametrize("eta", [0, 0.5, 1])
def test_either_module_of_a_chain(eta):
    rng = np.random.default_rng(1)
    data = DATA.assign(z=rng.normal(DATA["x"]), y=rng.normal(DATA["x"]))
    modules = glm("z ~ x", data, name="first"), glm("y ~ first_mean", data)
    post = imf.semi_modular(*modules, eta=eta, draws=200, rng=1)
    for name, column in [("first", "z"), (None, "y")]:
        row = post.predictive_check(statistics=np.std, module=name, rng=1).summary().iloc[0]
        assert row["observed"] == pytest.approx(np.std(data[column])) and 0.05 < row["p"] < 0.95
    with pytest.raises(ValueError, match="may name here are: 'first'"):
        post.predictive_check(module="second")


def test_an_imputed_outcome_is_compared_draw_by_draw():
    y = np.random.default_rng(1).normal(size=80)
    tables = [DATA.assign(y=np.r_[y[:40], y[40:] + shift]) for shift in (0, 8)]
    post = imf.cut(tables, glm("y ~ 1", DATA.assign(y=np.r_[y[:40], [np.nan] * 40])), rng=1)
    row = post.predictive_check(statistics=np.mean, rng=1).summary().iloc[0]
    assert row["observed"] == pytest.approx(y.mean() + 2) and abs(row["p"] - 0.5) < 0.04


def test_a_module_of_functions_still_needs_its_simulator():
    with pytest.raises(ValueError, match="both simulate and observed"):
        imf.cut({"t": [1.0]}, imf.Module(derived={"u": lambda t: t})).predictive_check()


def test_a_statistic_for_each_group_and_a_long_plot():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=150), "arm": ["a", "b", "b"] * 50})
    data["y"] = rng.normal(5 * data["x"], np.where(data["arm"] == "a", 0.3, 2))
    post = imf.cut(glm("y ~ x", data), draws=200, rng=1)

    def spread(y):
        return (y - 5 * data["x"]).groupby(data["arm"]).std()

    check = post.predictive_check(statistics={"sd": spread, "mean": np.mean}, rng=1)
    table = check.summary()
    assert list(table.index) == ["sd[a]", "sd[b]", "mean"] and table.loc["sd[a]", "p"] == 1
    assert table["observed"].tolist() == pytest.approx([*spread(data["y"]), data["y"].mean()])
    check = post.predictive_check(rng=1)
    table = check.summary().assign(sd=check.replicates.std(axis=0, ddof=1)).sort_values("mean")
    drawn = check.plot().lines[-1].get_xdata()
    assert np.allclose(drawn, (table["observed"] - table["mean"]) / table["sd"])
